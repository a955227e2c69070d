"""The log with no Kafka: one worker owns every shard, and the synced store write is the commit."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from itertools import islice
from typing import Any

import polars as pl

from tidemill.connectors.cursor import Cursor
from tidemill.connectors.files import Files
from tidemill.connectors.readers import Queued, Reader, StandardInput
from tidemill.connectors.records import Records
from tidemill.errors import SetupError
from tidemill.state.keys import Shards
from tidemill.state.store import LOCAL, Store
from tidemill.stream.directory import identity
from tidemill.stream.log import Arrivals, Mark, Step, Term
from tidemill.stream.options import DEFAULT_SHARDS, Input, Options
from tidemill.stream.positions import Positions

POLL_SECONDS = 0.1
_VALUES = 64


class EmbeddedLog:
    """It is its own only term."""

    generation = 0
    peers: Sequence[str] = ()
    is_current = True
    activity = "opening its state"

    def __init__(self, inputs: Mapping[str, Input], options: Options, store: Store) -> None:
        count = None if store.is_empty() else store.notes(LOCAL, "worker")["shards"]
        if count is None:
            store.note("worker", "shards", count := options.shards or DEFAULT_SHARDS)
        options.require_shards(count)
        self.shards = Shards(count, frozenset(range(count)))
        self.positions = Positions(store, self.shards)
        self.incarnation = identity(store)
        self.topic_ids: dict[str, str] = {}
        self.arrived = asyncio.Event()
        self.caught_up = False
        self._inputs = inputs
        self._readers = {name: _reader(each, options.once) for name, each in inputs.items()}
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
        records = await asyncio.to_thread(
            lambda: [each for reader in self._readers.values() for each in reader.read(limit)]
        )
        self.caught_up = not any(reader.has_more for reader in self._readers.values())
        for each in records:
            if each.position is not None:
                self.positions.advance(each.source, each.partition, each.position)
        return Arrivals([], records)

    async def commit(self, step: Step) -> None:
        """There is nothing to send."""

    async def mark(self, inboxes: bool) -> Mark:
        marks = [] if inboxes else [reader.mark() for reader in self._readers.values()]
        return lambda: all(passed() for passed in marks)

    async def settle(self) -> None:
        """There are no sinks."""

    async def sample(self, source: str) -> list[Records]:
        return []

    async def append(self, source: str, values: Sequence[Any]) -> Mark:
        reader = self._readers[source]
        if not isinstance(reader, Queued):
            raise SetupError(
                f"The source {source!r} reads {self._inputs[source].location}, so it takes no posts. "
                "Add the records there, or run the job without a location for it."
            )
        reader.add([values])
        return reader.mark()

    def lag(self) -> Mapping[tuple[str, int], int]:
        return {(name, 0): reader.lag() for name, reader in self._readers.items()}

    def progress(self) -> tuple[int, int]:
        done, known = zip(*(reader.progress() for reader in self._readers.values()), strict=True)
        return sum(done), sum(known)


def _reader(input: Input, to_end: bool) -> Reader:
    name, location = input.source.name, input.location
    if location is None:
        return Queued(name, f"post to {name}")
    if not isinstance(location, str):
        values = location.iter_rows(named=True) if isinstance(location, pl.DataFrame) else iter(location)
        given = Queued(name, name)
        given.add(iter(lambda: list(islice(values, _VALUES)), []))
        return given
    if location == "-":
        return StandardInput(name, Cursor("standard input", input.format, input.field_names), to_end)
    return Files(name, location, input.format, input.field_names, to_end)
