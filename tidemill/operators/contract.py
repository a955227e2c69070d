"""What the plan and the worker may ask of an operator, and what an operator may ask of its tables."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, TypeAlias

import polars as pl

from tidemill.batch import ORIGIN, WEIGHT, Batch, consolidate
from tidemill.layout import Layout

Show: TypeAlias = Callable[[pl.Expr], str]

MAIN = ""  # The name of an operator's first table.


class Table(Protocol):
    """Rows are given to it placed: with their hash, in a table with groups also with their order, and sorted so."""

    @property
    def row_bytes(self) -> int:
        """About what one row takes in memory."""

    def place(self, rows: pl.DataFrame) -> pl.DataFrame: ...

    def prefix(self, rows: pl.DataFrame, depth: int) -> pl.Series:
        """What the orders start with of all rows that share a hashed row's group, and so many of its columns."""

    def get(self, keys: pl.DataFrame) -> Batch:
        """The stored rows of distinct keys, each with the slot of its key."""

    def put(self, rows: Batch) -> None:
        """Replace rows by key. A weight of zero deletes."""

    def between(self, spans: pl.DataFrame) -> Batch:
        """The first rows of spans that do not overlap, each in order, with their orders and their span's slot.

        A span has a slot, a hash, a start, an end, which is outside it, and a limit.
        """

    def earliest(self, limit: int) -> Batch:
        """The first rows of each shard, in a table that is ordered by shard."""

    def rows(self) -> Batch:
        """All of a small table."""


class Context(NamedTuple):
    """All that a step knows besides its input."""

    tables: Mapping[str, Table]
    now: int  # The wall clock, in milliseconds.
    serial: int  # Greater than that of any earlier step of these shards.
    budget: int  # About how many bytes the step may give.
    is_settled: bool  # Whether no change is still on its way, from another worker or from an unfinished step.

    @property
    def table(self) -> Table:
        return self.tables[MAIN]


class RowFailed(Exception):
    """The job's code failed on a row or a key, after the shuffle."""

    def __init__(self, row: pl.DataFrame, cause: str | BaseException) -> None:
        self.row, self.cause = row, cause


class Failure(NamedTuple):
    """A row that a step could not take, by its index in the step's input."""

    row: int
    cause: str | BaseException  # A reason always goes to `_rejected`; an exception only if the source says so.


class Operator(ABC):
    @abstractmethod
    def describe(self, show: Show) -> str:
        """Everything that decides the output, except the bodies of Python functions."""

    def needs(self, wanted: set[str], available: set[str]) -> set[str]:
        """Which of the available input columns it takes to give the wanted output."""
        return available


class Fusable(Operator):
    """Treats rows independently, as part of one Polars query."""

    one_to_one = True  # Whether it gives exactly one row for each.

    @abstractmethod
    def extend(self, rows: pl.LazyFrame) -> pl.LazyFrame: ...


class Fallible(Operator):
    """Treats rows independently, and reports those that it could not take."""

    @abstractmethod
    def apply(self, batch: Batch) -> tuple[Batch, list[Failure]]: ...


class Arrive(Operator):
    """Gives each row its arrival. The worker does that, since only it knows the row's record."""

    def needs(self, wanted: set[str], available: set[str]) -> set[str]:
        return wanted

    def describe(self, show: Show) -> str:
        return "note the order of arrival"


class Keyed(Operator):
    """Keeps tables. Its partials are shuffled by `keys`."""

    keys: tuple[str, ...]
    combines = True  # Whether merging is worth doing before the shuffle, and keeps each partial small.
    heft = 1  # How much more memory its step takes than a sum's, for as many bytes of partials.
    starts_with_output = False  # Whether it has no keys, and gives rows before any input.

    def lift(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """One partial for each row."""
        return rows.drop(ORIGIN)

    def merge(self, partials: Batch) -> Batch:
        """As few partials as say the same. Neither order nor grouping matters."""
        return consolidate([partials], [name for name in partials.columns if name != WEIGHT])

    def layouts(self, partials: pl.Schema) -> Mapping[str, Layout]:
        """Its tables, by name."""
        return {MAIN: Layout(partials, self.keys)}

    @abstractmethod
    def step(self, partials: Batch, context: Context) -> Batch:
        """Apply merged partials, and return the changes of the output."""

    def due(self, tables: Mapping[str, Table]) -> int | None:
        """When it needs a step even without input. Zero if it has left work undone, which holds back all input."""
        return None

    @abstractmethod
    def grows_with(self) -> str:
        """What its state grows with, for people. Empty if nothing."""


class Served(Keyed):
    """Its main table has one row for each key, and readers get the output from there."""

    @abstractmethod
    def finish(self, stored: pl.LazyFrame) -> pl.LazyFrame:
        """The output rows that stored rows stand for."""
