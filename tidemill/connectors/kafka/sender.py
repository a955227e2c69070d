"""Writes users' records to their topics, each call's in one transaction."""

import asyncio
import itertools
from collections.abc import Sequence
from contextlib import AsyncExitStack

from tidemill.connectors.kafka.cluster import Cluster
from tidemill.connectors.kafka.producer import Messages, Producer, abort_open_transaction
from tidemill.errors import SetupError

_FEWEST = 1000  # Fewer records stay together, and so in order.


class Sender:
    def __init__(self, servers: str, name: str) -> None:
        self._servers, self._name = servers, name
        self._held = AsyncExitStack()
        self._open: tuple[Cluster, Producer] | None = None
        self._one_at_a_time = asyncio.Lock()
        self._turns = itertools.count()

    async def send(self, topic: str, values: Sequence[bytes]) -> None:
        if values:
            # A caller that goes away must not leave a transaction open.
            await asyncio.shield(self._send(topic, values))

    async def aclose(self) -> None:
        self._open = None
        await self._held.aclose()

    async def _send(self, topic: str, values: Sequence[bytes]) -> None:
        async with self._one_at_a_time:
            try:
                if self._open is None:
                    cluster = await self._held.enter_async_context(Cluster(self._servers))
                    self._open = cluster, await Producer.start(cluster, self._name)
                cluster, producer = self._open
                if not await cluster.describe([topic]):
                    raise SetupError(f"The topic {topic!r} does not exist on {self._servers}. Create it first.")
                partitions = cluster.partitions(topic)
                size = max(_FEWEST, -(-len(values) // len(partitions)))
                parts = (values[start : start + size] for start in range(0, len(values), size))
                await producer.send(
                    {
                        partitions[next(self._turns) % len(partitions)]: Messages([None] * len(part), part)
                        for part in parts
                    }
                )
                await producer.commit()
            except BaseException:
                await self._abort()
                raise

    async def _abort(self) -> None:
        try:
            if self._open:
                await abort_open_transaction(self._open[0], self._name)
        finally:
            await self.aclose()
