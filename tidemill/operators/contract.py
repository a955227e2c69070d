"""What the plan and the worker may ask of an operator."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import polars as pl

from tidemill.batch import Batch

Show: TypeAlias = Callable[[pl.Expr], str]


class Table(Protocol):
    """One row per key. Keys and rows come with their hash, in its order."""

    @property
    def whole(self) -> bool:
        """Whether this worker holds every key, so that no change is still on its way from another."""

    def get(self, keys: pl.DataFrame) -> Batch:
        """The stored rows of distinct keys, each with the slot of its key."""

    def put(self, rows: Batch) -> None:
        """Replace rows by key. A weight of zero deletes."""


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

    @abstractmethod
    def extend(self, rows: pl.LazyFrame) -> pl.LazyFrame: ...


class Fallible(Operator):
    """Treats rows independently, and reports those that it could not take."""

    @abstractmethod
    def apply(self, batch: Batch) -> tuple[Batch, list[Failure]]: ...


class Keyed(Operator):
    """Keeps a table. Its partials are shuffled by `keys`, and have the table's columns."""

    keys: tuple[str, ...]

    @abstractmethod
    def lift(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """One partial for each row."""

    @abstractmethod
    def merge(self, partials: pl.LazyFrame) -> pl.LazyFrame:
        """One partial for each key. Neither order nor grouping matters."""

    @abstractmethod
    def step(self, partials: Batch, table: Table) -> Batch:
        """Apply merged partials, and return the changes of the output."""

    @abstractmethod
    def finish(self, stored: pl.LazyFrame) -> pl.LazyFrame:
        """The output rows that stored rows stand for."""
