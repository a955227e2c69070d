"""`join`. Columns are named and dropped as Polars does."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from tidemill.errors import PlanError
from tidemill.operators.constant import Constant, JoinFrame
from tidemill.operators.contract import Fusable
from tidemill.operators.expressions import Union
from tidemill.operators.join import SIDE, How, Join
from tidemill.operators.reduce import canonical
from tidemill.stream.lowering.rows import filtered, project, then, union
from tidemill.stream.node import Node

_UNMATCHED, _UNIT = "_unmatched", "_unit"


def join(
    left: Node, right: Node | pl.DataFrame, on: Sequence[Sequence[pl.Expr]], how: How, suffix: str, coalesce: bool
) -> Node:
    """Inside, each side's columns have names of their own, so that none collide."""
    frame = right if isinstance(right, pl.DataFrame) else None
    other = right if isinstance(right, Node) else Node(Constant(right), (left,), right.schema)
    sides = (left, other)
    keys = shared_keys(sides, on)
    outputs, places = _outputs(sides, on, how, suffix, coalesce)
    read = {name for expr in outputs.values() for name in expr.meta.root_names()}
    columns = [
        {name: f"{side}.{name}" for name in node.schema if f"{side}.{name}" in read} for side, node in enumerate(sides)
    ]
    picks = [[*keys[side], *(pl.col(old).alias(new) for old, new in columns[side].items())] for side in (0, 1)]
    names = tuple(key.meta.output_name() for key in keys[0])

    key: Any = [[places.get((side, name)) for name in node.key or ()] for side, node in enumerate(sides)]
    if frame is not None and how not in ("right", "full"):
        frame = frame.select(picks[1])
        joined = then(project(left, picks[0]), JoinFrame(frame, names, how), None)
        only_left, has_key = how in ("semi", "anti") or frame[list(names)].is_unique().all(), False
    else:
        joined = _join([project(node, each) for node, each in zip(sides, picks, strict=True)], names, how)
        only_left = how in ("semi", "anti")
        # In a full join, a row of each side with a null key would have the same key.
        # A table's key of several columns may hold a null too, which tells no side apart once the keys are merged.
        stay_apart = any(map(_has_filled_key, sides)) and not (coalesce and len(names) > 1)
        has_key = other.key is not None and (how != "full" or stay_apart)
    key = None if left.key is None or not (only_left or has_key) else key[0] + key[1] * (not only_left)
    result = project(joined, [expr.alias(name) for name, expr in outputs.items()])
    if key is None or None in key:
        return result
    return replace(result, key=tuple(dict.fromkeys(key)))


def shared_keys(sides: Sequence[Node], on: Sequence[Sequence[pl.Expr]]) -> list[list[pl.Expr]]:
    """Each side's keys, under the same names and in one type, so that equal keys have equal bytes."""
    keys: list[list[pl.Expr]] = [[], []]
    for index, exprs in enumerate(zip(*on, strict=True)):
        types = [
            pl.DataFrame(schema=node.schema).select(expr).dtypes[0] for node, expr in zip(sides, exprs, strict=True)
        ]
        dtype = _common_type(*types)
        if dtype is None:
            left, right = (f"{expr.meta.output_name()!r} is {each}" for expr, each in zip(exprs, types, strict=True))
            raise PlanError(f"The keys differ in type: {left} on the left, and {right} on the right. Cast one first.")
        for side, expr in enumerate(exprs):
            keys[side].append(canonical(expr.cast(dtype), dtype).alias(f"_key{index}"))
    return keys


def _common_type(left: Any, right: Any) -> Any:
    if left == right:
        return left
    if left.is_integer() and right.is_integer():
        return pl.Int128() if {left, right} & {pl.UInt64(), pl.Int128(), pl.UInt128()} else pl.Int64()
    if left.is_float() and right.is_float():
        return pl.Float64()
    if left.is_decimal() and right.is_decimal():
        return pl.Decimal(38, max(left.scale, right.scale))
    return pl.String() if all(each in (pl.String, pl.Categorical, pl.Enum) for each in (left, right)) else None


def _outputs(
    sides: Sequence[Node], on: Sequence[Sequence[pl.Expr]], how: How, suffix: str, coalesce: bool
) -> tuple[dict[str, pl.Expr], dict[tuple[int, str], str]]:
    """Each output column, and which of them stands for each input column."""
    pairs = [
        [expr.meta.output_name() for expr in exprs]
        for exprs in zip(*on, strict=True)
        if coalesce and all(expr.meta.is_column() for expr in exprs)
    ]
    merged = 0 if how == "right" else 1  # The side whose keys are dropped.
    outputs, places = {}, {}
    for side, node in enumerate(sides[: 1 if how in ("semi", "anti") else 2]):
        for name in node.schema:
            if side == merged and any(pair[side] == name for pair in pairs):
                continue
            places[side, name] = shown = name + suffix * (name in outputs)
            if shown in outputs:
                raise PlanError(f"join: two columns would be named {shown!r}. Give another suffix=, or rename one.")
            outputs[shown] = pl.col(f"{side}.{name}")
    for pair in pairs if how not in ("semi", "anti") else ():
        places[merged, pair[merged]] = shown = places[1 - merged, pair[1 - merged]]
        if how == "full":
            outputs[shown] = pl.coalesce(outputs[shown], f"1.{pair[1]}")
    return outputs, places


def _join(sides: Sequence[Node], keys: tuple[str, ...], how: How) -> Node:
    """Null joins nothing. Where a row with a null key must still show, it is filed apart from the other side's."""
    has_key = pl.all_horizontal(pl.col(name).is_not_null() for name in keys)
    shows = (how in ("left", "full", "anti"), how in ("right", "full"))
    tagged, columns = [], []
    for side, node in enumerate(sides):
        own = [pl.lit(side, pl.UInt8).alias(SIDE)]
        if len(node.schema) == len(keys) and how not in ("semi", "anti"):
            own.append(pl.lit(True).alias(f"{side}{_UNIT}"))
        if any(shows):
            own.append(((~has_key).cast(pl.UInt8) * (side + 1)).alias(_UNMATCHED))
        tagged.append(project(node if shows[side] else filtered(node, has_key), own, keep_others=True))
        columns.append(tuple(name for name in tagged[-1].schema if name not in (*keys, SIDE, _UNMATCHED)))
    both = union(tagged)
    operator = Join(
        (*keys, *[_UNMATCHED] * any(shows)), (columns[0], columns[1]), (sides[0].retracts, sides[1].retracts), how
    )
    schema = pl.Schema({name: both.schema[name] for name in (*columns[0], *columns[1])})
    return Node(operator, (both,), schema, retracts=both.retracts or any(shows))


def _has_filled_key(node: Node) -> bool:
    """Whether its rows are those of a table source, whose keys are never null."""
    while node.with_arrival is None and isinstance(node.operator, Fusable) and not isinstance(node.operator, Union):
        node = node.inputs[0]
    return node.with_arrival is not None
