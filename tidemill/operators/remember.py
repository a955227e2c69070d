"""Runs a Python step on a changing table. The function may not give the same twice, so its output is kept."""

from dataclasses import dataclass

import polars as pl

from tidemill.batch import ORIGIN, SLOT, WEIGHT, Batch, collect, inserts, no_origin, weight
from tidemill.operators.contract import Context, Keyed, Show
from tidemill.operators.python import MapBatches, MapRows

_GAVE = "_gave"


class RowFailed(Exception):
    def __init__(self, row: pl.DataFrame, cause: str | BaseException) -> None:
        self.row, self.cause = row, cause


@dataclass(frozen=True, eq=False)
class Remember(Keyed):
    """Keyed by the whole input row. A delete retracts what its insert gave."""

    keys: tuple[str, ...]
    mapper: MapRows | MapBatches

    def lift(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select(*self.keys, self._nothing_given(), WEIGHT)

    def merge(self, partials: pl.LazyFrame) -> pl.LazyFrame:
        return self.lift(partials.group_by(self.keys).agg(weight.sum()).filter(weight != 0))

    def step(self, partials: Batch, context: Context) -> Batch:
        table = context.table
        before = table.get(partials).select(SLOT, _GAVE, _had=WEIGHT)
        rows = partials.drop(_GAVE).with_row_index(SLOT)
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
        columns = self.mapper.output.schema.names()
        return pl.concat(given).group_by(pl.col(ORIGIN).alias(SLOT)).agg(pl.struct(columns).alias(_GAVE))

    def _nothing_given(self) -> pl.Expr:
        return pl.lit(None, pl.List(pl.Struct(self.mapper.output.schema))).alias(_GAVE)

    def grows_with(self) -> str:
        return "the rows of its input table"

    def describe(self, show: Show) -> str:
        return f"{self.mapper.describe(show)}, for each {', '.join(self.keys)}"
