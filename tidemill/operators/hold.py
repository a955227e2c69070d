"""Keeps rows for a query that no other table can serve, because its key is gone or is not the shuffle key."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from tidemill.batch import SLOT, WEIGHT, Batch, collect, consolidate, lists_of, negate, no_origin, weight
from tidemill.errors import DataError
from tidemill.layout import Layout
from tidemill.operators.contract import MAIN, Context, Served, Show
from tidemill.operators.groups import grouped, listed, listing
from tidemill.rows import to_dicts

COPY = "_copy"
_ROWS, _DOUBLED = "_rows", "doubled"


@dataclass(frozen=True, eq=False)
class HoldCopies(Served):
    """Counts equal rows. The output numbers the copies of each, so that every row has a key."""

    keys: tuple[str, ...]

    def lift(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select(*self.keys, WEIGHT)

    def step(self, partials: Batch, context: Context) -> Batch:
        table = context.table
        before = table.get(partials)
        had = pl.zeros(partials.height, pl.Int64, eager=True).scatter(before[SLOT], before[WEIGHT])
        table.put(partials.with_columns(weight + had))
        copies = pl.int_ranges(pl.min_horizontal(had, weight + had), pl.max_horizontal(had, weight + had))
        return collect(self._number(partials.lazy(), copies))

    def finish(self, stored: pl.LazyFrame) -> pl.LazyFrame:
        return self._number(stored, pl.int_ranges(weight))

    def _number(self, rows: pl.LazyFrame, copies: pl.Expr) -> pl.LazyFrame:
        return rows.select(*self.keys, copies.alias(COPY), weight.sign(), no_origin).explode(COPY)

    def grows_with(self) -> str:
        return "the rows that it serves"

    def describe(self, show: Show) -> str:
        return f"hold rows of {', '.join(self.keys)}"


@dataclass(frozen=True, eq=False)
class HoldByKey(Served):
    """Keeps each key's weighted rows, since a delete and its replacement may come from two workers in either order."""

    keys: tuple[str, ...]
    columns: tuple[str, ...]
    retracts: bool
    query: str

    def lift(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select(*self.columns, WEIGHT)

    def layouts(self, partials: pl.Schema) -> Mapping[str, Layout]:
        return {MAIN: listing(partials, self.keys, {_ROWS: partials}), _DOUBLED: listing(partials, self.keys, {})}

    def step(self, partials: Batch, context: Context) -> Batch:
        groups, partials = grouped(partials, self.keys)
        stored = context.table.get(groups)
        before = listed(stored, _ROWS)
        after = consolidate([before, partials], [SLOT, *self.columns]) if before.height else partials
        held = groups.hstack([lists_of(after[[*self.columns, WEIGHT]].to_struct(_ROWS), after[SLOT], groups.height)])
        totals = np.bincount(after[SLOT].to_numpy(), after[WEIGHT].to_numpy(), groups.height).astype(np.int64)
        held = held.with_columns(pl.Series(WEIGHT, totals))
        # A key with two rows is noted, as it may have had its last change before the rest have settled.
        doubled, was_doubled = context.tables[_DOUBLED], np.zeros(groups.height, bool)
        was_doubled[stored.filter(weight > 1)[SLOT].to_numpy()] = True
        if (differs := was_doubled != (totals > 1)).any():
            doubled.put(groups.with_columns(pl.Series(WEIGHT, totals > 1).cast(pl.Int64)).filter(pl.Series(differs)))
        if context.is_settled or not self.retracts:
            self._refuse_duplicates(doubled.rows())
        context.table.put(held)
        old, new = (collect(self.finish(each.lazy().filter(weight != 0))) for each in (stored, held))
        return consolidate([negate(old), new], self.columns).with_columns(no_origin) if old.height else new

    def finish(self, stored: pl.LazyFrame) -> pl.LazyFrame:
        """While a key has two rows, the later one stands for it."""
        return stored.select(pl.col(_ROWS).list.last()).unnest(_ROWS).with_columns(weight.sign(), no_origin)

    def _refuse_duplicates(self, duplicates: Batch) -> None:
        if duplicates.height:
            key = to_dicts(duplicates.head(1).select(self.keys or WEIGHT))[0]
            way_out = "Give it a key= that is unique, or none"
            raise DataError(f"The query {self.query!r} has two rows with the key {key}. {way_out}.")

    def grows_with(self) -> str:
        return "the rows that it serves"

    def describe(self, show: Show) -> str:
        return f"hold rows of {', '.join(self.columns)} by {', '.join(self.keys)}"
