"""Writes users' records to their topics, each call's in one transaction."""

import asyncio
import itertools
from collections.abc import Sequence
from contextlib import AsyncExitStack

import polars as pl

from tidemill.clock import now
from tidemill.connectors.kafka.cluster import Cluster, Partition
from tidemill.connectors.kafka.producer import Messages, Producer, abort_open_transaction
from tidemill.connectors.kafka.sink import sink_messages
from tidemill.connectors.keyed import KeyedValue
from tidemill.errors import SetupError

_FEWEST = 1000  # Fewer records stay together, and so in order.


def by_key(values: Sequence[bytes], partitions: Sequence[Partition]) -> dict[Partition, Messages]:
    """Deal keyed values out as a sink does, so that each key's stay in order. Nothing, if one has no key."""
    keys = [value.key for value in values if isinstance(value, KeyedValue)]
    if len(keys) < len(values):
        return {}
    dealt = sink_messages(pl.Series(keys, dtype=pl.Binary), pl.Series(values, dtype=pl.Binary), None, len(partitions))
    return {Partition(partitions[0].topic, number): messages for number, messages in dealt.items()}


class Sender:
    def __init__(self, servers: str, name: str) -> None:
        self._servers, self._name = servers, name
        self._held = AsyncExitStack()
        self._open: tuple[Cluster, Producer] | None = None
        self._one_at_a_time = asyncio.Lock()
        self._turns = itertools.count()
        self._time = 0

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
                await producer.send(by_key(values, partitions) or self._in_turn(values, partitions))
                await producer.commit()
            except BaseException:
                await self._abort()
                raise

    def _in_turn(self, values: Sequence[bytes], partitions: Sequence[Partition]) -> dict[Partition, Messages]:
        """Each part is dated after the one before, since a job orders the records of two partitions by their times."""
        size, parts = max(_FEWEST, -(-len(values) // len(partitions))), {}
        for start in range(0, len(values), size):
            part, self._time = values[start : start + size], max(self._time + 1, now())
            parts[partitions[next(self._turns) % len(partitions)]] = Messages([None] * len(part), part, time=self._time)
        return parts

    async def _abort(self) -> None:
        try:
            if self._open:
                await abort_open_transaction(self._open[0], self._name)
        finally:
            await self.aclose()
