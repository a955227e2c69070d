"""An engine's output topic. A result counts only once the broker has written its transaction's commit record.

For an engine without transactions, it counts once the broker has written it.
"""

import json
import struct
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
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

    def __init__(self, kafka: Kafka, partition: TopicPartition, transactional: bool) -> None:
        self._kafka = kafka
        self._partition = partition
        self._transactional = transactional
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
                    if self._transactional:
                        raise BenchmarkError("The engine wrote outside a transaction, so it is not exactly-once.")
                    yield Transaction(milliseconds / 1000, [batch])
                elif flags & _CONTROL:
                    batches = self._open.pop(producer, [])
                    if next(iter(DefaultRecordBatch(batch))).key[2:4] == _COMMIT:
                        yield Transaction(milliseconds / 1000, batches)
                else:
                    self._open[producer].append(batch)


class Observer:
    """Follows the marker key. It shares the broker's core, so it reads one partition and parses few batches."""

    def __init__(self, kafka: Kafka, topic: str, transactional: bool = True) -> None:
        partition = (murmur2(_MARKER) & 0x7FFFFFFF) % PARTITIONS
        self._reader = TransactionReader(kafka, TopicPartition(topic, partition), transactional)
        self.commits: list[Commit] = []

    @property
    def events(self) -> int:
        return self.commits[-1].events if self.commits else 0

    async def catch_up(self) -> None:
        async for time, batches in self._reader.committed():
            if last := next(filter(_holds_marker, reversed(batches)), None):
                rows = [each.value for each in DefaultRecordBatch(last) if each.key == _MARKER and _stands(each.value)]
                if rows:
                    self.commits.append(Commit(time, _count_and_sum(rows[-1])[0] * EVENTS_PER_MARKER))


def rate_over(commits: Sequence[Commit]) -> float | None:
    """Events per second from the first commit to the last; None if no time lies between them."""
    if not commits or commits[0].time == commits[-1].time:
        return None
    return (commits[-1].events - commits[0].events) / (commits[-1].time - commits[0].time)


def _stands(value: bytes | None) -> bool:
    """Pathway also writes the row that an update replaces."""
    return value is None or b'"diff":-1' not in value


def _count_and_sum(value: bytes) -> tuple[int, int]:
    row = json.loads(value)
    return tuple(row["value"]) if "value" in row else (row["n"], row["total"])


def _holds_marker(batch: bytes) -> bool:
    _, _, flags, *_ = _HEADER.unpack_from(batch)
    return _MARKER in _DECOMPRESS[flags & _CODEC](batch[_HEADER.size :])


async def check_totals(kafka: Kafka, topic: str, expected: Totals, transactional: bool) -> None:
    """Raise unless the last committed row of every key is the expected one, and there are no other keys."""
    latest = {}
    for partition in range(PARTITIONS):
        async for _, batches in TransactionReader(kafka, TopicPartition(topic, partition), transactional).committed():
            for batch in batches:
                latest.update((each.key, each.value) for each in DefaultRecordBatch(batch) if _stands(each.value))
    rows = {json.loads(key)["key"]: value for key, value in latest.items() if value is not None}
    require_totals({key: _count_and_sum(value) for key, value in rows.items()}, expected)


def require_totals(found: Totals, expected: Totals) -> None:
    wrong = sorted((key for key in expected.keys() | found.keys() if found.get(key) != expected.get(key)), key=str)
    if wrong:
        examples = "".join(f"\n  {key}: expected {expected.get(key)}, found {found.get(key)}" for key in wrong[:10])
        raise BenchmarkError(f"WRONG TOTALS for {len(wrong):,} of {len(expected):,} keys, as (count, sum):{examples}")
