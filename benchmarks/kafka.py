"""Topics and raw batches. Handling records one by one would cost more than the engines under test do."""

import asyncio
import struct
import uuid
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from aiokafka import AIOKafkaClient, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError, for_code
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.produce import ProduceRequest

PARTITIONS = 4
_BATCH_START = struct.Struct(">qi11xi")
_FETCH_BYTES = 8 << 20
_REQUESTS_IN_FLIGHT = 32
_READ_UNCOMMITTED = 0
_LATEST = -1


@dataclass(frozen=True)
class Kafka:
    """A cluster of one broker."""

    servers: str
    _admin: AIOKafkaAdminClient
    _client: AIOKafkaClient

    async def topics(self) -> list[str]:
        return await self._admin.list_topics()

    @asynccontextmanager
    async def scratch_topic(self) -> AsyncIterator[str]:
        """A new topic, with the broker's times. It is deleted afterwards, as are all that have its name in theirs."""
        name = f"bench-scratch-{uuid.uuid4().hex[:8]}"
        await self.create(name, timestamps="LogAppendTime")
        try:
            yield name
        finally:
            with suppress(KafkaError):  # If the broker is gone, the first error is the one to show.
                for topic in await self.topics():
                    if name in topic:
                        await self.delete(topic)

    async def create(self, topic: str, timestamps: str = "CreateTime") -> None:
        # The backlog's timestamps are old, and a broker's default retention would delete it.
        settings = {"retention.ms": "-1", "message.timestamp.type": timestamps}
        wanted = NewTopic(topic, PARTITIONS, 1, topic_configs=settings)
        reply = await self._admin.create_topics([wanted])
        _check(reply.topic_errors[0][1])
        # A new topic's partitions get their leader a moment later.
        async with asyncio.timeout(30):
            while any(error for error, _ in await self._latest(topic)):
                await asyncio.sleep(0.05)

    async def delete(self, topic: str) -> None:
        reply = await self._admin.delete_topics([topic])
        _check(reply.topic_error_codes[0][1])

    async def ends(self, topic: str) -> list[int]:
        """Return each partition's high watermark."""
        answers = await self._latest(topic)
        for error, _ in answers:
            _check(error)
        return [offset for _, offset in answers]

    async def produce(self, topic: str, batches: Iterable[tuple[int, bytes]]) -> None:
        """Send one request: partitions, each with a batch."""
        reply = await self._ask(ProduceRequest(None, 1, 30_000, [(topic, list(batches))]))
        for _, error, *_ in reply.topics[0][1]:
            _check(error)

    async def append(self, topic: str, batches: Iterable[list[bytes]]) -> None:
        """Append one batch to each partition at a time; a request may hold no more."""
        in_flight = deque()
        async with asyncio.TaskGroup() as sends:
            for abreast in batches:
                in_flight.append(sends.create_task(self.produce(topic, enumerate(abreast))))
                if len(in_flight) > _REQUESTS_IN_FLIGHT:
                    await in_flight.popleft()

    async def fetch(self, partition: TopicPartition, position: int) -> bytes:
        """Return the batches from a position on, committed or not, without waiting. The last may be cut off."""
        wanted = [(partition.topic, [(partition.partition, position, _FETCH_BYTES)])]
        reply = await self._ask(FetchRequest(0, 1, _FETCH_BYTES, _READ_UNCOMMITTED, wanted))
        _, error, *_, raw = reply.topics[0][1][0]
        _check(error)
        return raw or b""

    async def read_through(self, topic: str) -> None:
        """Fetch all of a topic, and drop it."""
        for number, end in enumerate(await self.ends(topic)):
            position = 0
            while position < end:
                raw, at = await self.fetch(TopicPartition(topic, number), position), 0
                while at + _BATCH_START.size <= len(raw):
                    first, length, last_delta = _BATCH_START.unpack_from(raw, at)
                    position, at = first + last_delta + 1, at + 12 + length

    async def _latest(self, topic: str) -> list[tuple[int, int]]:
        wanted = [(topic, [(partition, _LATEST) for partition in range(PARTITIONS)])]
        reply = await self._ask(OffsetRequest(-1, _READ_UNCOMMITTED, wanted))
        return [(error, offset) for _, error, _, offset, *_ in sorted(reply.topics[0][1])]

    async def _ask(self, request):
        return await self._client.send(self._client.get_random_node(), request)


@asynccontextmanager
async def connect(servers: str) -> AsyncIterator[Kafka]:
    async with AsyncExitStack() as cleanup:
        admin, client = AIOKafkaAdminClient(bootstrap_servers=servers), AIOKafkaClient(bootstrap_servers=servers)
        cleanup.push_async_callback(admin.close)
        cleanup.push_async_callback(client.close)
        await admin.start()
        await client.bootstrap()
        yield Kafka(servers, admin, client)


def _check(code: int) -> None:
    if code:
        raise for_code(code)(f"Kafka error {code}")
