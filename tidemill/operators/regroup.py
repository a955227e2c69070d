"""Hands whole groups to a function, again whenever they change, and retracts what it gave before."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import polars as pl

from tidemill.batch import SLOT, WEIGHT, Batch, consolidate, lists_of, negate, no_origin, weight
from tidemill.layout import Layout
from tidemill.operators.contract import MAIN, Context, Served, Show
from tidemill.operators.groups import add, grouped, listed, listing, spans_of

# Takes the keys of some groups, and their weighted rows in order, each with its group's slot. Gives rows with slots.
OnGroups: TypeAlias = Callable[[pl.DataFrame, Batch], pl.DataFrame]

_GAVE, _ALL = "_gave", "all"


@dataclass(frozen=True, eq=False)
class Regroup(Served):
    heft = 4

    keys: tuple[str, ...]
    order: tuple[str, ...]  # All other columns.
    function: OnGroups
    output: pl.Schema
    description: str
    starts_with_output: bool = False

    def lift(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select(*self.keys, *self.order, WEIGHT)

    def layouts(self, partials: pl.Schema) -> Mapping[str, Layout]:
        everything = Layout(partials, self.keys, dict.fromkeys(self.order, False))
        return {MAIN: listing(partials, self.keys, {_GAVE: self.output}), _ALL: everything}

    def step(self, partials: Batch, context: Context) -> Batch:
        everything = context.tables[_ALL]
        groups = grouped(partials, self.keys)[0] if self.keys else context.table.place(pl.DataFrame(height=1))
        add(everything, everything.place(partials))
        given = self.function(
            groups[list(self.keys)] if self.keys else groups, everything.between(spans_of(everything, groups))
        )
        return replace_output(groups, given, self.output.names(), context, keep_empty=not self.keys)

    def finish(self, stored: pl.LazyFrame) -> pl.LazyFrame:
        return given_rows(stored)

    def grows_with(self) -> str:
        return "the distinct rows of its input"

    def describe(self, show: Show) -> str:
        return self.description


def replace_output(
    groups: pl.DataFrame, given: pl.DataFrame, columns: list[str], context: Context, keep_empty: bool
) -> Batch:
    """Store what was given for these groups, beside any other columns of theirs, and return how it has changed."""
    before = listed(context.table.get(groups), _GAVE)
    gave = lists_of(given[columns].to_struct(_GAVE), given[SLOT], groups.height)
    context.table.put(groups.with_columns(gave, ((gave.list.len() > 0) | keep_empty).cast(pl.Int64).alias(WEIGHT)))
    old, new = (rows[columns].with_columns(pl.lit(1, pl.Int64).alias(WEIGHT)) for rows in (before, given))
    return (consolidate([negate(old), new], columns) if old.height else new).with_columns(no_origin)


def given_rows(stored: pl.LazyFrame) -> pl.LazyFrame:
    gave = stored.select(_GAVE, weight.sign()).explode(_GAVE, empty_as_null=False, keep_nulls=False)
    return gave.unnest(_GAVE).with_columns(no_origin)
