"""The log with no Kafka: one worker owns every shard, and the synced store write is the commit."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import polars as pl

from tidemill.connectors.cursor import Cursor
from tidemill.connectors.files import Files
from tidemill.connectors.readers import Given, Reader, StandardInput
from tidemill.connectors.records import PartitionState, Records
from tidemill.state.keys import Shards
from tidemill.state.store import LOCAL, Store
from tidemill.stream.directory import identity
from tidemill.stream.log import Arrivals, Mark, Step, Term
from tidemill.stream.options import DEFAULT_SHARDS, Input, Setup
from tidemill.stream.positions import Positions

POLL_SECONDS = 0.1


class EmbeddedLog:
    """It is its own only term."""

    generation = 0
    peers = ()
    is_current = True

    def __init__(self, setup: Setup, store: Store) -> None:
        options, self._clock = setup.options, setup.options.clock
        count = None if store.is_empty() else store.notes(LOCAL, "worker")["shards"]
        if count is None:
            store.note("worker", "shards", count := options.shards or DEFAULT_SHARDS)
        options.require_shards(count)
        self.shards = Shards(count, frozenset(range(count)))
        self.positions = Positions(store, self.shards)
        self.incarnation = identity(store)
        self.topic_ids: dict[str, str] = {}
        self.arrived = asyncio.Event()
        self._last_post = self._began = (
            self._clock()
        )  # All files of a run share one time, so the order of reading them does not show.
        self.caught_up = False
        self._readers = {name: _reader(each, options.once) for name, each in setup.inputs.items()}
        self.poll_seconds = POLL_SECONDS if any(reader.polled for reader in self._readers.values()) else None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        yield

    @asynccontextmanager
    async def recover(self) -> AsyncIterator[Term]:
        for name, reader in self._readers.items():
            reader.resume(self.positions.stored(name))
        yield self

    async def read(self, limit: int) -> Arrivals:
        if not limit:
            return Arrivals([], [])
        records = await asyncio.to_thread(
            lambda: [each for reader in self._readers.values() for each in reader.read(limit)]
        )
        self.caught_up = not any(reader.has_more for reader in self._readers.values())
        return self._arrivals(records, self._began)

    def accept(self, source: str, values: Sequence[Any]) -> Arrivals:
        reader = self._readers[source]
        assert isinstance(reader, Given)
        self._last_post = max(self._last_post + 1, self._clock())
        return self._arrivals([reader.number(values)], self._last_post)

    async def commit(self, step: Step) -> None:
        """There is nothing to send."""

    async def mark(self, inboxes: bool) -> Mark:
        marks = [] if inboxes else [reader.mark() for reader in self._readers.values()]
        return lambda: all(passed() for passed in marks)

    async def settle(self) -> None:
        """There are no sinks."""

    async def sample(self, source: str) -> list[Records]:
        return []

    def partitions(self) -> list[PartitionState]:
        return [each for reader in self._readers.values() for each in reader.partitions()]

    def progress(self) -> tuple[int, int]:
        done, known = zip(*(reader.progress() for reader in self._readers.values()), strict=True)
        return sum(done), sum(known)

    def _arrivals(self, records: list[Records], since: int) -> Arrivals:
        for each in records:
            each.time, each.since = self._clock(), since
            if each.position is not None:
                self.positions.advance(each.source, each.partition, each.position)
        return Arrivals([], records)


def _reader(input: Input, to_end: bool) -> Reader:
    name, location = input.source.name, input.location
    if location is None:
        return Given(name, f"post to {name}")
    if not isinstance(location, str):
        return Given(name, name, location.iter_rows(named=True) if isinstance(location, pl.DataFrame) else location)
    if location == "-":
        return StandardInput(name, Cursor("standard input", input.format, input.field_names), to_end)
    return Files(name, location, input.format, input.field_names, to_end)
