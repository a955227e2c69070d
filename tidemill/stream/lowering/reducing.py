"""`reduce` and `unique`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from tidemill.batch import ARRIVAL, collect, free_name
from tidemill.errors import PlanError
from tidemill.operators import aggregators
from tidemill.operators.folds import BY, VALUE, Aggregate, Fold, Values
from tidemill.operators.reduce import Reduce
from tidemill.stream.checks import first_line
from tidemill.stream.lowering.ranking import top
from tidemill.stream.lowering.rows import arrivals_differ, filtered, project, union, with_arrival
from tidemill.stream.node import Node


def reduce(node: Node, by: Sequence[pl.Expr], aggregates: Mapping[str, Aggregate]) -> Node:
    """An aggregator that needs only some of a group's values gets them as rows of their own, beside the others."""
    keys = pl.DataFrame(schema=node.schema).select(by).schema
    node, arguments = _arguments(node, aggregates)
    columns = {name: free_name(f"_{name}.input", keys) for name in aggregates}
    inputs = project(node, [*by, *(arguments[name][0].alias(column) for name, column in columns.items())])
    folds = {}
    for name, column in columns.items():
        values = Values(pl.col(column), inputs.schema[column], node.retracts, *arguments[name][1:])
        try:
            folds[name] = aggregates[name].fit(values)
        except PlanError as error:
            raise PlanError(f"reduce: {name}=tm.{aggregates[name].name}(...): {first_line(error)}.") from None

    picked = {columns[name]: fold for name, fold in folds.items() if fold.needs != "all"}
    if picked:
        present = [column for column in inputs.schema if column not in picked]
        rest = project(inputs, present or [pl.lit(None, inputs.schema[column]).alias(column) for column in picked])
        inputs = union([rest, *(_pick(inputs, keys, column, fold) for column, fold in picked.items())])
    outputs = ", ".join(
        f"{name}={each.name}{each.options and f'({each.options})'}" for name, each in aggregates.items()
    )
    return _reduce(inputs, keys, folds, f"reduce {outputs} by {', '.join(keys)}".removesuffix(" by "))


def unique(node: Node, subset: Sequence[str], keep: str) -> Node:
    """Where nothing orders the rows, the first is the least."""
    others, row = [name for name in node.schema if name not in subset], free_name("_row", node.schema)
    kept = {}
    if others:
        chosen = (aggregators.last if keep == "last" else aggregators.first)(pl.struct(others))
        kept[row] = replace(chosen, by="arrival or value")
    if keep == "none":
        kept[count := free_name("_count", node.schema)] = aggregators.count()
    groups = reduce(node, list(map(pl.col, subset)), kept)
    groups = filtered(groups, pl.col(count) == 1) if keep == "none" else groups
    return project(groups, [name if name in subset else pl.col(row).struct[name].alias(name) for name in node.schema])


def _arguments(node: Node, aggregates: Mapping[str, Aggregate]) -> tuple[Node, dict[str, tuple[pl.Expr, bool, bool]]]:
    """The rows to read. For each aggregator: its column, whether that is ordered, and whether the order has ties."""
    arrival, has_ties = None, True
    if any(isinstance(each.by, str) for each in aggregates.values()):
        if arrived := with_arrival(node):
            node, arrival, has_ties = arrived, pl.col(ARRIVAL), not arrivals_differ(arrived)
        elif node.key is not None:
            arrival = pl.struct(node.key) if node.key else pl.lit(0)
    arguments = {}
    for name, each in aggregates.items():
        by = arrival if isinstance(each.by, str) else each.by
        if by is None and each.by == "arrival":
            raise PlanError(
                f"reduce: {name}=tm.{each.name}(...): these rows have no order, since they come from a join, process "
                "or map_batches, or have lost their key. Use tm.min_by or tm.max_by with a column that orders them."
            )
        argument = each.argument
        if by is not None:
            argument = pl.when(argument.is_not_null(), by.is_not_null()).then(
                pl.struct(by.alias(BY), argument.alias(VALUE))
            )
        arguments[name] = argument, by is not None, has_ties or by is not arrival
    return node, arguments


def _pick(inputs: Node, keys: pl.Schema, column: str, fold: Fold) -> Node:
    values = filtered(project(inputs, [*keys, column]), pl.col(column).is_not_null())
    if fold.needs == "distinct":  # Of a stream, a value that is there stays.
        return replace(_reduce(values, values.schema, {}, f"distinct {column}"), key=None, retracts=inputs.retracts)
    return top(values, 1, {column: fold.needs == "greatest"}, tuple(keys))


def _reduce(inputs: Node, keys: pl.Schema, folds: Mapping[str, Fold], description: str) -> Node:
    operator = Reduce(keys, folds, description)
    rows = collect(operator.finish(operator.merge(collect(operator.lift(inputs.empty().lazy()))).lazy()))
    return Node(operator, (inputs,), rows.select(*keys, *folds).schema, tuple(keys), retracts=True)
