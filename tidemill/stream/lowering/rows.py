"""Row-wise nodes, and what of a key, an order and the arrival of rows survives them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

import polars as pl

from tidemill.batch import ARRIVAL
from tidemill.operators.contract import Arrive, Fusable, Operator
from tidemill.operators.expressions import Filter, Project, Rename, Require, Union
from tidemill.operators.python import Mapper, MapRows
from tidemill.operators.remember import Remember
from tidemill.stream.checks import schema_after
from tidemill.stream.node import Node, Source, upstream


def then(node: Node, operator: Fusable, survivors: Mapping[str, str] | None) -> Node:
    """`survivors` has the new name of each column that passes unchanged. It is None where rows multiply."""
    key, kept = None, survivors or {}
    if survivors is not None and node.key is not None and set(node.key) <= set(survivors):
        key = tuple(survivors[name] for name in node.key)
    order = {kept[name]: down for name, down in takewhile(lambda each: each[0] in kept, node.order.items())}
    return Node(operator, (node,), schema_after(operator, node), key, node.retracts, order)


def unchanged(node: Node, but: Iterable[str] = ()) -> dict[str, str]:
    return {name: name for name in node.schema if name not in but}


def project(node: Node, exprs: Iterable[pl.Expr | str], keep_others: bool = False) -> Node:
    given = [pl.col(each) if isinstance(each, str) else each for each in exprs]
    named = pl.DataFrame(schema=node.schema).select(given).columns
    computed = tuple(expr for expr in given if not expr.meta.is_column())
    made = frozenset(pl.DataFrame(schema=node.schema).select(computed).columns)
    columns = tuple(dict.fromkeys([*node.schema, *named] if keep_others else named))
    aliases = [expr.meta for expr in computed if expr.meta.undo_aliases().meta.is_column()]
    moved = {alias.root_names()[0]: alias.output_name() for alias in aliases}
    return then(node, Project(computed, made, columns), moved | {name: name for name in columns if name not in made})


def filtered(node: Node, condition: pl.Expr) -> Node:
    return then(node, Filter(condition), unchanged(node))


def renamed(node: Node, names: Mapping[str, str]) -> Node:
    changed = {old: new for old, new in names.items() if old != new}
    return then(node, Rename(changed), unchanged(node) | changed) if changed else node


def union(nodes: Sequence[Node]) -> Node:
    """A column that one of them lacks is null in its rows."""
    schema = pl.Schema({name: dtype for node in nodes for name, dtype in node.schema.items()})
    filled = []
    for node in nodes:
        nulls = [pl.lit(None, dtype).alias(name) for name, dtype in schema.items() if name not in node.schema]
        filled.append(project(node, nulls, keep_others=True) if nulls else node)
    return Node(Union(tuple(schema)), tuple(filled), schema, retracts=any(node.retracts for node in nodes))


def mapped(node: Node, mapper: Mapper) -> Node:
    operator = Remember(tuple(node.schema), mapper) if node.retracts else mapper
    return Node(operator, (node,), mapper.schema, retracts=node.retracts)


def with_arrival(node: Node) -> Node | None:
    """The same rows, each with its place in the input. None where a shuffle or a function of frames has lost that."""
    if node.with_arrival:
        return node.with_arrival
    schema = pl.Schema({**node.schema, ARRIVAL: pl.UInt128()})
    if all(isinstance(each.operator, Source | Fusable | Require | MapRows) for each in upstream([node])):
        return Node(Arrive(), (node,), schema)
    if not isinstance(node.operator, Fusable):
        return None
    inputs = tuple(filter(None, map(with_arrival, node.inputs)))
    operator: Operator = node.operator
    if isinstance(operator, Project | Union):
        operator = replace(operator, columns=(*operator.columns, ARRIVAL))
    return Node(operator, inputs, schema, retracts=node.retracts) if len(inputs) == len(node.inputs) else None


def arrivals_differ(node: Node) -> bool:
    """Whether no two of its rows can have one arrival, as two that come from one record by different ways have."""
    return isinstance(node.operator, Arrive) and all(len(each.inputs) <= 1 for each in upstream([node]))
