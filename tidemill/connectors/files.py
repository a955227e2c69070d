"""A file, a folder or a glob as a source. Each file is a partition.

A file is known by what has been read of it, not by its name alone. So one that is renamed is finished under its new
name, and one that is cut or replaced is read from its start.
"""

import glob
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, BinaryIO

from tidemill.connectors.cursor import BLOCK, Cursor
from tidemill.connectors.formats import Format
from tidemill.connectors.readers import now
from tidemill.connectors.records import Records
from tidemill.errors import SetupError

REMEMBERED = 10_000  # Files that have gone are known again if they come back, up to so many.
_SAMPLE = 1024


@dataclass(eq=False)
class _File:
    number: int
    path: str
    inode: int
    cursor: Cursor
    digest: bytes = b""  # Of the start and the end of what was read.
    size: int = 0
    seen: tuple[int, int] | None = None  # Its size and time of change when it was last read to its end.
    rotated: bool = False  # Renamed out of the location, where its writer may still add to it.
    missing: bool = False

    def position(self) -> dict[str, Any]:
        cursor = self.cursor
        kept = {
            "offset": cursor.offset,
            "lines": cursor.lines,
            "header": cursor.header,
            "unfinished": cursor.unfinished,
        }
        return {
            "path": os.fsencode(self.path),
            "inode": self.inode,
            "rotated": self.rotated,
            "digest": self.digest,
            "cursor": kept,
        }

    def continues_in(self, stream: BinaryIO) -> bool:
        return not self.cursor.offset or _digest(stream, self.cursor.offset) == self.digest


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
        self._files: list[_File] = []
        self._numbers = 0
        self._due: list[_File] = []
        self._scans_begun = self._scans_read = 0
        may_fill_later = not to_end and (os.path.isdir(location) or glob.has_magic(location))
        if not matching_files(location) and not may_fill_later:
            raise SetupError(f"The source {source!r} has no file at {location}. Check the path, from {os.getcwd()}.")
        if os.path.exists(location) and not (os.path.isfile(location) or os.path.isdir(location)):
            raise SetupError(f"{location} is not a regular file. Pipe it in with --source {source}=- instead.")

    @property
    def has_more(self) -> bool:
        return bool(self._due)

    def resume(self, positions: Mapping[int, Mapping[str, Any]]) -> None:
        self._numbers = max(positions, default=-1) + 1
        for number, kept in sorted(positions.items()):
            path = os.fsdecode(kept["path"])
            cursor = self._cursor(path, **kept["cursor"])
            self._files.append(_File(number, path, kept["inode"], cursor, kept["digest"], rotated=kept["rotated"]))

    def read(self) -> list[Records]:
        given: list[Records] = []
        if not self._due:
            self._scans_begun += 1
            given += self._scan()
        budget = BLOCK
        while self._due and budget > 0:
            file = self._due[0]
            before = file.cursor.offset + len(file.cursor.rest)
            given += self._read_block(file)
            budget -= _SAMPLE + file.cursor.offset + len(file.cursor.rest) - before
        if not self._due:
            self._scans_read = self._scans_begun
            if given:
                given[-1].ends_input = True
        return given

    def mark(self) -> Callable[[], bool]:
        scans = self._scans_begun
        return lambda: self._scans_read > scans

    def progress(self) -> tuple[int, int]:
        return sum(file.cursor.offset for file in self._files), sum(file.size for file in self._files)

    def lag(self) -> int:
        done, known = self.progress()
        return (known - done) * sum(file.cursor.lines for file in self._files) // max(1, done)

    def _scan(self) -> Iterator[Records]:
        """Match the files that are there to those that are known, and note which have more to read."""
        present = {path: status for path in matching_files(self._location) if (status := _status(path))}
        unchanged = {file for file in self._files if _is_unchanged(file, present.get(file.path))}
        unclaimed = {path: present[path] for path in sorted(present.keys() - {file.path for file in unchanged})}
        overwritten = []
        for file in [file for file in self._files if file not in unchanged]:
            if file.missing and file.path not in unclaimed:
                continue
            path = self._find(file, unclaimed)
            if path and (status := _status(path)):
                unclaimed.pop(path, None)
                file.path, file.inode, file.size = path, status.st_ino, status.st_size
                file.missing, file.rotated = False, path not in present
                if not _is_unchanged(file, status):
                    self._due.append(file)
            elif file.path in present:
                overwritten.append(file)
            else:
                file.missing, file.size, file.seen = True, file.cursor.offset, None
        yield from (self._forget(file, replaced=file.path in unclaimed and not file.missing) for file in overwritten)
        missing = [file for file in self._files if file.missing]
        yield from (self._forget(file, replaced=False) for file in missing[:-REMEMBERED])
        for path, status in unclaimed.items():
            self._files.append(_File(self._numbers, path, status.st_ino, self._cursor(path), size=status.st_size))
            self._due.append(self._files[-1])
            self._numbers += 1

    def _find(self, file: _File, unclaimed: Mapping[str, os.stat_result]) -> str | None:
        """Where the file is now, if anywhere."""
        folder, name = os.path.split(file.path)

        def candidates() -> Iterator[str]:
            if (file.rotated or file.path in unclaimed) and (here := _status(file.path)) and here.st_ino == file.inode:
                yield file.path
            copies = [path for path in unclaimed if file.cursor.offset and os.path.basename(path).startswith(name)]
            yield from (path for path, status in unclaimed.items() if status.st_ino == file.inode)
            if not any(os.path.dirname(path) == folder for path in unclaimed):
                yield from copies  # Its folder was copied or moved.
            with suppress(OSError), os.scandir(folder) as entries:  # Rotated out of the location.
                yield from [entry.path for entry in entries if entry.inode() == file.inode and entry.name != name]
            yield from copies  # Rotated by copy and truncate, or saved anew.

        for path in candidates():
            with _opened(path) as stream:
                if stream and file.continues_in(stream):
                    return path
        return None

    def _forget(self, file: _File, replaced: bool) -> Records:
        self._files.remove(file)
        warning = f"{file.cursor.name} was truncated or replaced, and is read from its start: lines may have been lost"
        return self._records(file, position={}, warnings=[warning] * replaced)

    def _read_block(self, file: _File) -> Iterator[Records]:
        cursor = file.cursor
        with _opened(file.path) as stream:
            status = os.fstat(stream.fileno()) if stream else None
            if not stream or not status or status.st_ino != file.inode or not file.continues_in(stream):
                self._due.pop(0)  # It changed since the scan, and the next one finds out how.
                cursor.rest = b""
                return
            stream.seek(start := cursor.offset + len(cursor.rest))
            block = stream.read(max(0, min(BLOCK, file.size - start)))
            at_end = len(block) < BLOCK
            before = cursor.offset
            taken = cursor.take(block, final=at_end and self._to_end)
            file.digest = _digest(stream, cursor.offset)
        if at_end:
            self._due.pop(0)
            file.seen, cursor.rest = (file.size, status.st_mtime_ns), b""
        if cursor.offset > before or not at_end:
            yield self._records(file, position=file.position(), **taken)

    def _cursor(self, path: str, **kept: Any) -> Cursor:
        return Cursor(min(path, os.path.relpath(path), key=len), self._format, self._columns, **kept)

    def _records(self, file: _File, **fields: Any) -> Records:
        return Records(source=self._source, partition=file.number, time=now(), **{"name": file.cursor.name, **fields})


def _is_unchanged(file: _File, status: os.stat_result | None) -> bool:
    return status is not None and (status.st_ino, (status.st_size, status.st_mtime_ns)) == (file.inode, file.seen)


def _status(path: str) -> os.stat_result | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None


@contextmanager
def _opened(path: str) -> Iterator[BinaryIO | None]:
    """None if the file has just gone."""
    try:
        stream = open(path, "rb")  # noqa: SIM115
    except FileNotFoundError:
        yield None
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}. Fix that, or leave it out of the source.") from None
    else:
        with stream:
            yield stream


def _digest(stream: BinaryIO, offset: int) -> bytes:
    size = min(_SAMPLE, offset)
    return blake2b(
        os.pread(stream.fileno(), size, 0) + os.pread(stream.fileno(), size, offset - size), digest_size=16
    ).digest()
