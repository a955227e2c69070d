"""Behaviour of Polars that the engine relies on, and that Polars calls unstable or does not promise."""

import math

import polars as pl
import pytest
from polars import col

from tidemill.errors import PlanError
from tidemill.operators.expressions import require_row_wise

ROWS = pl.DataFrame({"n": [3, None, 1, 3], "s": ["2024-01-02", "b", None, "a"], "l": [[1, 2], [], None, [3]]})


@pytest.mark.parametrize(
    "expr",
    [
        pl.lit(1),
        pl.lit([1, 2]),
        pl.all(),
        col("n") * 2,
        col("n").fill_null(0),
        col("n").clip(1, 2),
        col("n").is_in({1, 2}),
        col("n").is_in(col("l")),
        col("n").replace_strict({1: "one"}, default=None),
        col("n").map_elements(math.factorial, pl.Int64),
        col("n").map_batches(lambda n: n, pl.Int64, is_elementwise=True),
        pl.when(col("n") > 1).then("s"),
        pl.sum_horizontal("n", 1),
        pl.struct("n", "s"),
        col("s").str.extract_all(r"\w"),
        col("s").str.to_date("%F", strict=False),
        col("l").list.sum(),
        col("l").list.eval(pl.element() - pl.element().mean()),
    ],
    ids=str,
)
def test_what_is_taken_as_row_wise_does_not_depend_on_the_batch(expr):
    require_row_wise(expr, ROWS.schema)
    assert pl.concat(row.with_columns(expr) for row in ROWS.iter_slices(1)).equals(ROWS.with_columns(expr))


@pytest.mark.parametrize(
    "expr",
    [
        pl.len(),
        pl.int_range(pl.len()),
        pl.lit(pl.Series([1, 2])),
        col("n").mean(),
        col("n").first(),
        col("n") - col("n").min(),
        col("n").sum().over("s"),
        col("n").shift(),
        col("n").diff(),
        col("n").cum_sum(),
        col("n").rank(),
        col("n").sort(),
        col("n").reverse(),
        col("n").unique(),
        col("n").is_duplicated(),
        col("n").rolling_sum(2),
        col("n").fill_null(strategy="forward"),
        col("n").is_in(col("n").implode()),
        col("n").drop_nulls(),
        col("n").filter(col("n") > 1),
        col("n").map_batches(lambda n: n, pl.Int64),
        col("s").str.to_date(),
        col("s").str.join(),
        col("l").explode(),
    ],
    ids=str,
)
def test_what_looks_at_other_rows_is_refused(expr):
    with pytest.raises(PlanError, match="looks at other rows"):
        require_row_wise(expr, ROWS.schema)


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_grouping_and_comparing_agree_on_which_keys_are_equal(engine):
    left, right = pl.Series("x", [0.0, math.nan, None]), pl.Series("x", [-0.0, -math.nan, None])
    assert left.eq_missing(right).all()
    groups = pl.concat([left, right]).to_frame().lazy().group_by("x").len().collect(engine=engine)
    assert groups["len"].to_list() == [2, 2, 2]
