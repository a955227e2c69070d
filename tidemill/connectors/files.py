"""A file, a folder or a glob as a source. Each file is a partition.

One that is renamed is finished under its new name, and one that is cut or replaced is read from its start.
"""

import glob
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tidemill.connectors.cursor import Cursor
from tidemill.connectors.formats import Format
from tidemill.connectors.known_file import KnownFile, Status, opened, status_of
from tidemill.connectors.records import PartitionState, Records
from tidemill.errors import SetupError

REMEMBERED = 10_000  # Files that have gone are known again if they come back, up to so many.


def matching_files(location: str) -> list[str]:
    if os.path.isdir(location):
        location = os.path.join(glob.escape(location), "[!_]*")
    elif os.path.exists(location):
        return [os.path.abspath(location)]
    return sorted(os.path.abspath(path) for path in glob.glob(location, recursive=True) if os.path.isfile(path))


class Files:
    polled = True

    def __init__(self, source: str, location: str, format: Format, columns: Sequence[str], to_end: bool) -> None:
        """With `to_end`, a last line counts even if it has no line break; otherwise it may be half written."""
        self._source, self._location, self._to_end = source, location, to_end
        self._format, self._columns = format, columns
        self._files: list[KnownFile] = []
        self._numbers = 0
        self._due: deque[KnownFile] = deque()
        self._scans_begun = self._scans_read = 0
        self._outrun = False  # Whether a file changed between the last scan and its reading.
        may_fill_later = not to_end and (os.path.isdir(location) or glob.has_magic(location))
        if not matching_files(location) and not may_fill_later:
            raise SetupError(f"The source {source!r} has no file at {location}. Check the path, from {os.getcwd()}.")
        if os.path.exists(location) and not (os.path.isfile(location) or os.path.isdir(location)):
            raise SetupError(f"{location} is not a regular file. Pipe it in with --source {source}=- instead.")

    @property
    def has_more(self) -> bool:
        return bool(self._due) or self._outrun

    def resume(self, positions: Mapping[int, Mapping[str, Any]]) -> None:
        self._numbers = max(positions, default=-1) + 1
        for number, position in sorted(positions.items()):
            path = os.fsdecode(position["path"])
            self._files.append(KnownFile.resumed(number, path, self._cursor(path), position))

    def read(self, limit: int) -> list[Records]:
        given: list[Records] = []
        if not self._due:
            self._scans_begun, self._outrun = self._scans_begun + 1, False
            given += self._scan()
        while self._due and limit > 0:
            file = self._due[0]
            for records in self._read_block(file, limit):
                given.append(records)
                limit -= len(records.items)
            if self._due and self._due[0] is file:
                break
        if not self.has_more:
            self._scans_read = self._scans_begun
            if given:
                given[-1].ends_input = True
        return given

    def mark(self) -> Callable[[], bool]:
        scans = self._scans_begun
        return lambda: self._scans_read > scans

    def progress(self) -> tuple[int, int]:
        files = list(self._files)
        done = sum(file.cursor.offset for file in files)
        return done, sum(file.status.size if file.status else file.cursor.offset for file in files)

    def partitions(self) -> list[PartitionState]:
        files = [(file, status) for file in list(self._files) if (status := file.status)]
        per_byte = sum(file.cursor.lines for file, _ in files) / max(1, sum(file.cursor.offset for file, _ in files))
        return [
            PartitionState(self._source, file.number, file.cursor.name, file.cursor.lines, lag)
            for file, status in files
            for lag in [0 if file.finished == status else max(1, int((status.size - file.cursor.offset) * per_byte))]
        ]

    def _scan(self) -> Iterator[Records]:
        """Match the files that are there to those that are known, and note which have more to read."""
        present = {path: status for path in matching_files(self._location) if (status := status_of(path))}
        unchanged = {file for file in self._files if file.finished and file.finished == present.get(file.path)}
        unclaimed = {path: present[path] for path in sorted(present.keys() - {file.path for file in unchanged})}
        overwritten = []
        for file in [file for file in self._files if file not in unchanged]:
            if file.missing and file.path not in unclaimed:
                continue
            if self._find(file, unclaimed) and (status := status_of(file.path)):
                unclaimed.pop(file.path, None)
                file.status, file.missing, file.rotated = status, False, file.path not in present
                if file.finished != status:
                    self._due.append(file)
            elif file.path in present:
                overwritten.append(file)
            else:
                file.missing, file.status, file.finished = True, None, None
        for file in overwritten:
            yield self._forget(file, replaced=file.path in unclaimed and not file.missing)
        missing = [file for file in self._files if file.missing]
        yield from (self._forget(file, replaced=False) for file in missing[:-REMEMBERED])
        for path, status in unclaimed.items():
            self._files.append(KnownFile(self._numbers, path, self._cursor(path), status.inode, status=status))
            self._due.append(self._files[-1])
            self._numbers += 1

    def _find(self, file: KnownFile, unclaimed: Mapping[str, Status]) -> bool:
        """Move the file to where it is now, if it is anywhere."""
        folder, name = os.path.split(file.path)

        def candidates() -> Iterator[tuple[str, bool]]:
            """Each path, and whether a copy will do there."""
            if file.rotated or file.path in unclaimed:
                yield file.path, False
            yield from ((path, False) for path, status in unclaimed.items() if status.inode == file.inode)
            names = ((path, os.path.basename(path)) for path in unclaimed)
            copies = [(path, True) for path, its in names if its == name or its.startswith((f"{name}.", f"{name}-"))]
            if not any(os.path.dirname(path) == folder for path in unclaimed):
                yield from copies  # Its folder was copied or moved.
            with suppress(OSError), os.scandir(folder) as entries:  # Rotated out of the location.
                yield from [(each.path, False) for each in entries if each.inode() == file.inode and each.name != name]
            yield from copies  # Rotated by copy and truncate, or saved anew.

        for path, may_be_copy in candidates():
            with opened(path) as stream:
                if stream and (file.is_copied_in(stream) if may_be_copy else file.is_itself(stream)):
                    file.move_to(path, stream)
                    return True
        return False

    def _forget(self, file: KnownFile, replaced: bool) -> Records:
        self._files.remove(file)
        warning = f"{file.cursor.name} was truncated or replaced, and is read from its start: lines may have been lost"
        return self._records(file, position={}, warnings=[warning] * replaced)

    def _read_block(self, file: KnownFile, limit: int) -> Iterator[Records]:
        before = file.cursor.offset
        with opened(file.path) as stream:
            if not stream or not file.is_itself(stream):
                self._due.popleft()
                self._outrun, file.cursor.rest = True, b""
                return
            taken = file.read(stream, file.cursor.bytes_for(limit), self._to_end)
        if file.finished == file.status:
            self._due.popleft()
        if file.cursor.offset > before:
            yield self._records(file, position=file.position(), **taken)

    def _cursor(self, path: str) -> Cursor:
        return Cursor(min(path, os.path.relpath(path), key=len), self._format, self._columns)

    def _records(self, file: KnownFile, **fields: Any) -> Records:
        return Records(source=self._source, partition=file.number, **{"name": file.cursor.name, **fields})
