"""Users' own aggregators."""

from collections.abc import Callable
from contextlib import suppress

import polars as pl

from tidemill.batch import CODE_ERRORS, weight
from tidemill.errors import PlanError
from tidemill.operators.expressions import require_row_wise
from tidemill.operators.folds import Aggregate, Fold, Partial, Values, expression, unbagged

_PARTIAL = "partial"


class Aggregator(Aggregate):
    """An aggregator of your own, from Polars expressions. `tidemill.testing.check_aggregator` tests its laws.

    `lift` makes a partial of each row; a null one is skipped. `merge` folds a column of partials into one, and must
    ignore their order and grouping. `finish` turns the last partial into the result.

    Over a changing table, each group's partials are all kept and merged anew, unless `scale(partial, weight)` says
    what a partial is when its row counts `weight` times: -1 for a row that goes.
    """

    def __init__(
        self,
        lift: str | pl.Expr,
        merge: Callable[[pl.Expr], pl.Expr],
        finish: Callable[[pl.Expr], pl.Expr] = lambda partial: partial,
        *,
        scale: Callable[[pl.Expr, pl.Expr], pl.Expr] | None = None,
    ) -> None:
        def merge_present(partials: pl.Expr) -> pl.Expr:
            return pl.when(partials.count() > 0).then(merge(partials.drop_nulls()))

        def fit(values: Values) -> Fold:
            dtype = _merged_type(merge, values.dtype)
            require_row_wise(finish(pl.col(_PARTIAL)), pl.Schema({_PARTIAL: dtype}))
            lifted = values.column.cast(dtype)
            if values.retracts and scale is None:
                folded = pl.element().cast(dtype)

                def anew(bag: pl.Expr) -> pl.Expr:
                    merged = unbagged(bag).list.eval(merge_present(folded)).list.first()
                    return pl.when(bag.list.len() > 0).then(finish(merged))

                return Fold((values.bag(),), anew, grows=True)
            if values.retracts and scale:
                scaled = scale(lifted, weight).cast(dtype)
                lifted = pl.when(values.column.is_not_null()).then(scaled)
            partials = Partial(lifted, merge_present), values.count()
            return Fold(partials, lambda merged, n: pl.when(n != 0).then(finish(merged)))

        _require_expression("merge", "lambda p: p.sum()", merge, pl.col(_PARTIAL))
        _require_expression("finish", "lambda p: p.sqrt()", finish, pl.col(_PARTIAL))
        if scale is not None:
            _require_expression("scale", "lambda p, weight: p * weight", scale, pl.col(_PARTIAL), weight)
        options = f"merge={merge(pl.col(_PARTIAL))}, scaled={scale is not None}"
        super().__init__("Aggregator", expression("Aggregator", lift), fit, options=options)


def _require_expression(name: str, example: str, function: Callable[..., object], *arguments: pl.Expr) -> None:
    with suppress(*CODE_ERRORS):
        if isinstance(function(*arguments), pl.Expr):
            return
    raise PlanError(f"An Aggregator's {name} makes a Polars expression of expressions, as {example} does.")


def _merged_type(merge: Callable[[pl.Expr], pl.Expr], lifted: pl.DataType) -> pl.DataType:
    merged = merge(pl.col(_PARTIAL))
    if not merged.meta.is_scalar(schema=pl.Schema({_PARTIAL: lifted})):
        raise PlanError("its merge must give one value, as sum() does. To give a list, end it with implode()")
    once = pl.DataFrame(schema={_PARTIAL: lifted}).select(merged.alias(_PARTIAL))
    if once.dtypes[0].is_nested() != lifted.is_nested() or once.select(merged).dtypes != once.dtypes:
        raise PlanError(
            f"its merge must give a partial like those that it takes, and makes {once.dtypes[0]} of {lifted}"
        )
    return once.dtypes[0]
