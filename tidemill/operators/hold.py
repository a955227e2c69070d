"""Keeps rows for a query that no other table can serve, because its key is gone or is not the shuffle key."""

from dataclasses import dataclass

import polars as pl

from tidemill.batch import HASH, SLOT, WEIGHT, Batch, collect, consolidate, negate, no_origin, weight
from tidemill.errors import DataError
from tidemill.operators.contract import Context, Served, Show

COPY = "_copy"
_ROWS = "_rows"


@dataclass(frozen=True, eq=False)
class HoldCopies(Served):
    """Counts equal rows. The output numbers the copies of each, so that every row has a key."""

    keys: tuple[str, ...]

    def lift(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select(*self.keys, WEIGHT)

    def merge(self, partials: pl.LazyFrame) -> pl.LazyFrame:
        return partials.group_by(self.keys).agg(weight.sum())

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
        return rows.select(*self.keys, pl.concat_list(pl.struct(*self.columns, WEIGHT)).alias(_ROWS), WEIGHT)

    def merge(self, partials: pl.LazyFrame) -> pl.LazyFrame:
        return partials.group_by(self.keys).agg(pl.col(_ROWS).explode(), weight.sum())

    def step(self, partials: Batch, context: Context) -> Batch:
        table = context.table
        before = self._held(table.get(partials))
        after = consolidate([before, self._held(partials)], self.columns)
        held = self.merge(self.lift(after.lazy()))
        keys = partials.lazy().select(*self.keys, HASH)
        stored = collect(keys.join(held, self.keys, how="left", nulls_equal=True, maintain_order="left"))
        if table.whole or not self.retracts:
            self._refuse_duplicates(stored)
        table.put(stored.with_columns(weight.fill_null(0)))
        changes = consolidate([negate(self._latest(before)), self._latest(after)], self.columns)
        return changes.with_columns(no_origin)

    def finish(self, stored: pl.LazyFrame) -> pl.LazyFrame:
        return stored.select(pl.col(_ROWS).list.last()).unnest(_ROWS).with_columns(weight.sign(), no_origin)

    def _held(self, stored: Batch) -> Batch:
        return collect(stored.lazy().select(_ROWS).explode(_ROWS).unnest(_ROWS))

    def _latest(self, rows: Batch) -> Batch:
        return rows.unique(self.keys, keep="last").with_columns(weight.sign())

    def _refuse_duplicates(self, stored: Batch) -> None:
        duplicates = stored.filter(weight > 1).select(self.keys)
        if duplicates.height:
            raise DataError(
                f"The query {self.query!r} has two rows with the key {duplicates.row(0, named=True)}. "
                "Give it a key= that is unique, or none."
            )

    def grows_with(self) -> str:
        return "the rows that it serves"

    def describe(self, show: Show) -> str:
        return f"hold rows of {', '.join(self.columns)} by {', '.join(self.keys)}"
