"""Row-wise steps written as Polars expressions. Neighbours run as one query."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from tidemill.batch import ARRIVAL, CARRIED, Batch, collect, isolate
from tidemill.errors import PlanError
from tidemill.operators.contract import Failure, Fallible, Fusable, Show

_KEEP = "_keep"
_OURS = pl.selectors.by_name(*CARRIED, ARRIVAL, require_all=False)


def require_row_wise(expr: pl.Expr, schema: pl.Schema) -> None:
    meta = expr.meta
    # Both tests are needed: explode is separable, and cum_sum keeps the length. A separable scalar is a constant.
    keeps_rows = meta.is_length_preserving(schema=schema) or meta.is_scalar(schema=schema)
    if meta.is_row_separable(schema=schema) and keeps_rows:
        return
    way_out = "Use a step such as group_by(...).reduce(...), filter or explode."
    if "strptime" in str(expr):
        way_out = "Give the time's format, since Polars would infer it from whichever row comes first."
    elif "Series" in str(expr):
        way_out = "Give constant values as a list, not as a Series."
    raise PlanError(
        f"{meta.undo_aliases()} looks at other rows, so its result would depend on how records are batched. {way_out}"
    )


def _reads(exprs: Iterable[pl.Expr], available: set[str]) -> set[str]:
    """A selector may read any column."""
    return {name for e in exprs for name in (available if e.meta.has_multiple_outputs() else e.meta.root_names())}


def _with_columns(rows: pl.LazyFrame, exprs: Sequence[pl.Expr]) -> pl.LazyFrame:
    if not any(expr.meta.has_multiple_outputs() for expr in exprs):
        return rows.with_columns(exprs)
    # A selector such as pl.all() must see the user's columns alone.
    rows = rows.cache()
    return pl.concat([rows.drop(_OURS).with_columns(exprs), rows.select(_OURS)], how="horizontal")


@dataclass(frozen=True, eq=False)
class Project(Fusable):
    """Computes `exprs`, which make the columns `made`, then keeps `columns`."""

    exprs: tuple[pl.Expr, ...]
    made: frozenset[str]
    columns: tuple[str, ...]

    def extend(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return _with_columns(rows, self.exprs).select(pl.selectors.by_name(*self.columns, *CARRIED))

    def needs(self, wanted: set[str], available: set[str]) -> set[str]:
        return (wanted - self.made) | _reads(self.exprs, available)

    def describe(self, show: Show) -> str:
        return f"compute {', '.join(map(show, self.exprs))}" if self.exprs else "pick columns"


@dataclass(frozen=True, eq=False)
class Rename(Fusable):
    names: Mapping[str, str]

    def extend(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.rename(self.names)

    def needs(self, wanted: set[str], available: set[str]) -> set[str]:
        return {name for name in available if self.names.get(name, name) in wanted}

    def describe(self, show: Show) -> str:
        return f"rename {dict(sorted(self.names.items()))}"


@dataclass(frozen=True, eq=False)
class Filter(Fusable):
    one_to_one = False

    condition: pl.Expr

    def extend(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return _with_columns(rows, [self.condition.alias(_KEEP)]).filter(_KEEP).drop(_KEEP)

    def needs(self, wanted: set[str], available: set[str]) -> set[str]:
        return wanted | _reads([self.condition], available)

    def describe(self, show: Show) -> str:
        return f"filter {show(self.condition)}"


@dataclass(frozen=True, eq=False)
class Require(Fallible):
    """A filter that accounts for the rows it drops. A null condition fails."""

    condition: pl.Expr
    reason: str

    def apply(self, batch: Batch) -> tuple[Batch, list[Failure]]:
        kept, failures = [batch.clear()], []
        for start, keep in isolate(self._holds, batch):
            if isinstance(keep, BaseException):
                failures.append(Failure(start, keep))
            else:
                kept.append(batch.slice(start, len(keep)).filter(keep))
                failures += (Failure(start + row, self.reason) for row in (~keep).arg_true())
        return pl.concat(kept), failures

    def _holds(self, batch: Batch) -> pl.Series:
        return collect(_with_columns(batch.lazy(), [self.condition.fill_null(False).alias(_KEEP)]).select(_KEEP))[_KEEP]

    def needs(self, wanted: set[str], available: set[str]) -> set[str]:
        return wanted | _reads([self.condition], available)

    def describe(self, show: Show) -> str:
        return f"require {show(self.condition)}"


@dataclass(frozen=True, eq=False)
class Explode(Fusable):
    one_to_one = False

    columns: tuple[str, ...]
    empty_as_null: bool
    keep_nulls: bool

    def extend(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.explode(self.columns, empty_as_null=self.empty_as_null, keep_nulls=self.keep_nulls)

    def needs(self, wanted: set[str], available: set[str]) -> set[str]:
        return wanted | set(self.columns)

    def describe(self, show: Show) -> str:
        return f"explode {', '.join(self.columns)} (empty as null: {self.empty_as_null}, nulls: {self.keep_nulls})"


@dataclass(frozen=True, eq=False)
class Unnest(Fusable):
    columns: tuple[str, ...]
    separator: str | None

    def extend(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.unnest(self.columns, separator=self.separator)

    def needs(self, wanted: set[str], available: set[str]) -> set[str]:
        return (wanted & available) | set(self.columns)

    def describe(self, show: Show) -> str:
        return f"unnest {', '.join(self.columns)} (separator: {self.separator!r})"


@dataclass(frozen=True, eq=False)
class Union(Fusable):
    """Passes on the batches of several inputs, with their columns in one order."""

    columns: tuple[str, ...]

    def extend(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select(pl.selectors.by_name(*self.columns, *CARRIED))

    def needs(self, wanted: set[str], available: set[str]) -> set[str]:
        return wanted

    def describe(self, show: Show) -> str:
        return "union"
