"""The rows that a stream serves: one frame per commit, kept for a time and up to a size."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from tidemill.batch import ID
from tidemill.state.blobs import Blob, Blobs
from tidemill.state.keys import KeyRange, Shards
from tidemill.state.store import Snapshot, Store, Writes

# Small commits are read together, since each Polars call costs as much as a thousand rows.
_PART_BLOBS, _PART_ROWS = 256, 10_000


class Retention(NamedTuple):
    milliseconds: float
    bytes_per_shard: float


class History:
    """After a failed commit, open it again: this object is then ahead of the store."""

    def __init__(self, store: Store, name: str, shards: Shards, retention: Retention) -> None:
        snapshot = store.snapshot()
        self._space = f"history/{name}"
        self._blobs = {shard: Blobs(snapshot, shard, self._space) for shard in sorted(shards.owned)}
        self._retention = retention

    def append(self, rows: pl.DataFrame, now: int, writes: Writes) -> None:
        """Rows of a stream have no key, so any shard of this worker may keep them."""
        if self._retention.milliseconds:
            blobs = next(iter(self._blobs.values()))
            blobs.append(rows, writes, max(now, blobs.kept[-1].time) if blobs.kept else now)

    def trim(self, now: int, writes: Writes) -> None:
        for blobs in self._blobs.values():
            while blobs.kept and (self._expired(blobs.kept[0], now) or self._too_large(blobs)):
                blobs.trim_oldest(writes)

    def scan(self, snapshot: Snapshot, now: int, wanted: KeyRange) -> Iterator[pl.DataFrame]:
        """The rows in `snapshot` that may be wanted, in the order of their ids, which is that of their commits."""
        shards = {shard: Blobs(snapshot, shard, self._space) for shard in self._blobs}
        named = sorted(
            (f"{blob.time:013}-{shard:04}-{blob.number:010}-", shard, blob)
            for shard, blobs in shards.items()
            for blob in blobs.kept
            if not self._expired(blob, now)
        )
        part: list[tuple[str, pl.DataFrame]] = []
        height = 0
        for start, shard, blob in named:
            encoded = b"\x01" + start.encode()  # As the keys of its rows begin.
            if wanted.ends_before(encoded):
                break
            if encoded >= wanted.after[: len(encoded)]:
                part.append((start, shards[shard].read(blob, snapshot)))
                height += part[-1][1].height
            if len(part) >= _PART_BLOBS or height >= _PART_ROWS:
                yield _with_ids(part)
                part, height = [], 0
        if part:
            yield _with_ids(part)

    def _expired(self, blob: Blob, now: int) -> bool:
        return now - blob.time > self._retention.milliseconds

    def _too_large(self, blobs: Blobs) -> bool:
        return len(blobs.kept) > 1 and blobs.size > self._retention.bytes_per_shard


def _with_ids(part: Sequence[tuple[str, pl.DataFrame]]) -> pl.DataFrame:
    starts, frames = zip(*part, strict=True)
    heights = list(map(len, frames))
    places = pl.Series(np.concatenate([np.arange(height) for height in heights])).cast(pl.String).str.zfill(8)
    ids = pl.Series(ID, starts).gather(np.repeat(np.arange(len(part)), heights)) + places
    rows: pl.DataFrame = pl.concat(frames, rechunk=True)
    return rows.with_columns(ids)
