"""What differs between Kafka and embedded: where input comes from, and what makes a commit last."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

import polars as pl

from tidemill.connectors.records import PartitionState, Records
from tidemill.state.keys import Shards
from tidemill.state.store import Writes
from tidemill.stream.positions import Positions

Mark: TypeAlias = Callable[[], bool]


class Arrivals(NamedTuple):
    envelopes: list[bytes]
    records: list[Records]


class SinkRows(NamedTuple):
    """Encoded rows. Keyed ones go to their key's partition, and the rest follow their input partition."""

    keys: pl.Series | None
    values: pl.Series
    origins: pl.Series | None


@dataclass
class Step:
    """Everything that one commit makes lasting."""

    writes: Writes = field(default_factory=Writes)
    envelopes: dict[int, list[bytes]] = field(default_factory=dict)
    sinks: dict[str, SinkRows] = field(default_factory=dict)


class Term(Protocol):
    """The time from one recovery to the next, during which a worker's shards stay the same."""

    shards: Shards
    positions: Positions
    generation: int
    topic_ids: dict[str, str]
    incarnation: str  # Changes when the job is reset.

    @property
    def peers(self) -> Sequence[tuple[str, Collection[int]]]:
        """The address and the shards of each other worker."""

    @property
    def is_current(self) -> bool:
        """False once another worker may own these shards."""

    @property
    def caught_up(self) -> bool: ...

    @property
    def poll_seconds(self) -> float | None:
        """How soon to read again, if input can come without `arrived` being set."""

    async def read(self, limit: int) -> Arrivals:
        """What has come, up to about `limit` records of each source. It belongs to the next commit.

        With a limit of zero, it gives only what a recovery must take before anything else.
        """

    def accept(self, source: str, values: Sequence[Any]) -> Arrivals:
        """Add records to a source with the next commit. Return those of them that this commit must also apply."""

    async def commit(self, step: Step) -> None:
        """Commit the step's changelog, inbox and sink records, all or none, and add to its writes how far that took.

        A stale generation fails. After any error the outcome is unknown, and the caller must recover.
        """

    async def mark(self, inboxes: bool) -> Mark:
        """A test of whether `read` has given all that the inputs, or else the inboxes, hold now."""

    async def settle(self) -> None:
        """Return once what was committed can be read from the sinks."""

    async def sample(self, source: str) -> list[Records]:
        """The first records of the partitions that other workers read."""

    def partitions(self) -> list[PartitionState]:
        """Those of the input that this worker reads."""

    def progress(self) -> tuple[int, int]:
        """How much of the input has been read, and how much there is, in any one unit."""


class Log(Protocol):
    arrived: asyncio.Event  # Set when there may be something to read, or the term is over.

    def open(self) -> AbstractAsyncContextManager[None]: ...

    def recover(self) -> AbstractAsyncContextManager[Term]:
        """Bring the store up to the last commit of each shard that this worker now owns."""
