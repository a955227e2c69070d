"""An aggregator is lift, merge, finish. `merge` ignores order and grouping, so it is combiner and reducer alike.

Nulls follow SQL: they are skipped, and an aggregate of no values is null, except a count.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

import polars as pl

from tidemill.batch import weight
from tidemill.errors import PlanError


class Partial(NamedTuple):
    """One stored column of an aggregator."""

    lift: pl.Expr
    merge: Callable[[pl.Expr], pl.Expr]


class Fold(NamedTuple):
    """An aggregator fitted to its input. `finish` takes the merged partials in order."""

    partials: tuple[Partial, ...]
    finish: Callable[..., pl.Expr]


@dataclass(frozen=True, eq=False)
class Values:
    """The column that an aggregator reads."""

    column: pl.Expr
    dtype: pl.DataType
    retracts: bool

    def total(self, value: pl.Expr) -> Partial:
        """Multiplying by the weight is all that retraction takes, and insert-only edges skip even that."""
        return Partial(value * weight if self.retracts else value, pl.Expr.sum)

    def count(self) -> Partial:
        return self.total(self.column.is_not_null().cast(pl.Int64))


@dataclass(frozen=True, eq=False)
class Aggregate:
    """What `count`, `sum` and the others return, for `reduce`."""

    name: str
    argument: pl.Expr
    fit: Callable[[Values], Fold]

    def filter(self, condition: str | pl.Expr) -> "Aggregate":
        """Aggregate only the rows for which `condition` holds."""
        return replace(self, argument=pl.when(_argument(f"{self.name}(...).filter", condition)).then(self.argument))

    def _no_expression(self, *_: object) -> NoReturn:
        raise PlanError(
            f"tm.{self.name}(...) is no expression. Name it, as in reduce(total=tm.sum('x')), "
            "and compute with that column in a with_columns after the reduce."
        )

    alias = cast = round = __add__ = __sub__ = __mul__ = __rmul__ = __truediv__ = __gt__ = __lt__ = _no_expression


def count(value: str | pl.Expr | None = None) -> Aggregate:
    """The number of rows, or of the rows where `value` is not null."""
    argument = pl.lit(True) if value is None else _argument("count", value)
    return Aggregate("count", argument, lambda values: Fold((values.count(),), lambda n: n))


def sum(value: str | pl.Expr) -> Aggregate:
    """The sum. Integers are summed as Int128. Nothing wraps: a sum of more than 38 digits stops the job."""

    return Aggregate("sum", _argument("sum", value), lambda values: _summing(values, lambda total, n: total))


def mean(value: str | pl.Expr) -> Aggregate:
    """The mean, as a float; that of durations is a duration."""

    def fit(values: Values) -> Fold:
        return _summing(values, lambda total, n: total.cast(pl.Float64) / n)

    return Aggregate("mean", _argument("mean", value), fit)


def min(value: str | pl.Expr) -> Aggregate:
    """The least value. NaN is greater than any number, as in SQL."""
    return Aggregate("min", _argument("min", value), lambda values: _extreme(values, pl.Expr.min))


def max(value: str | pl.Expr) -> Aggregate:
    """The greatest value. NaN is greater than any number, as in SQL."""

    def fit(values: Values) -> Fold:
        return _extreme(values, pl.Expr.nan_max if values.dtype.is_float() else pl.Expr.max)

    return Aggregate("max", _argument("max", value), fit)


def _argument(aggregator: str, value: str | pl.Expr) -> pl.Expr:
    if not isinstance(value, str | pl.Expr):
        raise PlanError(f"tm.{aggregator} takes a column's name or a Polars expression, not {value!r}.")
    if isinstance(value, str) and value == "*":
        raise PlanError(f"tm.{aggregator} takes one column, not '*'. To count rows, use tm.count().")
    return pl.col(value) if isinstance(value, str) else value


def _summing(values: Values, result: Callable[[pl.Expr, pl.Expr], pl.Expr]) -> Fold:
    def finish(total: pl.Expr, n: pl.Expr) -> pl.Expr:
        return pl.when(n != 0).then(_as_given(result(total, n), values))

    def finish_unless_wrapped(total: pl.Expr, n: pl.Expr, rough: pl.Expr) -> pl.Expr:
        fits = rough.cast(pl.Decimal(38, getattr(values.dtype, "scale", 0))).is_not_null()
        return pl.when(fits).then(finish(total, n))

    partials = (_sum(values), values.count())
    if values.dtype not in (pl.Int128, pl.UInt128, pl.Decimal):
        return Fold(partials, finish)
    # These have no wider type to be summed in. A float sum beside theirs fails its cast before theirs can wrap.
    return Fold((*partials, values.total(values.column.cast(pl.Float64))), finish_unless_wrapped)


def _sum(values: Values) -> Partial:
    column, dtype = values.column, values.dtype
    if dtype.is_integer() or dtype in (pl.Boolean, pl.Duration):
        return values.total(column.to_physical().cast(pl.Int128))
    if isinstance(dtype, pl.Decimal):
        return values.total(column.cast(pl.Decimal(38, dtype.scale)))
    if not dtype.is_float():
        raise PlanError(f"it needs numbers or durations, and its input is {dtype}. Cast the column first")
    if values.retracts:
        raise PlanError("floats from a changing table would leave a residue. Cast them to pl.Decimal first")
    return values.total(column.cast(pl.Float64))


def _as_given(number: pl.Expr, values: Values) -> pl.Expr:
    return number.cast(pl.Int64).cast(values.dtype) if values.dtype == pl.Duration else number


def _extreme(values: Values, merge: Callable[[pl.Expr], pl.Expr]) -> Fold:
    if values.dtype.is_nested():
        raise PlanError(f"it needs plain values, and its input is {values.dtype}. Pick a field, or explode the list")
    if values.retracts:
        raise PlanError("it works on streams, and its input is a changing table. Take it in the first reduce")
    return Fold((Partial(values.column, merge),), lambda extreme: extreme)
