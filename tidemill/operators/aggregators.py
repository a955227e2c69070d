"""The aggregators. Nulls follow SQL: they are skipped, and an aggregate of no values is null, except a count."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import polars as pl

from tidemill.encoding import encode_order
from tidemill.errors import PlanError
from tidemill.operators import exact
from tidemill.operators.folds import (
    AMOUNT,
    BY,
    ITEM,
    VALUE,
    Aggregate,
    Fold,
    Partial,
    Values,
    concatenated,
    expression,
    unbagged,
)

Column: TypeAlias = str | pl.Expr


def count(value: Column | None = None) -> Aggregate:
    """The number of rows, or of the rows where `value` is not null."""
    argument = pl.lit(True) if value is None else expression("count", value)
    return Aggregate("count", argument, lambda values: Fold((values.count(),), lambda n: n))


def n_unique(value: Column) -> Aggregate:
    """The number of distinct values, exactly."""
    return Aggregate("n_unique", expression("n_unique", value), lambda v: Fold((v.count(),), lambda n: n, "distinct"))


def sum(value: Column) -> Aggregate:
    """The sum. Integers are summed as Int128. Nothing wraps: a sum of more than 38 digits stops the job."""
    return Aggregate("sum", expression("sum", value), partial(_summing, lambda total, n: total))


def mean(value: Column) -> Aggregate:
    """The mean, as a float; that of durations is a duration."""
    return Aggregate("mean", expression("mean", value), partial(_summing, lambda total, n: total.cast(pl.Float64) / n))


def var(value: Column) -> Aggregate:
    """The sample variance: null for fewer than two values."""
    return Aggregate("var", expression("var", value), partial(_spread, lambda variance: variance))


def std(value: Column) -> Aggregate:
    """The sample standard deviation: null for fewer than two values."""
    return Aggregate("std", expression("std", value), partial(_spread, pl.Expr.sqrt))


def min(value: Column) -> Aggregate:
    """The least value. NaN is greater than any number, as in SQL."""
    return Aggregate("min", expression("min", value), partial(extreme, False))


def max(value: Column) -> Aggregate:
    """The greatest value. NaN is greater than any number, as in SQL."""
    return Aggregate("max", expression("max", value), partial(extreme, True))


def min_by(value: Column, by: Column) -> Aggregate:
    """The value in the row with the least `by`; of several, the least."""
    return Aggregate("min_by", expression("min_by", value), partial(extreme, False), expression("min_by", by))


def max_by(value: Column, by: Column) -> Aggregate:
    """The value in the row with the greatest `by`; of several, the greatest."""
    return Aggregate("max_by", expression("max_by", value), partial(extreme, True), expression("max_by", by))


def first(value: Column) -> Aggregate:
    """The value that came first in the input, or in a computed table, the one with the least key."""
    return Aggregate("first", expression("first", value), partial(extreme, False), "arrival")


def last(value: Column) -> Aggregate:
    """The value that came last in the input, or in a computed table, the one with the greatest key."""
    return Aggregate("last", expression("last", value), partial(extreme, True), "arrival")


def any(condition: Column) -> Aggregate:
    """Whether the condition is true for any row."""
    return Aggregate("any", expression("any", condition), partial(_truth, lambda true, n: true > 0))


def all(condition: Column) -> Aggregate:
    """Whether the condition is false for no row."""
    return Aggregate("all", expression("all", condition), partial(_truth, lambda true, n: true == n))


def collect(value: Column) -> Aggregate:
    """A list of the values, in the order that `first` goes by, or where there is none, sorted."""

    def fit(values: Values) -> Fold:
        def finish(items: pl.Expr) -> pl.Expr:
            items = unbagged(items) if values.retracts else items.list.sort(nulls_last=True)
            items = items.list.eval(pl.element().struct[VALUE]) if values.is_ordered else items
            return pl.when(items.list.len() > 0).then(items)

        listed = pl.when(values.column.is_not_null()).then(pl.list(values.column))
        return Fold((values.bag() if values.retracts else Partial(listed, concatenated),), finish, grows=True)

    return Aggregate("collect", expression("collect", value), fit, "arrival or value")


def quantile(value: Column, quantile: float) -> Aggregate:
    """The least value that has at least this share of the values at or below it. It keeps every distinct value."""
    share = checked_share("quantile", quantile)

    def fit(values: Values) -> Fold:
        amounts = pl.element().struct[AMOUNT]
        reached = pl.element().struct[ITEM].filter(amounts.cum_sum() >= amounts.sum() * share - 1e-9)
        return Fold((values.bag(),), lambda bag: bag.list.eval(reached).list.first(), grows=True)

    return Aggregate("quantile", expression("quantile", value), fit, options=f"{share}")


def checked_share(aggregator: str, share: float) -> float:
    if not isinstance(share, int | float) or not 0 <= share <= 1:
        raise PlanError(f"tm.{aggregator} takes a quantile from 0 to 1, such as 0.99, not {share!r}.")
    return float(share)


def numbers(values: Values) -> pl.Expr:
    if not values.dtype.is_numeric():
        raise PlanError(f"it needs numbers, and its input is {values.dtype}. Cast the column first")
    return values.column.cast(pl.Float64)


def extreme(greatest: bool, values: Values) -> Fold:
    column, dtype = values.column, values.dtype

    def value_of(item: pl.Expr) -> pl.Expr:
        return item.struct[VALUE] if values.is_ordered else item

    if values.retracts:  # Only the extreme itself reaches the bag, which takes it in and out.
        needs = "greatest" if greatest else "least"
        return Fold((values.bag(),), lambda bag: value_of(bag.list.first().struct[ITEM]), needs)  # type: ignore[arg-type]
    if not dtype.is_nested():
        most = pl.Expr.nan_max if dtype.is_float() else pl.Expr.max
        return Fold((Partial(column, most if greatest else pl.Expr.min),), lambda extreme: extreme)

    def encoded(items: pl.Series) -> pl.Series:
        fields = items.struct.unnest() if values.is_ordered else items.to_frame()
        return encode_order(fields, dict.fromkeys(fields.columns, False))

    if values.has_ties:
        order = column.map_batches(encoded, pl.Binary, is_elementwise=True)
        column = pl.when(column.is_not_null()).then(pl.struct(order.alias(BY), value_of(column).alias(VALUE)))
    choose = pl.Expr.max_by if greatest else pl.Expr.min_by
    return Fold((Partial(column, lambda items: choose(items, items.struct[BY])),), lambda item: item.struct[VALUE])


def _summing(result: Callable[[pl.Expr, pl.Expr], pl.Expr], values: Values) -> Fold:
    def finish(total: pl.Expr, n: pl.Expr) -> pl.Expr:
        return pl.when(n != 0).then(_as_given(result(total, n), values))

    def finish_unless_wrapped(total: pl.Expr, n: pl.Expr, rough: pl.Expr) -> pl.Expr:
        fits = rough.cast(pl.Decimal(38, getattr(values.dtype, "scale", 0))).is_not_null()
        return pl.when(fits).then(finish(total, n))

    if values.dtype.is_float() and values.retracts:
        return Fold((exact.exact_sum(values), values.count()), lambda bag, n: finish(exact.rounded(bag), n))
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
    return values.total(column.cast(pl.Float64))


def _as_given(number: pl.Expr, values: Values) -> pl.Expr:
    return number.cast(pl.Int64).cast(values.dtype) if values.dtype == pl.Duration else number


def _spread(result: Callable[[pl.Expr], pl.Expr], values: Values) -> Fold:
    """On a stream a partial is a count, a mean and the squared distances from it, which keeps their precision."""
    number = numbers(values)
    if values.retracts:
        partials = exact.exact_sum(values), exact.exact_squares(values), values.count()
        return Fold(partials, lambda *merged: result(exact.variance(*merged)))

    def merge(partials: pl.Expr) -> pl.Expr:
        n, mean, squares = (partials.struct[name] for name in ("n", "mean", "squares"))
        overall = (n * mean).sum() / n.sum().clip(1)
        return pl.struct(n=n.sum(), mean=overall, squares=squares.sum() + (n * (mean - overall) ** 2).sum())

    def finish(merged: pl.Expr) -> pl.Expr:
        return pl.when(merged.struct["n"] > 1).then(result(merged.struct["squares"] / (merged.struct["n"] - 1)))

    lift = pl.struct(n=number.is_not_null().cast(pl.Float64), mean=number.fill_null(0.0), squares=pl.lit(0.0))
    return Fold((Partial(lift, merge),), finish)


def _truth(result: Callable[[pl.Expr, pl.Expr], pl.Expr], values: Values) -> Fold:
    if values.dtype != pl.Boolean:
        raise PlanError(f"it needs a condition, and its input is {values.dtype}. Compare it with something")
    partials = values.total(values.column.cast(pl.Int64)), values.count()
    return Fold(partials, lambda true, n: pl.when(n != 0).then(result(true, n)))
