"""The rows that a stream serves: one frame per commit, kept for a time and up to a size."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from tidemill.batch import ID
from tidemill.state.blobs import Blob, Blobs
from tidemill.state.keys import Shards
from tidemill.state.store import Snapshot, Store, Writes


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

    def scan(self, snapshot: Snapshot, now: int) -> Iterator[pl.DataFrame]:
        """The rows in `snapshot`, each with an id that sorts by the time of its commit."""
        for shard in self._blobs:
            stored = Blobs(snapshot, shard, self._space)
            for blob in stored.kept:
                if not self._expired(blob, now):
                    place = pl.int_range(pl.len()).cast(pl.String).str.zfill(8)
                    row_id = pl.lit(f"{blob.time:013}-{shard:04}-{blob.number:010}-") + place
                    yield stored.read(blob, snapshot).with_columns(row_id.alias(ID))

    def _expired(self, blob: Blob, now: int) -> bool:
        return now - blob.time > self._retention.milliseconds

    def _too_large(self, blobs: Blobs) -> bool:
        return len(blobs.kept) > 1 and blobs.size > self._retention.bytes_per_shard
