"""An engine's output topic. A result counts only once the broker has written its transaction's commit record."""

import json
import struct
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import NamedTuple

from aiokafka import TopicPartition, codec
from aiokafka.partitioner import murmur2
from aiokafka.record.default_records import DefaultRecordBatch

from benchmarks import BenchmarkError
from benchmarks.backlog import EVENTS_PER_MARKER, MARKER_KEY, Totals
from benchmarks.kafka import PARTITIONS, Kafka

# Base offset, length, flags, last offset delta, latest timestamp, producer id.
_HEADER = struct.Struct(">qi9xhi8xqq10x")
_BYTES_BEFORE_LENGTH = 12
_CODEC, _TRANSACTIONAL, _CONTROL = 0x07, 0x10, 0x20
_COMMIT = b"\0\1"
_DECOMPRESS = (bytes, codec.gzip_decode, codec.snappy_decode, codec.lz4_decode, codec.zstd_decode)
_MARKER = json.dumps({"key": MARKER_KEY}, separators=(",", ":")).encode()


class Transaction(NamedTuple):
    time: float
    batches: list[bytes]


class Commit(NamedTuple):
    time: float
    events: int  # How many the engine had counted by then.


class TransactionReader:
    """Reads what a `read_committed` consumer would, but also tells when each transaction committed."""

    def __init__(self, kafka: Kafka, partition: TopicPartition) -> None:
        self._kafka = kafka
        self._partition = partition
        self._position = 0
        self._open: dict[int, list[bytes]] = defaultdict(list)

    async def committed(self) -> AsyncIterator[Transaction]:
        """Yield the transactions that have committed since the last call."""
        end = (await self._kafka.ends(self._partition.topic))[self._partition.partition]
        while self._position < end:
            raw, start = await self._kafka.fetch(self._partition, self._position), 0
            while start + _HEADER.size <= len(raw):
                base, length, flags, last, milliseconds, producer = _HEADER.unpack_from(raw, start)
                stop = start + _BYTES_BEFORE_LENGTH + length
                if stop > len(raw):
                    break
                batch, start, self._position = raw[start:stop], stop, base + last + 1
                if not flags & _TRANSACTIONAL:
                    raise BenchmarkError("The engine wrote outside a transaction, so it is not running exactly-once.")
                if flags & _CONTROL:
                    batches = self._open.pop(producer, [])
                    if next(iter(DefaultRecordBatch(batch))).key[2:4] == _COMMIT:
                        yield Transaction(milliseconds / 1000, batches)
                else:
                    self._open[producer].append(batch)


class Observer:
    """Follows the marker key. It shares the broker's core, so it reads one partition and parses few batches."""

    def __init__(self, kafka: Kafka, topic: str) -> None:
        partition = (murmur2(_MARKER) & 0x7FFFFFFF) % PARTITIONS
        self._reader = TransactionReader(kafka, TopicPartition(topic, partition))
        self.commits: list[Commit] = []

    @property
    def events(self) -> int:
        return self.commits[-1].events if self.commits else 0

    async def catch_up(self) -> None:
        async for time, batches in self._reader.committed():
            if last := next(filter(_holds_marker, reversed(batches)), None):
                rows = [record.value for record in DefaultRecordBatch(last) if record.key == _MARKER]
                self.commits.append(Commit(time, json.loads(rows[-1])["n"] * EVENTS_PER_MARKER))


def _holds_marker(batch: bytes) -> bool:
    _, _, flags, *_ = _HEADER.unpack_from(batch)
    return _MARKER in _DECOMPRESS[flags & _CODEC](batch[_HEADER.size :])


async def check_totals(kafka: Kafka, topic: str, expected: Totals) -> None:
    """Raise unless the last committed row of every key is the expected one, and there are no other keys."""
    latest = {}
    for partition in range(PARTITIONS):
        async for _, batches in TransactionReader(kafka, TopicPartition(topic, partition)).committed():
            for batch in batches:
                latest.update((record.key, record.value) for record in DefaultRecordBatch(batch))
    rows = {json.loads(key)["key"]: json.loads(value) for key, value in latest.items() if value is not None}
    found = {key: (row["n"], row["total"]) for key, row in rows.items()}
    wrong = sorted((key for key in expected.keys() | found.keys() if found.get(key) != expected.get(key)), key=str)
    if wrong:
        examples = "".join(f"\n  {key}: expected {expected.get(key)}, found {found.get(key)}" for key in wrong[:10])
        raise BenchmarkError(f"WRONG TOTALS for {len(wrong):,} of {len(expected):,} keys, as (count, sum):{examples}")
