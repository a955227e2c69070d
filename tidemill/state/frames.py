"""A sequence of numbered frames in one shard of the store: appended at the end, trimmed from the start.

A frame's number leads to its keys, so memory does not grow with their count. The keys come round again, and the
changelog's compaction keeps no tombstone for each commit ever made.
"""

import struct
from typing import NamedTuple

import msgpack
import polars as pl

from tidemill.batch import from_arrow, to_arrow
from tidemill.state.store import MAX_VALUE, Snapshot, Store, Writes, prefix

_HEADER = struct.Struct(">QQ")


class Extent(NamedTuple):
    first: int = 0
    end: int = 0  # The next frame's number.
    size: int = 0
    time: int = 0  # Of the last frame.


class Header(NamedTuple):
    time: int  # In milliseconds.
    size: int  # Zero for a gap: a frame that has a number, but whose rows were not kept.


class Frames:
    def __init__(self, store: Store, shard: int, space: str, capacity: int) -> None:
        self._store, self._shard, self._prefix, self.capacity = store, shard, prefix(shard, space), capacity
        kept = store.get([self._prefix])[0]
        self.extent = Extent(*msgpack.unpackb(kept)) if kept else Extent()
        self._oldest: Header | None = None

    def __len__(self) -> int:
        return self.extent.end - self.extent.first

    def append(self, rows: pl.DataFrame | None, writes: Writes, time: int = 0) -> None:
        assert len(self) < self.capacity
        first, end, size, _ = self.extent
        data = b"" if rows is None else to_arrow(rows)
        value = _HEADER.pack(time, len(data)) + data
        for place, key in enumerate(self._keys(end, len(data))):
            writes.shards[self._shard][key] = value[place * MAX_VALUE : (place + 1) * MAX_VALUE]
        self._note(Extent(first, end + 1, size + len(data), time), writes)

    def oldest(self, writes: Writes) -> Header:
        if self._oldest is None:
            (key,) = self._keys(self.extent.first)
            value = writes.shards.get(self._shard, {}).get(key) or self._store.get([key])[0]
            self._oldest = Header(*_HEADER.unpack_from(value or b""))
        return self._oldest

    def trim_oldest(self, writes: Writes) -> None:
        (first, end, size, time), freed = self.extent, self.oldest(writes).size
        writes.shards[self._shard].update(dict.fromkeys(self._keys(first, freed)))
        self._oldest = None
        self._note(Extent(first + 1, end, size - freed, time), writes)

    def header(self, number: int, snapshot: Snapshot) -> Header:
        return Header(*_HEADER.unpack_from(snapshot.get(self._keys(number)[0])))

    def read(self, number: int, snapshot: Snapshot) -> pl.DataFrame:
        pieces = snapshot.scan(self._keys(number)[0][:-4])
        return from_arrow(b"".join(piece for _, piece in pieces)[_HEADER.size :])

    def _note(self, extent: Extent, writes: Writes) -> None:
        self.extent = extent
        writes.shards[self._shard][self._prefix] = msgpack.packb(extent)

    def _keys(self, number: int, size: int = 0) -> list[bytes]:
        start = self._prefix + (number % self.capacity).to_bytes(4)
        return [start + place.to_bytes(4) for place in range(-(-(_HEADER.size + size) // MAX_VALUE))]
