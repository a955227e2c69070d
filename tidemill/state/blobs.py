"""A sequence of frames in one shard of the store: appended at the end, trimmed from the start.

A frame is cut into pieces, each in a numbered slot. Freed slots are used again, so the changelog's
compaction keeps no tombstone for each commit ever made.
"""

import struct
from collections import deque
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import polars as pl

from tidemill.batch import from_arrow, to_arrow
from tidemill.state.store import MAX_VALUE, Snapshot, Writes, prefix

_HEADER = struct.Struct(">QQI")  # The frame's number and time, and the piece's place in it.
_PIECE = MAX_VALUE - _HEADER.size


class Blob(NamedTuple):
    number: int
    time: int  # In milliseconds.
    slots: tuple[int, ...]
    size: int


class Blobs:
    def __init__(self, snapshot: Snapshot, shard: int, space: str) -> None:
        self._shard, self._prefix = shard, prefix(shard, space)
        pieces = sorted(
            (*_HEADER.unpack_from(value), int.from_bytes(key[-4:]), len(value) - _HEADER.size)
            for key, value in snapshot.scan(self._prefix)
        )
        self.kept: deque[Blob] = deque()
        for (number, time), group in groupby(pieces, lambda piece: piece[:2]):
            slots, sizes = zip(*(piece[3:] for piece in group), strict=True)
            self.kept.append(Blob(number, time, slots, sum(sizes)))
        self.size = sum(blob.size for blob in self.kept)
        used = {piece[3] for piece in pieces}
        self._slots = max(used, default=-1) + 1
        self._free = [slot for slot in range(self._slots) if slot not in used]

    def append(self, rows: pl.DataFrame, writes: Writes, time: int = 0) -> None:
        data = to_arrow(rows)
        number = self.kept[-1].number + 1 if self.kept else 0
        slots = []
        for place, start in enumerate(range(0, len(data), _PIECE)):
            slots.append(self._take_slot())
            piece = _HEADER.pack(number, time, place) + data[start : start + _PIECE]
            writes.shards[self._shard][self._key(slots[-1])] = piece
        self.kept.append(Blob(number, time, tuple(slots), len(data)))
        self.size += len(data)

    def trim_oldest(self, writes: Writes) -> None:
        blob = self.kept.popleft()
        self.size -= blob.size
        self._free.extend(blob.slots)
        writes.shards[self._shard].update((self._key(slot), None) for slot in blob.slots)

    def read(self, blob: Blob, snapshot: Snapshot) -> pl.DataFrame:
        return from_arrow(b"".join(self._pieces(blob, snapshot)))

    def _pieces(self, blob: Blob, snapshot: Snapshot) -> Iterator[bytes]:
        for slot in blob.slots:
            for _, value in snapshot.scan(self._key(slot)):
                yield value[_HEADER.size :]

    def _take_slot(self) -> int:
        if self._free:
            return self._free.pop()
        self._slots += 1
        return self._slots - 1

    def _key(self, slot: int) -> bytes:
        return self._prefix + slot.to_bytes(4)
