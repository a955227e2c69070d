"""What the plan and the worker may ask of an operator, and what an operator may ask of its tables."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, TypeAlias

import polars as pl

from tidemill.batch import Batch
from tidemill.layout import Layout

Show: TypeAlias = Callable[[pl.Expr], str]

MAIN = ""  # The name of an operator's first table.


class Table(Protocol):
    """Keys and rows come with their hash, in its order."""

    @property
    def whole(self) -> bool:
        """Whether this worker holds every key, so that no change is still on its way from another."""

    def get(self, keys: pl.DataFrame) -> Batch:
        """The stored rows of distinct keys, each with the slot of its key."""

    def put(self, rows: Batch) -> None:
        """Replace rows by key. A weight of zero deletes."""


class Context(NamedTuple):
    """All that a step knows besides its input."""

    tables: Mapping[str, Table]
    now: int  # The wall clock, in milliseconds.

    @property
    def table(self) -> Table:
        return self.tables[MAIN]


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


class Keyed(Operator):
    """Keeps tables. Its partials are shuffled by `keys`."""

    keys: tuple[str, ...]

    @abstractmethod
    def lift(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """One partial for each row."""

    @abstractmethod
    def merge(self, partials: pl.LazyFrame) -> pl.LazyFrame:
        """As few partials as say the same. Neither order nor grouping matters."""

    def layouts(self, partials: pl.Schema) -> Mapping[str, Layout]:
        """Its tables, by name."""
        return {MAIN: Layout(partials, self.keys)}

    @abstractmethod
    def step(self, partials: Batch, context: Context) -> Batch:
        """Apply merged partials, and return the changes of the output."""

    @abstractmethod
    def grows_with(self) -> str:
        """What its state grows with, for people. Empty if nothing."""


class Served(Keyed):
    """Its main table has one row for each key, and readers get the output from there."""

    @abstractmethod
    def finish(self, stored: pl.LazyFrame) -> pl.LazyFrame:
        """The output rows that stored rows stand for."""
