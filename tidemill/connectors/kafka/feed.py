"""Fetches committed records ahead of their reader, one task per broker, up to a bound."""

import asyncio
from collections.abc import AsyncIterator, Mapping

from aiokafka.protocol.fetch import FetchRequest

from tidemill.connectors.kafka.batches import Fetched, walk
from tidemill.connectors.kafka.cluster import Cluster, Lane, Partition, by_partition, by_topic
from tidemill.connectors.kafka.protocol import OFFSET_OUT_OF_RANGE, check
from tidemill.errors import Unavailable

FETCH_BYTES = 4 << 20
_WAIT_MS = 500
_READ_COMMITTED = 1


async def fetch(
    cluster: Cluster, node: int, positions: Mapping[Partition, int], lane: int, wait_ms: int, share: int
) -> list[tuple[Fetched, int]]:
    """Up to `share` bytes of each partition, and the offset up to which it has committed records."""
    wanted = by_topic({partition: (offset, share) for partition, offset in positions.items()})
    answer = await cluster.send(node, FetchRequest(wait_ms, 1, FETCH_BYTES, _READ_COMMITTED, wanted), lane)
    check(answer.error_code, "fetch")
    results = []
    for partition, (code, _, stable, _, aborted, _, data) in by_partition(answer.topics):
        if code == OFFSET_OUT_OF_RANGE:  # Recovery finds out what was lost.
            raise Unavailable(f"The topic {partition.topic!r} no longer has offset {positions[partition]}")
        check(code, f"fetch from the topic {partition.topic!r}")
        results.append((walk(partition, positions[partition], memoryview(data or b""), aborted or ()), stable))
    return results


async def read_until(
    cluster: Cluster, starts: Mapping[Partition, int], ends: Mapping[Partition, int]
) -> AsyncIterator[Fetched]:
    """Read until each position reaches its end. That waits for any transaction which is open below it."""
    behind = {partition: start for partition, start in starts.items() if start < ends[partition]}
    while behind:
        for node, positions in cluster.by_leader(behind).items():
            for fetched, _ in await fetch(cluster, node, positions, Lane.INBOX, _WAIT_MS // 5, FETCH_BYTES):
                if fetched.end > fetched.start:
                    del behind[fetched.partition]
                    if fetched.end < ends[fetched.partition]:
                        behind[fetched.partition] = fetched.end
                    yield fetched


class Feed:
    def __init__(self, cluster: Cluster, positions: Mapping[Partition, int], lane: int, arrived: asyncio.Event) -> None:
        self.positions = dict(positions)  # After what `take` has given.
        self.ends = dict(positions)  # Of the committed records, when last heard.
        self._cluster, self._lane, self._arrived = cluster, lane, arrived
        self._waiting: list[Fetched] = []
        self._waiting_bytes = 0
        self._room = asyncio.Event()

    def start(self) -> list[asyncio.Task[None]]:
        """The tasks end only with a fault, or when they are cancelled."""
        leaders = self._cluster.by_leader(self.positions)
        return [asyncio.create_task(self._follow(node, positions)) for node, positions in leaders.items()]

    @property
    def caught_up(self) -> bool:
        return all(self.positions[partition] >= end for partition, end in self.ends.items())

    def take(self) -> list[Fetched]:
        taken, self._waiting, self._waiting_bytes = self._waiting, [], 0
        self.positions.update((fetched.partition, fetched.end) for fetched in taken)
        self._room.set()
        return taken

    async def _follow(self, node: int, positions: dict[Partition, int]) -> None:
        while True:
            while self._waiting_bytes >= FETCH_BYTES:
                self._room.clear()
                await self._room.wait()
            share = max(FETCH_BYTES // len(positions), 256 << 10)
            for fetched, stable in await fetch(self._cluster, node, positions, self._lane, _WAIT_MS, share):
                self.ends[fetched.partition] = stable
                if fetched.end > fetched.start:
                    # To the back of the order: only the first partition with data may exceed its share.
                    del positions[fetched.partition]
                    positions[fetched.partition] = fetched.end
                    self._waiting.append(fetched)
                    self._waiting_bytes += sum(len(batch.data) for batch in fetched.batches)
                    self._arrived.set()
