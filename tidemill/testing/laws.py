"""Tests that an aggregator's result depends on its rows alone."""

from collections.abc import Iterable, Mapping
from random import Random
from typing import Any

import polars as pl
from polars.testing import assert_frame_equal

from tidemill.batch import CODE_ERRORS, Batch, collect, inserts, negate
from tidemill.errors import PlanError
from tidemill.operators.custom import Aggregator
from tidemill.operators.folds import Values
from tidemill.operators.reduce import Reduce
from tidemill.stream.checks import first_line

_INPUT, _RESULT = "input", "result"


def check_aggregator(
    aggregator: Aggregator, rows: pl.DataFrame | Iterable[Mapping[str, Any]], trials: int = 50, seed: int = 0
) -> None:
    """Raise AssertionError, naming the law and the rows, unless the result is the same, floats to rounding:

    in any order of the rows, however they are cut into batches, and when other rows come and go again.
    """
    frame, random = rows if isinstance(rows, pl.DataFrame) else pl.DataFrame(list(rows)), Random(seed)
    if frame.height < 3 or not isinstance(aggregator, Aggregator):
        raise PlanError("check_aggregator takes a tm.Aggregator, and at least three rows that differ.")
    batch = inserts(frame.select(aggregator.argument.alias(_INPUT)))

    def fitted(retracts: bool) -> Reduce:
        fold = aggregator.fit(Values(pl.col(_INPUT), batch.schema[_INPUT], retracts))
        return Reduce(pl.Schema(), {_RESULT: fold}, "")

    on_stream, on_table = fitted(retracts=False), fitted(retracts=True)
    for _ in range(trials):
        places = random.sample(range(batch.height), random.randint(2, min(batch.height, 20)))
        chosen, others = batch.gather(sorted(places)), batch.gather(random.choices(range(batch.height), k=3))
        expected, cuts = _result(on_stream, [chosen]), sorted(random.sample(range(1, len(places)), len(places) // 2))
        parts = [chosen[start:end] for start, end in zip([0, *cuts], [*cuts, len(places)], strict=True)]
        laws = {
            "in another order": _result(on_stream, [batch.gather(places)]),
            f"in batches of {[part.height for part in parts]}": _result(on_stream, parts),
            f"after {others[_INPUT].to_list()} came and went": _result(on_table, [others, chosen, negate(others)]),
        }
        for how, result in laws.items():
            try:
                assert_frame_equal(result, expected)
            except AssertionError:
                given = f"{chosen[_INPUT].to_list()} gives {expected.to_series().to_list()[0]}"
                raise AssertionError(f"{given}, but {how} it gives {result.to_series().to_list()[0]}.") from None


def _result(reduce: Reduce, batches: list[Batch]) -> pl.DataFrame:
    """As a worker would: each batch is merged by itself, and then with what came before."""
    merged: list[Batch] = []
    try:
        for batch in batches:
            merged = [reduce.merge(pl.concat([*merged, reduce.merge(collect(reduce.lift(batch.lazy())))]))]
        return collect(reduce.finish(merged[0].lazy()))[[_RESULT]]
    except CODE_ERRORS as error:
        raise AssertionError(f"On {pl.concat(batches)[_INPUT].to_list()} it fails: {first_line(error)}.") from None
