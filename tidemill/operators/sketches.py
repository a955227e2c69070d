"""Approximate aggregators, from Apache DataSketches. A small group keeps its values, since a sketch would be larger."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import polars as pl

from tidemill.batch import items_of, lists_of
from tidemill.encoding import encode_keys
from tidemill.errors import PlanError
from tidemill.operators.aggregators import Column, checked_share, numbers
from tidemill.operators.folds import VALUE, Aggregate, Fold, Partial, Values, concatenated, expression

_SKETCH = "sketch"
_FEW = 256
_HLL_BITS = 14  # An error of 0.8%, in 8 kB.
_KLL_SIZE = 400  # An error of 0.7% in rank, in 10 kB.

Build = Callable[[pl.Series, list[bytes]], Any]  # One sketch of a group's values and sketches.


def approx_n_unique(value: Column) -> Aggregate:
    """The number of distinct values: exact up to 256, and then mostly within 2%."""

    def fit(values: Values) -> Fold:
        library = _library(values, "tm.n_unique")

        def build(texts: pl.Series, sketches: list[bytes]) -> Any:
            fresh, union = library.hll_sketch(_HLL_BITS), library.hll_union(_HLL_BITS)
            for text in texts.to_list():
                fresh.update(text)
            # Merging one twice makes the estimate independent of the order in which values came.
            for sketch in (fresh, fresh, *[*map(library.hll_sketch.deserialize, sketches)] * 2):
                union.update(sketch)
            return union.get_result(library.tgt_hll_type.HLL_4)

        def estimate(groups: pl.Series) -> pl.Series:
            counts = groups.list.len().fill_null(0).cast(pl.Int64)
            sketches = groups.list.first().struct[_SKETCH]
            read = map(library.hll_sketch.deserialize, sketches.drop_nulls())
            return counts.scatter(sketches.is_not_null().arg_true(), [round(each.get_estimate()) for each in read])

        texts = values.column.map_batches(_as_text, pl.String, is_elementwise=True)
        settle = partial(_settled, lambda *parts: build(*parts).serialize_compact(), distinct=True)
        partials = (Partial(_lift(values, texts), concatenated, settle),)
        return Fold(partials, lambda groups: groups.map_batches(estimate, pl.Int64, is_elementwise=True))

    return Aggregate("approx_n_unique", expression("approx_n_unique", value), fit)


def approx_quantile(value: Column, quantile: float) -> Aggregate:
    """A value whose rank is mostly within 0.7% of the quantile; exact up to 256 values. NaN is skipped."""
    share = checked_share("approx_quantile", quantile)

    def fit(values: Values) -> Fold:
        library = _library(values, "tm.quantile")

        def build(floats: pl.Series, sketches: list[bytes]) -> Any:
            merged = library.kll_doubles_sketch(_KLL_SIZE)
            merged.update(floats.to_numpy(writable=True))
            for sketch in sketches:
                merged.merge(library.kll_doubles_sketch.deserialize(sketch))
            return merged

        def estimate(groups: pl.Series) -> pl.Series:
            few = groups.list.eval(pl.element().struct[VALUE]).list.sort()
            places = (few.list.len() * share - 1e-9).ceil().cast(pl.Int64).clip(1) - 1
            sketches = groups.list.first().struct[_SKETCH]
            read = map(library.kll_doubles_sketch.deserialize, sketches.drop_nulls())
            estimates = [each.get_quantile(share, inclusive=True) for each in read]
            return few.list.get(places, null_on_oob=True).scatter(sketches.is_not_null().arg_true(), estimates)

        settle = partial(_settled, lambda *parts: build(*parts).serialize(), distinct=False)
        partials = (Partial(_lift(values, numbers(values).fill_nan(None)), concatenated, settle),)
        return Fold(partials, lambda groups: groups.map_batches(estimate, pl.Float64, is_elementwise=True))

    return Aggregate("approx_quantile", expression("approx_quantile", value), fit, options=f"{share}")


def _library(values: Values, exact: str) -> Any:
    if values.retracts:
        raise PlanError(f"a sketch cannot take a value back, and its input is a changing table. Use {exact}")
    try:
        return import_module("datasketches")
    except ImportError:
        raise PlanError(f"it needs DataSketches. Run `pip install 'tidemill[sketches]'`, or use {exact}") from None


def _as_text(column: pl.Series) -> pl.Series:
    return encode_keys(column.to_frame(VALUE), [VALUE]).bin.encode("hex")


def _lift(values: Values, value: pl.Expr) -> pl.Expr:
    entry = pl.struct(value.alias(VALUE), pl.lit(None, pl.Binary).alias(_SKETCH))
    return pl.when(values.column.is_not_null(), value.is_not_null()).then(pl.list(entry))


def _settled(build: Build, groups: pl.Series, distinct: bool) -> pl.Series:
    """Leaves each group with a few values, or with one sketch."""
    entries, owners = items_of(groups)
    rows = entries.struct.unnest().hstack([owners])
    rows = rows.unique(maintain_order=True) if distinct else rows
    counts = np.bincount(rows[owners.name].to_numpy(), minlength=len(groups))
    large = counts > _FEW
    large[rows.filter(pl.col(_SKETCH).is_not_null())[owners.name].to_numpy()] = True
    large &= counts > 1
    built, ends = [], np.cumsum(counts)
    for owner in np.flatnonzero(large).tolist():
        own = rows[ends[owner] - counts[owner] : ends[owner]]
        built.append((None, build(own[VALUE].drop_nulls(), own[_SKETCH].drop_nulls().to_list()), owner))
    rows = pl.concat(
        [rows.filter(pl.Series(~np.repeat(large, counts))), pl.DataFrame(built, rows.schema, orient="row")]
    )
    return lists_of(rows[[VALUE, _SKETCH]].to_struct(groups.name), rows[owners.name], len(groups))
