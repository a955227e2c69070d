"""Each record's place in the input, as one number that sorts. It depends on the log alone, never on the reading.

From the top: 42 bits of the partition's latest time so far, 6 of the source, 16 of the partition, 48 of the offset,
and 16 that tell apart the rows which one record becomes.
"""

import zlib
from collections.abc import Sequence

import numpy as np
import polars as pl

from tidemill.batch import ARRIVAL, ORIGIN, Batch, total_before
from tidemill.connectors.records import Records
from tidemill.stream.positions import Positions


class ArrivalOrder:
    def __init__(self, source: str, times: Positions) -> None:
        self._source, self._times = source, times
        self._latest = {partition: kept["time"] for partition, kept in times.stored(source).items()}

    def of(self, parts: Sequence[Records]) -> pl.Series:
        highs, lows = [], []
        for records in parts:
            partition = records.partition
            if len(offsets := np.array(records.metadata("_offset"), np.uint64)):
                times = np.maximum.accumulate(np.clip(records.times(), self._latest.get(partition, 0), (1 << 42) - 1))
                self._latest[partition] = int(times[-1])
                self._times.advance(self._source, partition, {"time": int(times[-1])})
                place = (zlib.crc32(self._source.encode()) % 64 << 16) + partition
                highs.append((times.astype(np.uint64) << np.uint64(22)) + np.uint64(place))
                lows.append(offsets << np.uint64(16))
        high, low = (pl.Series(ARRIVAL, np.concatenate(each)).cast(pl.UInt128) for each in (highs, lows))
        return high * pl.Series([1 << 64], dtype=pl.UInt128) + low


def with_arrivals(batch: Batch, arrivals: pl.Series) -> Batch:
    within = total_before(batch[ORIGIN]).clip(upper_bound=0xFFFF).cast(pl.UInt128)
    return batch.with_columns(arrivals.gather(batch[ORIGIN]) + within)
