"""How far a file has been read, and how to know it again. Names change, and the system reuses inode numbers."""

import ctypes
import os
import stat
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, Self

from tidemill.connectors.cursor import BLOCK, Cursor
from tidemill.errors import SetupError

_SAMPLE = 1024
_CURSOR_FIELDS = ("offset", "lines", "header", "unfinished")

# Python has no call for a file's time of birth. Where the system has none either, it reads as zero.
_statx = getattr(ctypes.CDLL(None), "statx", lambda *_: None)
_STATX = struct.Struct("80xqI164x")
_OF_DESCRIPTOR, _WANT_BIRTH = 0x1000, 0x800


class Status(NamedTuple):
    inode: int
    size: int
    changed: int


@dataclass(eq=False)
class KnownFile:
    number: int
    path: str
    cursor: Cursor
    inode: int
    birth: int | None = None  # Unknown until it is first opened.
    checksum: int = 0  # Of all that was read.
    sample: int = 0  # Of its start and its end, which is cheap enough to check before each read.
    rotated: bool = False  # Renamed out of the location, where its writer may still add to it.
    missing: bool = False
    status: Status | None = None  # At the last scan.
    finished: Status | None = None  # When it was last read to its end.

    @classmethod
    def resumed(cls, number: int, path: str, cursor: Cursor, position: Mapping[str, Any]) -> Self:
        for name in _CURSOR_FIELDS:
            setattr(cursor, name, position[name])
        return cls(
            number, path, cursor, *(position[name] for name in ("inode", "birth", "checksum", "sample", "rotated"))
        )

    def position(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("inode", "birth", "checksum", "sample", "rotated")}
        return {"path": os.fsencode(self.path), **own, **{name: getattr(self.cursor, name) for name in _CURSOR_FIELDS}}

    def is_itself(self, stream: BinaryIO) -> bool:
        """Whether this is the very file, and not cut or written anew."""
        same = os.fstat(stream.fileno()).st_ino == self.inode and self.birth in (None, _birth(stream))
        return same and _sample(stream, self.cursor.offset) == self.sample

    def is_copied_in(self, stream: BinaryIO) -> bool:
        """Whether another file starts with all that was read of this one."""
        if not self.cursor.offset or _sample(stream, self.cursor.offset) != self.sample:
            return False
        checksum = 0
        for start in range(0, self.cursor.offset, BLOCK):
            checksum = zlib.crc32(os.pread(stream.fileno(), min(BLOCK, self.cursor.offset - start), start), checksum)
        return checksum == self.checksum

    def move_to(self, path: str, stream: BinaryIO) -> None:
        self.path, self.inode, self.birth = path, os.fstat(stream.fileno()).st_ino, _birth(stream)

    def read(self, stream: BinaryIO, size: int, to_end: bool) -> dict[str, Any]:
        """The next records, from about `size` bytes of what the last scan found."""
        assert self.status
        cursor, before = self.cursor, self.cursor.offset
        start = before + len(cursor.rest)
        size = max(size, len(cursor.rest))  # So that a long record is not cut over and over.
        block = os.pread(stream.fileno(), max(0, min(size, self.status.size - start)), start)
        at_end = len(block) < size or start + size == self.status.size
        data = cursor.rest + block
        taken = cursor.take(block, final=at_end and to_end)
        self.checksum = zlib.crc32(memoryview(data)[: cursor.offset - before], self.checksum)
        self.sample, self.birth = _sample(stream, cursor.offset), _birth(stream)
        if at_end:
            self.finished, cursor.rest = self.status, b""
        return taken


def status_of(path: str) -> Status | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return Status(status.st_ino, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


@contextmanager
def opened(path: str) -> Iterator[BinaryIO | None]:
    """None if the file has just gone."""
    try:
        stream = open(path, "rb", buffering=0)  # noqa: SIM115
    except FileNotFoundError:
        yield None
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}. Fix that, or leave it out of the source.") from None
    else:
        with stream:
            yield stream


def _birth(stream: BinaryIO) -> int:
    answer = ctypes.create_string_buffer(_STATX.size)
    _statx(stream.fileno(), b"", _OF_DESCRIPTOR, _WANT_BIRTH, answer)
    seconds, nanoseconds = _STATX.unpack(answer.raw)
    return int(seconds * 1_000_000_000 + nanoseconds)


def _sample(stream: BinaryIO, offset: int) -> int:
    size = min(_SAMPLE, offset)
    return zlib.crc32(os.pread(stream.fileno(), size, 0) + os.pread(stream.fileno(), size, offset - size))
