"""Walks the record batches of a fetch: checks each one's CRC, and keeps those that are committed."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby
from typing import Any

import msgspec
import numpy as np
from aiokafka.record.default_records import DefaultRecordBatch
from crc32c import crc32c
from numpy.typing import NDArray

from tidemill.batch import SLICE
from tidemill.connectors.kafka.blocks import SIDE_BY_SIDE, blocks_of
from tidemill.connectors.kafka.cluster import Partition
from tidemill.connectors.records import Block, Records
from tidemill.errors import DataError

# Base offset, length, magic, CRC, attributes, last offset's delta, producer id, record count.
_HEADER = struct.Struct(">qi4xbIhi16xq6xi")
_UNCOUNTED = 12  # The length leaves out itself and the base offset.
_CHECKED_FROM = 21
_CODEC, _TRANSACTIONAL, _CONTROL = 0x07, 0x10, 0x20


class RawBatch(msgspec.Struct, gc=False):
    data: memoryview
    at: int  # Where it starts in the fetch's bytes.
    first: int
    end: int
    size: int  # In records, which is less than end - first after compaction.
    compressed: bool


@dataclass
class Fetched:
    """The committed records of one partition, from `start` up to `end`. Batches are whole, and may reach further."""

    partition: Partition
    start: int
    end: int
    data: memoryview
    batches: list[RawBatch] = field(default_factory=list)

    @cached_property
    def size(self) -> int:
        """In bytes, as fetched."""
        return sum([len(batch.data) for batch in self.batches])

    @cached_property
    def count(self) -> int:
        """At most so many records."""
        outer = self.batches[:1] + self.batches[1:][-1:]  # Only these can reach past the ends.
        return sum(map(self._count_of, outer)) + sum([batch.size for batch in self.batches[1:-1]])

    def split(self, count: int) -> tuple["Fetched", "Fetched"]:
        """Fewer than all of the records, and the rest. A batch that the cut goes through is in both."""
        index = 0
        while count >= (held := self._count_of(self.batches[index])):
            count, index = count - held, index + 1
        cut = max(self.batches[index].first, self.start) + count
        head = Fetched(self.partition, self.start, cut, self.data, self.batches[: index + bool(count)])
        return head, Fetched(self.partition, cut, self.end, self.data, self.batches[index:])

    def records(self) -> Iterator[Any]:
        return chain.from_iterable(map(self.records_of, self.batches))

    def records_of(self, batch: RawBatch) -> Any:
        records = DefaultRecordBatch(batch.data)
        if self.start <= batch.first and batch.end <= self.end:
            return records
        return [record for record in records if self.start <= record.offset < self.end]

    def offsets(self) -> list[int]:
        offsets: list[int] = []
        for batch in self.batches:
            if batch.size == batch.end - batch.first:
                offsets += range(max(batch.first, self.start), min(batch.end, self.end))
            else:
                offsets += (record.offset for record in self.records_of(batch))
        return offsets

    def _count_of(self, batch: RawBatch) -> int:
        return min(batch.size, batch.end - self.start, self.end - batch.first, self.end - self.start)


def walk(partition: Partition, start: int, data: memoryview, aborted: Sequence[tuple[int, int]]) -> Fetched:
    """`aborted` has the producer and the first offset of each aborted transaction that the data touches."""
    fetched = Fetched(partition, start, start, data)
    coming_aborts = sorted(aborted, key=lambda abort: abort[1], reverse=True)
    aborting = set()
    at, last_header, reached = 0, len(data) - _HEADER.size, start
    while at <= last_header:
        first, length, magic, crc, attributes, delta, producer, size = _HEADER.unpack_from(data, at)
        batch = data[(began := at) : (at := at + _UNCOUNTED + length)]
        if magic == 2 and at > len(data):
            break  # The fetch's size limit cut it, and the next one starts with it.
        if magic != 2 or length < _HEADER.size - _UNCOUNTED or crc32c(batch[_CHECKED_FROM:]) != crc:
            raise DataError(
                f"Topic {partition.topic!r}, partition {partition.number}, offset {reached}: the batch is damaged, "
                "or older than Kafka 0.11. Check the broker's disk, or copy the sound records to a new topic."
            )
        end = first + delta + 1
        while coming_aborts and coming_aborts[-1][1] < end:
            aborting.add(coming_aborts.pop()[0])
        if attributes & _CONTROL:
            aborting.discard(producer)  # Its transaction ends here. Compaction may have emptied the marker.
        elif size and end > start and not (attributes & _TRANSACTIONAL and producer in aborting):
            fetched.batches.append(RawBatch(batch, began, first, end, size, attributes & _CODEC > 0))
        if end > reached:
            reached = end
    fetched.end = reached
    return fetched


@dataclass(kw_only=True)
class KafkaRecords(Records):
    """Takes values straight from the raw batches, and anything else only if asked."""

    fetched: Fetched

    def slices(self) -> Iterator[list[Any]]:
        return self._slices_of(self.fetched.batches)

    def blocks(self) -> Iterator[tuple[Block | None, Iterable[list[Any]]]]:
        start, end = self.fetched.start, self.fetched.end
        runs = groupby(
            self.fetched.batches, lambda each: not each.compressed and start <= each.first and each.end <= end
        )
        for is_plain, run in runs:
            batches = list(run)
            counts = [batch.size for batch in batches]
            if is_plain and sum(counts) >= max(SLICE // 4, SIDE_BY_SIDE * max(counts)):
                starts, sizes = [batch.at for batch in batches], [len(batch.data) for batch in batches]
                for part, block in blocks_of(self.fetched.data, starts, sizes, counts):
                    yield block, self._slices_of(batches[part])
            else:
                yield None, self._slices_of(batches)

    def _slices_of(self, batches: Iterable[RawBatch]) -> Iterator[list[Any]]:
        values: list[bytes | None] = []
        for batch in batches:
            values += [record.value for record in self.fetched.records_of(batch)]
            if len(values) >= SLICE // 2:
                yield values
                values = []
        if values:
            yield values

    def metadata(self, name: str) -> Sequence[Any]:
        if name == "_offset":
            return self.fetched.offsets()
        if name == "_partition":
            return [self.partition] * len(self.fetched.offsets())
        if name == "_headers":
            return [[{"key": key, "value": value} for key, value in each.headers] for each in self.fetched.records()]
        return [getattr(record, name.removeprefix("_")) for record in self.fetched.records()]

    def times(self) -> NDArray[np.int64]:
        return np.array(self.metadata("_timestamp"), np.int64)

    def place(self, offset: int) -> str:
        return f"topic {self.name!r}, partition {self.partition}, offset {offset}"

    def explain(self, reason: str, offset: int) -> str:
        return reason
