"""Transactions. After any error the outcome is unknown: never use that producer again, but start another."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple, Self

import numpy as np
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import (
    AddOffsetsToTxnRequest,
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
)
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from numpy.typing import ArrayLike

from tidemill.clock import now
from tidemill.connectors.kafka.cluster import REQUEST_MS, Cluster, Partition, by_partition, by_topic
from tidemill.connectors.kafka.group import Lease
from tidemill.connectors.kafka.protocol import (
    CONCURRENT_TRANSACTIONS,
    COORDINATOR_NOT_READY,
    TOO_LARGE,
    FencedOffsetCommit,
    check,
)
from tidemill.errors import SetupError, Unavailable

TRANSACTION_SECONDS = 10  # Short, since a dead worker's open transaction blocks the readers of all that it wrote to.
BATCH_BYTES = 1_000_000  # Just under Kafka's default limit. A topic that takes less is given less.
_RECORD_OVERHEAD = 16
_SEQUENCES = 1 << 31  # Kafka's sequence numbers start again from zero here.
_ALL_REPLICAS = -1


class Messages(NamedTuple):
    """The records for one partition."""

    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    sizes: ArrayLike | None = None  # Of each key and value together, if known.
    time: int | None = None  # Their timestamp, if it is not to be that of sending.

    def measured(self) -> "Messages":
        if self.sizes is not None:
            return self
        sizes = [len(key or b"") + len(value or b"") for key, value in zip(self.keys, self.values, strict=True)]
        return self._replace(sizes=np.array(sizes, np.int64))


@dataclass
class _Unsent:
    messages: Messages
    start: int = 0

    def __post_init__(self) -> None:
        sizes = self.messages.measured().sizes
        self.bytes_before = np.concatenate([[0], np.cumsum(np.asarray(sizes, np.int64) + _RECORD_OVERHEAD)])

    def end_within(self, limit: int) -> int:
        end = np.searchsorted(self.bytes_before, self.bytes_before[self.start] + limit, side="right") - 1
        return max(self.start + 1, int(end))


class Producer:
    def __init__(self, cluster: Cluster, name: str, node: int, identity: tuple[int, int]) -> None:
        self._cluster, self._name, self._node, self._identity = cluster, name, node, identity
        self._sequences: dict[Partition, int] = {}
        self._batch_bytes: dict[str, int] = {}
        self._building = asyncio.Lock()

    @classmethod
    async def start(cls, cluster: Cluster, name: str) -> Self:
        """Starting settles whatever transaction an earlier producer of this name left open."""
        node = await cluster.coordinator(name, of_transactions=True)
        request = InitProducerIdRequest(name, TRANSACTION_SECONDS * 1000)
        # A coordinator that was named just now may not know it yet. Later on, the same answer means that it has moved.
        answer = await _coordinate(cluster, node, request, "start a producer", not_ready=COORDINATOR_NOT_READY)
        return cls(cluster, name, node, (answer.producer_id, answer.producer_epoch))

    async def send(self, records: Mapping[Partition, Messages]) -> dict[Partition, int]:
        """Begin a transaction with these records, and return the offset after each partition's, once all are stored."""
        request = AddPartitionsToTxnRequest(
            self._name,
            *self._identity,
            [(topic, [number for (number,) in each]) for topic, each in by_topic(dict.fromkeys(records, ()))],
        )
        await _coordinate(self._cluster, self._node, request, "begin a transaction", _partition_codes)
        ends: dict[Partition, int] = {}
        leaders = self._cluster.by_leader({partition: _Unsent(messages) for partition, messages in records.items()})
        lanes = [(node, lane) for node, unsent in leaders.items() for lane in _lanes(unsent)]
        sends = [asyncio.ensure_future(self._send_to(node, lane, ends)) for node, lane in lanes]
        try:
            await asyncio.gather(*sends)
        finally:
            for send in sends:
                send.cancel()
        return ends

    async def fence(self, lease: Lease, offsets: Mapping[Partition, int]) -> None:
        """Raise unless the lease's generation is still the group's. The broker only reports; not committing is ours."""
        if not offsets or lease.generation < 1:
            raise ValueError("The broker checks no generation without an offset, nor a generation below 1.")
        joining = AddOffsetsToTxnRequest(self._name, *self._identity, lease.group)
        await _coordinate(self._cluster, self._node, joining, "add offsets to a transaction")
        topics = by_topic({partition: (offset, -1, "") for partition, offset in offsets.items()})
        request = FencedOffsetCommit(
            self._name, lease.group, *self._identity, lease.generation, lease.member, None, topics
        )
        answer = await self._cluster.send(lease.coordinator, request)
        codes = dict(by_partition(answer.topics))
        for partition in offsets:
            check(codes.get(partition, [-1])[0], f"commit under generation {lease.generation} of the group")

    async def commit(self) -> None:
        await _coordinate(self._cluster, self._node, EndTxnRequest(self._name, *self._identity, True), "commit")

    async def _send_to(self, node: int, unsent: dict[Partition, _Unsent], ends: dict[Partition, int]) -> None:
        """A request takes one batch per partition."""
        while unsent:
            cuts = {p: rest.end_within(self._batch_bytes.get(p.topic, BATCH_BYTES)) for p, rest in unsent.items()}
            async with self._building:  # One request for each turn of the loop, so that readers get theirs.
                await asyncio.sleep(0)
                batches = {each: (self._build(each, unsent[each], end),) for each, end in cuts.items()}
            request = ProduceRequest(self._name, _ALL_REPLICAS, REQUEST_MS, by_topic(batches))
            for partition, (code, first, *_) in by_partition((await self._cluster.send(node, request)).topics):
                rest, count = unsent[partition], cuts[partition] - unsent[partition].start
                if code in TOO_LARGE:
                    self._send_less(partition.topic, count, len(batches[partition][0]))
                    continue
                check(code, f"write to the topic {partition.topic!r}")
                self._sequences[partition] = (self._sequences.get(partition, 0) + count) % _SEQUENCES
                ends[partition] = first + count
                rest.start += count
                if rest.start == len(rest.messages.values):
                    del unsent[partition]

    def _build(self, partition: Partition, rest: _Unsent, end: int) -> bytes:
        builder = DefaultRecordBatchBuilder(2, 0, True, *self._identity, self._sequences.get(partition, 0), 1 << 30)
        keys, values = rest.messages.keys[rest.start : end], rest.messages.values[rest.start : end]
        times = repeat(rest.messages.time or now())
        deque(map(builder.append, range(len(values)), times, keys, values, repeat([])), maxlen=0)
        return bytes(builder.build())

    def _send_less(self, topic: str, count: int, size: int) -> None:
        if count == 1:
            raise SetupError(
                f"A record of {size:,} bytes is too large for the topic {topic!r}, so it and the records sent with "
                "it were not committed. Raise the topic's max.message.bytes, and try again."
            )
        self._batch_bytes[topic] = min(self._batch_bytes.get(topic, BATCH_BYTES), size // 2)


def _lanes(unsent: Mapping[Partition, _Unsent]) -> Iterator[dict[Partition, _Unsent]]:
    """Small sends share a request. Large ones go side by side, so one is built while the broker stores another."""
    lane, size = {}, 0
    for partition, rest in unsent.items():
        lane[partition], size = rest, size + rest.bytes_before[-1]
        if size >= BATCH_BYTES // 2:
            yield lane
            lane, size = {}, 0
    if lane:
        yield lane


async def abort_open_transaction(cluster: Cluster, name: str) -> None:
    """Or it would hold back every reader until it timed out."""
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(2):
            await Producer.start(cluster, name)


def _partition_codes(answer: Any) -> list[int]:
    # One partition's refusal makes the others "not attempted", which has a higher code than any that matters here.
    return sorted(code for _, (code,) in by_partition(answer.errors))


async def _coordinate(
    cluster: Cluster,
    node: int,
    request: Any,
    doing: str,
    codes: Callable[[Any], list[int]] = lambda a: [a.error_code],
    not_ready: Sequence[int] = COORDINATOR_NOT_READY[:2],
) -> Any:
    """Ask the transaction coordinator, waiting while it loads or finishes the transaction before."""
    deadline = time.monotonic() + TRANSACTION_SECONDS
    pause = 0.001
    while True:
        answer = await cluster.send(node, request)
        if not {CONCURRENT_TRANSACTIONS, *not_ready} & set(codes(answer)):
            for code in codes(answer):
                check(code, doing)
            return answer
        if time.monotonic() > deadline:
            raise Unavailable(f"Kafka's transaction coordinator is too busy to {doing}")
        await asyncio.sleep(pause)
        pause = min(0.1, pause * 1.5)
