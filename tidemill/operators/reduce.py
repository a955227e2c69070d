"""Grouped aggregation: a table of partials, one row per group."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from tidemill.batch import SLOT, WEIGHT, Batch, collect, free_name, negate, no_origin, weight
from tidemill.operators.contract import Context, Served, Show
from tidemill.operators.folds import Fold


class Reduce(Served):
    """With no keys there is one group, whose row stays even when it is empty."""

    def __init__(self, keys: pl.Schema, folds: Mapping[str, Fold], description: str) -> None:
        self.keys = tuple(keys)
        self._description = description
        self._lifts = [canonical(name, dtype) for name, dtype in keys.items()] + [weight]
        self._merges = {WEIGHT: weight.sum()}
        self._totals = [WEIGHT]
        self._results = []
        self._settles = {}
        self.starts_with_output = not keys
        self.combines = not any(fold.grows for fold in folds.values())
        self.heft = 1 if all(each.merge is pl.Expr.sum for fold in folds.values() for each in fold.partials) else 3
        self._growing = [name for name, fold in folds.items() if fold.grows]
        for output, fold in folds.items():
            names = [free_name(f"_{output}.{index}", keys) for index in range(len(fold.partials))]
            for name, partial in zip(names, fold.partials, strict=True):
                self._lifts.append(partial.lift.alias(name))
                self._merges[name] = partial.merge(pl.col(name))
                if partial.settle:
                    self._settles[name] = partial.settle
                if partial.merge is pl.Expr.sum:
                    self._totals.append(name)
            self._results.append(fold.finish(*map(pl.col, names)).alias(output))

    def lift(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select(self._lifts)

    def merge(self, partials: Batch) -> Batch:
        # A partial of weight zero stays: an update moves a sum but not the row count.
        rows = partials.lazy()
        merged = rows.group_by(self.keys).agg(**self._merges) if self.keys else rows.select(**self._merges)
        return self._settled(collect(merged, 0 if self._settles else partials.height))

    def step(self, partials: Batch, context: Context) -> Batch:
        before = context.table.get(partials)
        after = self._add(partials, before) if before.height else partials
        if not self.keys:
            after = after.with_columns(pl.lit(1, pl.Int64).alias(WEIGHT))
        context.table.put(after)
        return self._changes(before, after)

    def finish(self, stored: pl.LazyFrame) -> pl.LazyFrame:
        # Not in parallel, or a reader of one row would queue for the threads that a step keeps busy.
        return stored.select_seq(*self.keys, *self._results, weight.sign(), no_origin)

    def _add(self, partials: Batch, before: Batch) -> Batch:
        """Slots line the two up, so totals are added in place, and other partials are merged without their keys."""
        places = np.full(partials.height, before.height, np.uint32)
        places[before[SLOT].to_numpy()] = np.arange(before.height)
        earlier = before[self._totals].gather(places, null_on_oob=True).fill_null(0)
        after = partials.with_columns(partials[name] + earlier[name] for name in self._totals)
        if not (others := {name: merge for name, merge in self._merges.items() if name not in self._totals}):
            return after
        both = pl.concat([partials.with_row_index(SLOT)[[SLOT, *others]], before[[SLOT, *others]]], rechunk=True)
        merged = collect(both.lazy().group_by(SLOT, maintain_order=True).agg(**others).drop(SLOT))
        return after.with_columns(self._settled(merged).get_columns())

    def _settled(self, merged: Batch) -> Batch:
        return (
            merged.with_columns(each(merged[name]) for name, each in self._settles.items()) if self._settles else merged
        )

    def _changes(self, before: Batch, after: Batch) -> Batch:
        old, new = collect(self.finish(before.lazy())), collect(self.finish(after.lazy()))
        slots = before[SLOT]
        compared = [WEIGHT, *(result.meta.output_name() for result in self._results)]
        same = np.logical_and.reduce([old[name].eq_missing(new[name].gather(slots)).to_numpy() for name in compared])
        changed = new[WEIGHT].to_numpy() > 0
        changed[slots.to_numpy()[same]] = False
        return pl.concat([negate(old.filter(pl.Series(~same))), new.filter(pl.Series(changed))])

    def grows_with(self) -> str:
        causes = [f"each distinct {', '.join(self.keys)}"] * bool(self.keys)
        return ", and ".join([*causes, *(f"the values in {name}" for name in self._growing)])

    def describe(self, show: Show) -> str:
        return self._description


def canonical(column: str | pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """-0.0 groups with 0.0, and the group's key must not depend on which came first."""
    key = pl.col(column) if isinstance(column, str) else column
    return pl.when(key != 0).then(key).otherwise(key.abs()) if dtype.is_float() else key
