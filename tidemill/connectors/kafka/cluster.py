"""Connections to one cluster, and its topics. Every passing fault is raised as `Unavailable`, and nothing hangs."""

import asyncio
import logging
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from typing import Any, NamedTuple, Self, TypeVar

from aiokafka.client import AIOKafkaClient
from aiokafka.errors import KafkaError
from aiokafka.protocol.admin import CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.offset import OffsetRequest

from tidemill.connectors.kafka.protocol import COORDINATOR_NOT_READY, TOPIC_EXISTS, UNKNOWN_TOPIC, DescribeTopics, check
from tidemill.errors import SetupError, Unavailable

CONNECT_SECONDS = 5
REQUEST_MS = 30_000
_SETTLE_SECONDS = 15  # For a new topic or coordinator to come into service.
_PAUSE = 0.05

Value = TypeVar("Value")

# Its faults reach the caller, and at debug level it would log the contents of records.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


class Partition(NamedTuple):
    topic: str
    number: int


class Topic(NamedTuple):
    id: str
    leaders: dict[int, int]


class Lane(IntEnum):
    """A broker answers a connection's requests in order, so whatever waits long has a connection of its own."""

    QUICK = 0
    GROUP = 1


class Edge(IntEnum):
    START = -2
    END = -1


def by_topic(values: Mapping[Partition, tuple[Any, ...]]) -> list[tuple[str, list[tuple[Any, ...]]]]:
    """The shape in which requests name partitions."""
    topics = defaultdict(list)
    for partition, fields in values.items():
        topics[partition.topic].append((partition.number, *fields))
    return list(topics.items())


def by_partition(topics: Iterable[Any]) -> Iterator[tuple[Partition, list[Any]]]:
    """The reverse, for answers."""
    return ((Partition(topic, number), fields) for topic, answers in topics for number, *fields in answers)


class Cluster:
    def __init__(self, servers: str) -> None:
        self.servers = servers
        self.topics: dict[str, Topic] = {}
        self.client: Any = AIOKafkaClient(
            bootstrap_servers=servers, client_id="tidemill", request_timeout_ms=REQUEST_MS
        )

    async def __aenter__(self) -> Self:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await self.client.bootstrap()
        except ValueError:
            raise SetupError(f"--kafka takes HOST:PORT, or several with commas, not {self.servers!r}.") from None
        except (KafkaError, OSError) as error:
            await self.client.close()
            raise Unavailable(f"No Kafka broker answers at {self.servers}") from error
        return self

    async def __aexit__(self, *_: object) -> None:
        # Closing waits for unsent bytes, which a frozen broker never takes.
        await asyncio.wait([asyncio.ensure_future(self.client.close())], timeout=0.5)

    async def send(self, node: int | None, request: Any, lane: Lane = Lane.QUICK) -> Any:
        """With no node, any broker will do."""
        node = self.client.get_random_node() if node is None else node
        try:
            return await self.client.send(node, request, group=lane)
        except (KafkaError, OSError) as error:
            raise self.silent(node) from error

    def silent(self, node: int | None) -> Unavailable:
        broker = self.client.cluster.broker_metadata(node)
        return Unavailable(f"No Kafka broker answers at {f'{broker.host}:{broker.port}' if broker else self.servers}")

    async def describe(self, names: Iterable[str]) -> dict[str, Topic]:
        """Those of the topics that exist. Their leaders are remembered."""
        answer = await self.send(None, DescribeTopics([((0, 0), name) for name in names], False, False, False))
        found = {}
        for code, name, topic_id, _, partitions, _ in answer.topics:
            if code != UNKNOWN_TOPIC:
                check(code, f"describe the topic {name!r}")
                leaders = {number: leader for _, number, leader, *_ in partitions}
                found[name] = Topic(struct.pack(">qq", *topic_id).hex(), leaders)
        self.topics |= found
        return found

    def partitions(self, topic: str) -> list[Partition]:
        return [Partition(topic, number) for number in sorted(self.topics[topic].leaders)]

    def by_leader(self, values: Mapping[Partition, Value]) -> dict[int, dict[Partition, Value]]:
        leaders: dict[int, dict[Partition, Value]] = defaultdict(dict)
        for partition, value in values.items():
            leaders[self.topics[partition.topic].leaders[partition.number]][partition] = value
        return leaders

    async def coordinator(self, name: str, of_transactions: bool) -> int:
        # A new cluster makes its coordinators when they are first asked for.
        for _ in range(int(_SETTLE_SECONDS / _PAUSE)):
            answer = await self.send(None, FindCoordinatorRequest(name, int(of_transactions)))
            if answer.error_code not in COORDINATOR_NOT_READY:
                break
            await asyncio.sleep(_PAUSE)
        check(answer.error_code, f"name the coordinator of {name!r}")
        return int(answer.coordinator_id)

    async def offsets(
        self, partitions: Iterable[Partition], edge: Edge, committed: bool = False
    ) -> dict[Partition, int]:
        """The end is the high watermark, or with `committed`, the start of the first open transaction."""
        offsets = {}
        for node, asked in self.by_leader(dict.fromkeys(partitions, (int(edge),))).items():
            answer = await self.send(node, OffsetRequest(-1, int(committed), by_topic(asked)))
            for partition, (code, _, offset) in by_partition(answer.topics):
                check(code, f"give the offsets of {partition.topic!r}")
                offsets[partition] = offset
        return offsets

    async def create(self, name: str, partitions: int, replication: int | None, settings: Mapping[str, object]) -> None:
        """Return once the topic serves. If it exists, it is left as it is."""
        if not await self.describe([name]):  # So that a topic made beforehand needs no right to create any.
            topic: Any = (
                name,
                partitions,
                replication or -1,
                [],
                [(key, str(value)) for key, value in settings.items()],
            )
            answer = await self.send(None, CreateTopicsRequest([topic], REQUEST_MS // 2, False))
            if (code := answer.topic_errors[0][1]) != TOPIC_EXISTS:
                check(code, f"create the topic {name!r}")
        for _ in range(int(_SETTLE_SECONDS / _PAUSE)):
            try:
                if await self.describe([name]) and await self.offsets(self.partitions(name), Edge.END):
                    return
            except Unavailable:
                pass
            await asyncio.sleep(_PAUSE)
        raise Unavailable(f"The new topic {name!r} has no leaders yet")

    async def delete(self, name: str) -> None:
        answer = await self.send(None, DeleteTopicsRequest([name], REQUEST_MS // 2))
        if (code := answer.topic_error_codes[0][1]) != UNKNOWN_TOPIC:
            check(code, f"delete the topic {name!r}")
        while await self.describe([name]):
            await asyncio.sleep(_PAUSE)

    async def trim(self, offsets: Mapping[Partition, int]) -> None:
        """Delete the records below the offsets, which must be committed."""
        for node, asked in self.by_leader({partition: (offset,) for partition, offset in offsets.items()}).items():
            answer = await self.send(node, DeleteRecordsRequest(by_topic(asked), REQUEST_MS // 2))
            for partition, (_, code) in by_partition(answer.topics):
                check(code, f"trim the topic {partition.topic!r}")
