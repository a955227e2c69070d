"""Runs a Python step on a changing table. The function may not give the same twice, so its output is kept."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from tidemill.batch import ORIGIN, SLOT, WEIGHT, Batch, collect, inserts, no_origin, weight
from tidemill.layout import Layout
from tidemill.operators.contract import MAIN, Context, Keyed, RowFailed, Show
from tidemill.operators.groups import listing
from tidemill.operators.python import MapBatches, Mapper

_GAVE = "_gave"


@dataclass(frozen=True, eq=False)
class Remember(Keyed):
    """Keyed by the whole input row. A delete retracts what its insert gave."""

    heft = 4

    keys: tuple[str, ...]
    mapper: Mapper

    def lift(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select(*self.keys, WEIGHT)

    def layouts(self, partials: pl.Schema) -> Mapping[str, Layout]:
        return {MAIN: listing(partials, self.keys, {_GAVE: self.mapper.schema})}

    def step(self, partials: Batch, context: Context) -> Batch:
        table = context.table
        before = table.get(partials).select(SLOT, _GAVE, _had=WEIGHT)
        rows = partials.with_row_index(SLOT)
        fresh = self._call(rows.join(before, SLOT, how="anti"))
        rows = rows.join(pl.concat([before, fresh], how="diagonal"), SLOT, how="left", maintain_order="left")
        table.put(rows.with_columns(weight + pl.col("_had").fill_null(0)))
        gave = rows.lazy().select(_GAVE, WEIGHT).explode(_GAVE, keep_nulls=False)
        return collect(gave.unnest(_GAVE).with_columns(no_origin))

    def _call(self, rows: Batch) -> pl.DataFrame:
        """What each slot's row gives. `map_batches` does not tell which row gave what, so it gets them singly."""
        batch = inserts(rows.select(self.keys)).with_columns(rows[SLOT].alias(ORIGIN))
        given = []
        for part in batch.iter_slices(1) if isinstance(self.mapper, MapBatches) and batch.height else [batch]:
            outputs, failures = self.mapper.apply(part)
            if failures:
                raise RowFailed(part.slice(failures[0].row, 1), failures[0].cause)
            given.append(outputs.with_columns(pl.col(ORIGIN).fill_null(part[ORIGIN].min() or 0)))
        columns = self.mapper.schema.names()
        return pl.concat(given).group_by(pl.col(ORIGIN).alias(SLOT)).agg(pl.struct(columns).alias(_GAVE))

    def grows_with(self) -> str:
        return "the rows of its input table"

    def describe(self, show: Show) -> str:
        return f"{self.mapper.describe(show)}, for each {', '.join(self.keys)}"
