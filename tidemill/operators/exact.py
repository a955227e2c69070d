"""Sums of floats that leave no residue when a value is retracted.

A float is an integer times a power of two. Those of like size are summed as integers, each size apart, in a bag.
NaN and the infinities are counted there under sizes of their own.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from tidemill.operators.folds import AMOUNT, ITEM, Partial, Values

_BITS = 32  # Of exponent in each size. With 54 for the integer, that leaves 41 of an Int128 for the count.
_NAN, _INFINITY, _MINUS_INFINITY = 1000, 1001, 1002
_TERM = pl.Struct({"size": pl.Int16, "integer": pl.Int64, "factor": pl.Int64})


def exact_sum(values: Values) -> Partial:
    return values.bag(_entry(values, 0))


def exact_squares(values: Values) -> Partial:
    """An integer is cut in two, so that each of the three terms of its square fits 64 bits."""
    return values.bag(*(_entry(values, term) for term in (1, 2, 3)))


def rounded(bag: pl.Expr) -> pl.Expr:
    size, amount = pl.element().struct[ITEM], pl.element().struct[AMOUNT].cast(pl.Float64)
    half = pl.lit(2.0).pow(size.cast(pl.Float64) * (_BITS // 2))  # The whole power may be beyond a float's range.
    special = size.replace_strict({_NAN: math.nan, _INFINITY: math.inf, _MINUS_INFINITY: -math.inf}, default=None)
    return bag.list.eval(special.fill_null(amount * half * half)).list.sum()


def variance(sums: pl.Expr, squares: pl.Expr, n: pl.Expr) -> pl.Expr:
    def of_group(group: dict[str, Any]) -> float | None:
        if group["n"] < 2:
            return None
        if any(entry[ITEM] >= _NAN for entry in group["sums"]):
            return math.nan
        exact = (_total(group["squares"]) - _total(group["sums"]) ** 2 / group["n"]) / (group["n"] - 1)
        return float(exact) if exact.numerator.bit_length() - exact.denominator.bit_length() < 1023 else math.inf

    def of_groups(groups: pl.Series) -> pl.Series:
        return pl.Series(list(map(of_group, groups.to_list())), dtype=pl.Float64)

    return pl.struct(sums=sums, squares=squares, n=n).map_batches(of_groups, pl.Float64, is_elementwise=True)


def _total(bag: list[dict[str, int]]) -> Fraction:
    least = min((entry[ITEM] for entry in bag), default=0)
    return sum(entry[AMOUNT] << _BITS * (entry[ITEM] - least) for entry in bag) * Fraction(2) ** (_BITS * least)


def _entry(values: Values, term: int) -> tuple[pl.Expr, pl.Expr]:
    split = values.column.cast(pl.Float64).map_batches(lambda floats: _split(floats, term), _TERM, is_elementwise=True)
    return split.struct["size"], split.struct["integer"].cast(pl.Int128) * split.struct["factor"]


def _split(column: pl.Series, term: int) -> pl.Series:
    floats = column.fill_null(0.0).to_numpy()
    finite = np.isfinite(floats)
    fractions, exponents = np.frexp(np.where(finite, floats, 0.0))
    integers, exponents = (fractions * 2.0**53).astype(np.int64), exponents.astype(np.int64) - 53
    if term:
        high, low = np.divmod(np.abs(integers), 1 << 27)
        integers = [high * high, 2 * high * low, low * low][term - 1]
        exponents = 2 * exponents + 27 * (3 - term)
    sizes, shifts = np.divmod(exponents, _BITS)
    special = np.where(np.isnan(floats), _NAN, np.where(floats > 0, _INFINITY, _MINUS_INFINITY))
    columns = np.where(finite, sizes, special), np.where(finite, integers, 1), 1 << shifts
    return pl.DataFrame(dict(zip(_TERM.to_schema(), columns, strict=True)), _TERM.to_schema()).to_struct()
