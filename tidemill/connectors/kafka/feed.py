"""Fetches committed records. A broker answers a connection's requests in order, so each reader has its own."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Mapping

from aiokafka.protocol.fetch import FetchRequest

from tidemill.connectors.kafka.batches import Fetched, walk
from tidemill.connectors.kafka.cluster import Cluster, Edge, Partition, by_partition, by_topic
from tidemill.connectors.kafka.direct import DirectConnection
from tidemill.connectors.kafka.protocol import OFFSET_OUT_OF_RANGE, check
from tidemill.errors import Unavailable

FETCH_BYTES = 4 << 20
_WAIT_MS = 500
_READ_COMMITTED = 1


async def _fetch(connection: DirectConnection, positions: dict[Partition, int]) -> list[tuple[Fetched, int]]:
    """Each partition's next records and the end of its committed ones. `positions` move past them."""
    wanted = by_topic({partition: (offset, FETCH_BYTES) for partition, offset in positions.items()})
    answer = await connection.ask(FetchRequest(_WAIT_MS, 1, FETCH_BYTES, _READ_COMMITTED, wanted))
    check(answer.error_code, "fetch")
    results = []
    for partition, (code, _, stable, _, aborted, _, data) in by_partition(answer.topics):
        if code == OFFSET_OUT_OF_RANGE:  # Recovery finds out what was lost.
            raise Unavailable(f"The topic {partition.topic!r} no longer has offset {positions[partition]}")
        check(code, f"fetch from the topic {partition.topic!r}")
        fetched = walk(partition, positions[partition], memoryview(data or b""), aborted or ())
        results.append((fetched, stable))
        if fetched.end > fetched.start:
            del positions[partition]  # To the back, since the first partition with data may fill a whole fetch.
            positions[partition] = fetched.end
    return results


async def read_until(
    cluster: Cluster, starts: Mapping[Partition, int], ends: Mapping[Partition, int]
) -> AsyncGenerator[Fetched]:
    """Read until each position reaches its end. That waits for any transaction which is open below it."""
    for node, behind in cluster.by_leader(
        {each: start for each, start in starts.items() if start < ends[each]}
    ).items():
        async with DirectConnection(cluster, node) as connection:
            while behind:
                for fetched, _ in await _fetch(connection, behind):
                    if fetched.end >= ends[fetched.partition]:
                        del behind[fetched.partition]
                    if fetched.end > fetched.start:
                        yield fetched


class Feed:
    """Fetches ahead of its reader, one task per broker, up to a bound."""

    def __init__(self, cluster: Cluster, positions: Mapping[Partition, int], arrived: asyncio.Event) -> None:
        self.positions = dict(positions)  # After what `take` has given.
        self.ends = dict(positions)  # Of the committed records, when last heard.
        self._cluster, self._arrived = cluster, arrived
        self._waiting: deque[Fetched] = deque()
        self._waiting_bytes = 0
        self._room = asyncio.Event()

    def start(self) -> list[asyncio.Task[None]]:
        """The tasks end only with a fault, or when they are cancelled."""
        leaders = self._cluster.by_leader(self.positions)
        return [asyncio.create_task(self._follow(node, positions)) for node, positions in leaders.items()]

    @property
    def caught_up(self) -> bool:
        return all(self.positions[partition] >= end for partition, end in self.ends.items())

    def take(self, limit: int) -> list[Fetched]:
        taken: list[Fetched] = []
        while self._waiting and (not taken or self._waiting[0].count <= limit):
            fetched = self._waiting.popleft()
            self._waiting_bytes -= fetched.size
            if fetched.count > limit:
                fetched, rest = fetched.split(limit)
                self._waiting.appendleft(rest)
                self._waiting_bytes += rest.size
            taken.append(fetched)
            limit -= fetched.count
            self.positions[fetched.partition] = fetched.end
        self._room.set()
        return taken

    async def look_ahead(self) -> None:
        """A reader that is stuck causes no fetches, and its lag must still be seen to grow."""
        if self._waiting:
            self.ends.update(await self._cluster.offsets(self.ends, Edge.END, committed=True))

    async def _follow(self, node: int, positions: dict[Partition, int]) -> None:
        async with DirectConnection(self._cluster, node) as connection:
            while True:
                while self._waiting_bytes >= FETCH_BYTES:
                    self._room.clear()
                    await self._room.wait()
                for fetched, stable in await _fetch(connection, positions):
                    self.ends[fetched.partition] = stable
                    if fetched.end > fetched.start:
                        self._waiting.append(fetched)
                        self._waiting_bytes += fetched.size
                        self._arrived.set()
