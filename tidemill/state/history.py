"""A query's changes: a frame for each commit and shard, kept for a time and up to a size.

A stream serves its rows from here, and a subscriber to any query resumes from here.
"""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from tidemill.batch import ID
from tidemill.state.frames import Extent, Frames
from tidemill.state.keys import KeyRange, Shards
from tidemill.state.store import Snapshot, Store, Writes

Extents: TypeAlias = Mapping[int, Extent]  # By shard, as of one commit.

# Small commits are read together, since each Polars call costs as much as a thousand rows.
_PART_FRAMES, _PART_ROWS = 256, 50_000
_TRIMS = 1000  # For each shard in one commit, so that a long pause does not end in a huge one.


class Retention(NamedTuple):
    milliseconds: float
    bytes_per_shard: float
    frames: int = 1 << 20


class Entry(NamedTuple):
    time: int
    shard: int
    number: int
    size: int


class Expired(Exception):
    """Some of the changes that were asked for are no longer kept, or never were."""


class History:
    """After a failed commit, open it again: this object is then ahead of the store."""

    def __init__(self, store: Store, name: str, shards: Shards, retention: Retention) -> None:
        self.retention = retention
        self._frames = {
            shard: Frames(store, shard, f"history/{name}", retention.frames) for shard in sorted(shards.owned)
        }

    @property
    def extents(self) -> Extents:
        return {shard: frames.extent for shard, frames in self._frames.items()}

    def append(self, parts: Iterable[tuple[int, pl.DataFrame | None]], now: int, writes: Writes) -> None:
        """One commit's rows, by shard; None leaves a gap. They share a time that no other commit of theirs has."""
        time = max([now, *(frames.extent.time + 1 for frames in self._frames.values())])
        for shard, rows in parts:
            frames = self._frames[shard]
            if len(frames) == frames.capacity:
                frames.trim_oldest(writes)
            frames.append(rows, writes, time)

    def trim(self, now: float, writes: Writes) -> None:
        for frames in self._frames.values():
            for _ in range(min(len(frames), _TRIMS)):
                too_large = frames.extent.size > self.retention.bytes_per_shard
                oldest = frames.oldest(writes).time
                if not (self._expired(oldest, now) or (too_large and oldest < frames.extent.time)):
                    break
                frames.trim_oldest(writes)

    def start(self, snapshot: Snapshot, extents: Extents, now: int) -> dict[int, int]:
        """The number of each shard's first frame that has not expired."""
        return {
            shard: self._first_from(snapshot, shard, extent, now - self.retention.milliseconds)
            for shard, extent in extents.items()
        }

    def since(
        self, snapshot: Snapshot, extents: Extents, now: int, starts: Mapping[int, int], ends: Sequence[int] | None
    ) -> list[tuple[Entry, pl.DataFrame]]:
        """The first frames from each shard's start on, in order of time. Only a very large commit is cut."""
        numbers = {shard: range(starts[shard], ends[shard] if ends else each.end) for shard, each in extents.items()}
        if not all(extents[shard].first <= it.start <= it.stop <= extents[shard].end for shard, it in numbers.items()):
            raise Expired
        part: list[tuple[Entry, pl.DataFrame]] = []
        height = 0
        for entry in self._entries(snapshot, numbers):
            if height >= _PART_ROWS or (len(part) >= _PART_FRAMES and entry.time > part[-1][0].time):
                break
            if not entry.size or self._expired(entry.time, now):
                raise Expired
            part.append((entry, self._frames[entry.shard].read(entry.number, snapshot)))
            height += part[-1][1].height
        return part

    def scan(self, snapshot: Snapshot, extents: Extents, now: int, wanted: KeyRange) -> Iterator[pl.DataFrame]:
        """A stream's rows that may be wanted, in the order of their ids, which is that of their commits."""
        since = max(now - self.retention.milliseconds, _time_in(wanted.start))
        numbers = {
            shard: range(self._first_from(snapshot, shard, extent, since), extent.end)[:: -1 if wanted.backward else 1]
            for shard, extent in extents.items()
        }
        part: list[tuple[Entry, pl.DataFrame]] = []
        height = 0
        for entry in self._entries(snapshot, numbers, wanted.backward):
            begins = b"\x01" + _id_start(entry).encode()  # As the keys of its rows do.
            early, late = begins < wanted.start[: len(begins)], wanted.ends_before(begins)
            if early if wanted.backward else late:
                break
            if entry.size and not (early or late):
                part.append((entry, self._frames[entry.shard].read(entry.number, snapshot)))
                height += part[-1][1].height
            if len(part) >= _PART_FRAMES or height >= min(_PART_ROWS, wanted.rows or _PART_ROWS):
                yield with_ids(part)
                part, height = [], 0
        if part:
            yield with_ids(part)

    def _entries(self, snapshot: Snapshot, numbers: Mapping[int, range], backward: bool = False) -> Iterator[Entry]:
        def entry(shard: int, number: int) -> Entry:
            time, size = self._frames[shard].header(number, snapshot)
            return Entry(time, shard, number, size)

        return heapq.merge(*(map(entry, repeat(shard), each) for shard, each in numbers.items()), reverse=backward)

    def _first_from(self, snapshot: Snapshot, shard: int, extent: Extent, time: float) -> int:
        frames, numbers = self._frames[shard], range(extent.first, extent.end)
        return extent.first + bisect_left(numbers, time, key=lambda number: frames.header(number, snapshot).time)

    def _expired(self, time: int, now: float) -> bool:
        return now - time > self.retention.milliseconds


def with_ids(part: Sequence[tuple[Entry, pl.DataFrame]]) -> pl.DataFrame:
    heights = [rows.height for _, rows in part]
    places = pl.Series(np.concatenate([np.arange(height) for height in heights])).cast(pl.String).str.zfill(8)
    starts = pl.Series(ID, [_id_start(entry) for entry, _ in part]).gather(np.repeat(np.arange(len(part)), heights))
    return pl.concat([rows for _, rows in part], rechunk=True).with_columns(starts + places)


def _id_start(entry: Entry) -> str:
    return f"{entry.time:013}-{entry.shard:04}-{entry.number:010}-"


def _time_in(key: bytes) -> int:
    return int(key[1:14]) if key[1:14].isdigit() else 0
