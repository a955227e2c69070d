"""An aggregator is lift, merge, finish. `merge` ignores order and grouping, so it is combiner and reducer alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NoReturn

import polars as pl

from tidemill.batch import collect, items_of, lists_of, weight
from tidemill.errors import PlanError

ITEM, AMOUNT = "item", "amount"
BY, VALUE = "by", "value"


class Partial(NamedTuple):
    """One stored column of an aggregator."""

    lift: pl.Expr
    merge: Callable[[pl.Expr], pl.Expr]
    settle: Callable[[pl.Series], pl.Series] | None = None  # Finishes what `merge` began, for all groups at once.


class Fold(NamedTuple):
    """An aggregator fitted to its input. `finish` takes the merged partials in order."""

    partials: tuple[Partial, ...]
    finish: Callable[..., pl.Expr]
    # Which of a group's values are all that it needs. Another operator picks them, and so keeps the partial small.
    needs: Literal["all", "distinct", "least", "greatest"] = "all"
    grows: bool = False  # Whether its partial grows with the group.


@dataclass(frozen=True, eq=False)
class Values:
    """The column that an aggregator reads. If the aggregator orders them, each is a record of `by` and `value`."""

    column: pl.Expr
    dtype: Any
    retracts: bool
    is_ordered: bool = False
    has_ties: bool = True  # Whether two may be equal in `by`.

    def total(self, value: pl.Expr) -> Partial:
        """Multiplying by the weight is all that retraction takes, and insert-only edges skip even that."""
        return Partial(value * weight if self.retracts else value, pl.Expr.sum)

    def count(self) -> Partial:
        return self.total(self.column.is_not_null().cast(pl.Int64))

    def bag(self, *entries: tuple[pl.Expr, pl.Expr]) -> Partial:
        """Items with amounts, sorted; equal items pool theirs. By default the values, and how often each occurs."""
        entries = entries or ((self.column, pl.lit(1, pl.Int64)),)
        records = [pl.struct(item.alias(ITEM), (amount * weight).alias(AMOUNT)) for item, amount in entries]
        return Partial(pl.when(self.column.is_not_null()).then(pl.concat_list(records)), concatenated, _pooled)


@dataclass(frozen=True, eq=False)
class Aggregate:
    """What `count`, `sum` and the others return, for `reduce`."""

    name: str
    argument: pl.Expr
    fit: Callable[[Values], Fold]
    by: pl.Expr | Literal["arrival", "arrival or value"] | None = None  # What orders the values.
    options: str = ""  # Whatever else decides the result.

    def filter(self, condition: str | pl.Expr) -> "Aggregate":
        """Aggregate only the rows for which `condition` holds."""
        argument = pl.when(expression(f"{self.name}(...).filter", condition)).then(self.argument)
        return Aggregate(self.name, argument, self.fit, self.by, self.options)

    def _no_expression(self, *_: object) -> NoReturn:
        raise PlanError(
            f"tm.{self.name}(...) is no expression. Name it, as in reduce(total=tm.sum('x')), "
            "and compute with that column in a with_columns after the reduce."
        )

    alias = cast = round = __add__ = __sub__ = __mul__ = __rmul__ = __truediv__ = __gt__ = __lt__ = _no_expression


def expression(aggregator: str, value: str | pl.Expr) -> pl.Expr:
    if not isinstance(value, str | pl.Expr):
        raise PlanError(f"tm.{aggregator} takes a column's name or a Polars expression, not {value!r}.")
    if isinstance(value, str) and value == "*":
        raise PlanError(f"tm.{aggregator} takes one column, not '*'. To count rows, use tm.count().")
    return pl.col(value) if isinstance(value, str) else value


def concatenated(lists: pl.Expr) -> pl.Expr:
    return lists.explode(empty_as_null=False, keep_nulls=False).implode()


def unbagged(bag: pl.Expr) -> pl.Expr:
    """A list with each item as often as its amount says."""

    def expand(bags: pl.Series) -> pl.Series:
        entries, owners = items_of(bags)
        places = pl.int_range(len(entries), eager=True).repeat_by(entries.struct[AMOUNT].clip(0)).explode()
        return lists_of(entries.struct[ITEM].gather(places), owners.gather(places), len(bags))

    items = bag.list.eval(pl.element().struct[ITEM])
    return bag.map_batches(expand, pl.dtype_of(items), is_elementwise=True)


def _pooled(bags: pl.Series) -> pl.Series:
    if not (bags.list.len() > 1).any():
        return bags
    entries, owners = items_of(bags)
    rows = entries.struct.unnest().hstack([owners]).lazy().group_by(owners.name, ITEM).agg(pl.col(AMOUNT).sum())
    pooled = collect(rows.filter(pl.col(AMOUNT) != 0).sort(owners.name, ITEM, nulls_last=True))
    return lists_of(pooled[[ITEM, AMOUNT]].to_struct(bags.name), pooled[owners.name], len(bags))
