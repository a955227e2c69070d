"""Keeps the last few rows that each key of a query has had."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from tidemill.batch import HASH, SLOT, WEIGHT, Batch, collect, no_origin, weight
from tidemill.layout import Layout
from tidemill.operators.contract import MAIN, Context, Served, Show

VERSIONS = "_versions"
_TIME = pl.Datetime("ms", "UTC")


@dataclass(frozen=True, eq=False)
class Versions(Served):
    """A version is a commit's time, and the row as that left it: null if it has gone. The newest comes first."""

    keys: tuple[str, ...]
    rows: pl.Schema
    count: int

    @property
    def schema(self) -> pl.Schema:
        version = pl.Struct({"time": _TIME, "row": pl.Struct(self.rows)})
        return pl.Schema({**{name: self.rows[name] for name in self.keys}, VERSIONS: pl.List(version)})

    def lift(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select(*self.rows, WEIGHT)

    def layouts(self, partials: pl.Schema) -> Mapping[str, Layout]:
        return {MAIN: Layout(pl.Schema({**self.schema, WEIGHT: pl.Int64()}), self.keys)}

    def step(self, partials: Batch, context: Context) -> Batch:
        latest = partials.sort(HASH, WEIGHT).unique([*self.keys, HASH], keep="last", maintain_order=True)
        before = context.table.get(latest).select(SLOT, VERSIONS)
        version = pl.struct(time=pl.lit(context.now).cast(_TIME), row=pl.when(weight > 0).then(pl.struct(*self.rows)))
        versions = pl.concat_list(version, pl.col(VERSIONS).fill_null([])).list.head(self.count)
        rows = latest.lazy().with_row_index(SLOT).join(before.lazy(), SLOT, how="left", maintain_order="left")
        context.table.put(kept := collect(rows.select(*self.keys, HASH, versions.alias(VERSIONS), weight.abs())))
        return kept.with_columns(no_origin)  # They are only counted, since no step or subscriber follows.

    def finish(self, stored: pl.LazyFrame) -> pl.LazyFrame:
        return stored.select(*self.schema, WEIGHT, no_origin)

    def grows_with(self) -> str:
        return f"every {', '.join(self.keys)} ever seen, deleted ones too" if self.keys else ""

    def describe(self, show: Show) -> str:
        return "keep versions"
