"""The steps that hand whole groups to a function: `cogroup`, `collate`, `map_reduce` and `process`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import polars as pl

from tidemill.batch import CODE_ERRORS, PLACE, SLOT, WEIGHT, Batch, free_name
from tidemill.errors import PlanError
from tidemill.objects import OBJECTS, in_python_order
from tidemill.operators.calling import as_rows, by_slot, for_each_key, is_async, key_values, rows_with_slots
from tidemill.operators.contract import RowFailed
from tidemill.operators.groups import copies
from tidemill.operators.join import SIDE
from tidemill.operators.pairs import KEY, VALUE, CombineValues, MapPairs, PairColumn, Reducer, ReduceValues
from tidemill.operators.process import Process
from tidemill.operators.python import MapBatches, as_frame, spell_columns
from tidemill.operators.reduce import canonical
from tidemill.operators.regroup import Regroup
from tidemill.rows import RowType, to_dicts
from tidemill.stream.checks import first_line, storable
from tidemill.stream.lowering.joining import shared_keys
from tidemill.stream.lowering.rows import mapped, project, union
from tidemill.stream.node import Node

_GUESSES = [pl.String, pl.Int64, pl.List(pl.String), pl.List(pl.Int64), pl.Datetime("us")]


def cogroup(sides: Sequence[Node], on: Sequence[pl.Expr], function: Callable[..., Any], output: RowType) -> Node:
    """Null is a key like any other, as in `group_by`."""
    keys, names = (
        shared_keys(sides, [on, on]),
        [{f"{n}.{name}": name for name in each.schema} for n, each in enumerate(sides)],
    )
    tagged = [
        project(
            node,
            [
                *keys[side],
                pl.lit(side, pl.UInt8).alias(SIDE),
                *(pl.col(old).alias(new) for new, old in names[side].items()),
            ],
        )
        for side, node in enumerate(sides)
    ]

    def call(groups: pl.DataFrame, rows: Batch) -> pl.DataFrame:
        lists = []
        for side, columns in enumerate(names):
            own = copies(rows.filter(pl.col(SIDE) == side)[[SLOT, *columns, WEIGHT]])
            lists.append(by_slot(to_dicts(own[list(columns)].rename(columns)), own[SLOT], groups.height))
        groups.columns = [expr.meta.output_name() for expr in on]
        filled = [slot for slot, both in enumerate(zip(*lists, strict=True)) if any(both)]
        groups = groups.gather(filled)
        calls = [(key, lists[0][slot], lists[1][slot]) for key, slot in zip(key_values(groups), filled, strict=True)]
        given = rows_with_slots(for_each_key(function, calls, groups, as_rows), output, groups)
        return given.with_columns(pl.Series(SLOT, filled, pl.UInt32).gather(given[SLOT]))

    by = tuple(key.meta.output_name() for key in keys[0])
    order = (SIDE, *(f"{side}.{name}" for side, node in enumerate(sides) for name in _key_first(node)))
    operator = Regroup(by, order, call, output.schema, f"cogroup to {spell_columns(output.schema)}")
    return Node(operator, (union(tagged),), output.schema, retracts=True)


def collate(node: Node, function: Callable[[pl.DataFrame], Any], schema: pl.Schema | None) -> Node:
    """The query on it serves the rows in the order in which the function gave them."""
    mapper = MapBatches(function, schema or _probed_schema(node, function))

    def call(groups: pl.DataFrame, rows: Batch) -> pl.DataFrame:
        table = in_python_order(copies(rows[[*node.schema, WEIGHT]]), node.key or ())
        try:
            given = mapper.call(table)
        except CODE_ERRORS as error:
            if table.height:
                raise RowFailed(pl.DataFrame(), error) from None
            given = pl.DataFrame(schema=mapper.schema)  # Few functions are written for a table without rows.
        return given.with_row_index(PLACE).with_columns(pl.lit(0, pl.UInt32).alias(SLOT))

    placed = pl.Schema({PLACE: pl.UInt32(), **mapper.schema})
    operator = Regroup((), _key_first(node), call, placed, f"collate to {spell_columns(mapper.schema)}", True)
    shown = Node(operator, (node,), placed, retracts=True)
    return replace(project(shown, mapper.schema), shown=shown)


def map_reduce(
    node: Node,
    mapper: Callable[..., Any],
    reducer: Reducer,
    combiner: Reducer | None,
    key: PairColumn,
    value: PairColumn,
) -> Node:
    """A combiner cannot take a value back, so on a changing table it is left out."""
    pairs = mapped(node, MapPairs(mapper, key, None if node.retracts else combiner))
    if key.dtype.is_float():
        pairs = project(pairs, [canonical(KEY, key.dtype)], keep_others=True)
    return reduced(pairs, reducer, combiner, value)


def reduced(pairs: Node, reducer: Reducer, combiner: Reducer | None, value: PairColumn) -> Node:
    schema, reduce = pl.Schema({KEY: pairs.schema[KEY], VALUE: value.dtype}), ReduceValues(reducer, value)
    if combiner and not pairs.retracts:
        return Node(CombineValues(combiner, reduce, schema), (pairs,), schema, (KEY,), True)
    operator = Regroup((KEY,), (VALUE,), reduce, schema, f"reduce to {spell_columns(schema)}")
    return Node(operator, (pairs,), schema, (KEY,), True)


def process(node: Node, by: Sequence[pl.Expr], function: Callable[..., Any], output: RowType, ttl: int | None) -> Node:
    if node.retracts:
        raise PlanError(
            "process cannot take back what it did for a row, and this is a changing table. "
            "Use it on the stream, or use cogroup or map_reduce, which are called again when a group changes."
        )
    given = pl.DataFrame(schema=node.schema).select(by).schema
    names = tuple(free_name(f"key {name}", node.schema) for name in given)
    keys = [canonical(expr, dtype).alias(name) for expr, dtype, name in zip(by, given.dtypes(), names, strict=True)]
    operator = Process(names, tuple(given), tuple(node.schema), function, output, ttl)
    return Node(operator, (project(node, keys, keep_others=True),), output.schema)


def _key_first(node: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*(node.key or ()), *node.schema]))


def _probed_schema(node: Node, function: Callable[[pl.DataFrame], Any]) -> pl.Schema:
    """Try the function on a made-up row. If any type of its input is open, so are all of its output."""
    if is_async(function):
        raise PlanError("collate cannot tell an async function's columns. Give it a schema.")
    open_columns, causes = [name for name, dtype in node.schema.items() if dtype == OBJECTS], []
    for guesses in product(_GUESSES if len(open_columns) <= 2 else _GUESSES[:2], repeat=min(len(open_columns), 4)):
        schema: dict[str, Any] = {**node.schema, **dict(zip(open_columns[::-1], guesses[::-1], strict=False))}
        row = pl.DataFrame(
            pl.Series(name, [1]).cast(dtype, strict=False) if _is_plain(dtype) else pl.Series(name, [None], dtype)
            for name, dtype in schema.items()
        )
        for table in (row, row.clear()):
            try:
                found = as_frame(function(table)).schema
            except CODE_ERRORS as error:
                causes.append(f"{type(error).__name__}: {first_line(error)}")
            else:
                return storable(pl.Schema(dict.fromkeys(found, OBJECTS)) if open_columns else found)
    raise PlanError(
        f"collate tried the function on a made-up row to learn its columns, and got {causes[0]}. Give it a schema."
    )


def _is_plain(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype.is_temporal() or dtype in (pl.String, pl.Boolean)
