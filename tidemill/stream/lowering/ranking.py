"""`top`."""

from collections.abc import Mapping

import polars as pl

from tidemill.operators.reduce import canonical
from tidemill.operators.top import Top
from tidemill.stream.lowering.rows import project
from tidemill.stream.node import Node


def top(
    node: Node, n: int, by: Mapping[str, bool], per: tuple[str, ...], rank: str | None = None, ties: bool = False
) -> Node:
    """`by` tells for each column whether it is descending."""
    rest = {name: False for name in node.schema if name not in by and name not in per}
    key = node.key
    if floats := [canonical(name, node.schema[name]) for name in per if node.schema[name].is_float()]:
        node = project(node, floats, keep_others=True)
    operator = Top(per, {**by, **rest}, len(by), n, ties, rank, node.retracts)
    schema = pl.Schema({**node.schema, **({rank: pl.Int64()} if rank else {})})
    order = {**dict.fromkeys(per, False), **({rank: False} if rank else {}), **by, **rest}
    return Node(operator, (node,), schema, key, True, order)
