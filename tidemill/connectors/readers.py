"""Sources that need no broker and cannot be read twice: standard input, posts and Python values."""

import os
import select
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, Protocol

from tidemill.connectors.cursor import Cursor
from tidemill.connectors.records import PartitionState, Records

_PIPE_PAUSE = 0.002  # Long enough for a busy writer to refill the pipe.


class Reader(Protocol):
    """A source is pulled, and resumes from a value. Nothing here waits for input."""

    polled: bool  # Whether input may come without anyone saying so.

    @property
    def has_more(self) -> bool:
        """Whether the last `read` left some behind."""

    def resume(self, positions: Mapping[int, Mapping[str, Any]]) -> None: ...

    def read(self, limit: int) -> list[Records]:
        """What has come since the last call, up to about `limit` records."""

    def mark(self) -> Callable[[], bool]:
        """A test of whether `read` has given everything that is there now."""

    def progress(self) -> tuple[int, int]:
        """The bytes read, and those known of."""

    def partitions(self) -> list[PartitionState]: ...


class Given:
    """Records that are handed over: posts, which are durable once committed, or the values given to `evaluate`."""

    polled = False

    def __init__(self, source: str, name: str, values: Iterable[Any] = ()) -> None:
        self._source, self._name, self._values = source, name, iter(values)
        self._count = 0
        self.has_more = True

    def resume(self, positions: Mapping[int, Mapping[str, Any]]) -> None:
        self._count = positions.get(0, {}).get("count", 0)

    def read(self, limit: int) -> list[Records]:
        items = list(islice(self._values, limit))
        self.has_more = len(items) == limit
        return [self.number(items)] if items else []

    def number(self, items: Sequence[Any]) -> Records:
        offsets = range(self._count + 1, self._count + 1 + len(items))
        self._count += len(items)
        position = {"count": self._count}
        return Records(
            source=self._source, partition=0, name=self._name, position=position, items=items, offsets=offsets
        )

    def mark(self) -> Callable[[], bool]:
        return lambda: not self.has_more

    def progress(self) -> tuple[int, int]:
        return 0, 0

    def partitions(self) -> list[PartitionState]:
        return [PartitionState(self._source, 0, self._name, self._count, 0)]


class StandardInput:
    polled = True

    def __init__(self, source: str, cursor: Cursor, to_end: bool) -> None:
        self._source, self._cursor, self._to_end = source, cursor, to_end
        self._ended = False
        self._pauses = 0
        self.has_more = False

    def resume(self, positions: Mapping[int, Mapping[str, Any]]) -> None:
        """Whatever comes now is new."""

    def read(self, limit: int) -> list[Records]:
        if self._ended:
            return []
        block, size = bytearray(), max(self._cursor.bytes_for(limit), len(self._cursor.rest))
        deadline = time.monotonic() + 10 * _PIPE_PAUSE
        while len(block) < size and not self._ended and time.monotonic() < deadline:
            if not select.select([0], [], [], _PIPE_PAUSE)[0]:
                self._pauses += 1
                break
            piece = os.read(0, size - len(block))
            block += piece
            self._ended = not piece
        self.has_more = bool(block) and not self._ended
        if not block and not self._ended:
            return []
        taken = self._cursor.take(bytes(block), final=self._ended)
        return [Records(source=self._source, partition=0, position=None, ends_input=self._ended, **taken)]

    def mark(self) -> Callable[[], bool]:
        pauses = self._pauses
        return lambda: self._ended or (not self._to_end and self._pauses > pauses)

    def progress(self) -> tuple[int, int]:
        return self._cursor.offset, 0

    def partitions(self) -> list[PartitionState]:
        return [PartitionState(self._source, 0, self._cursor.name, self._cursor.lines, 0)]
