"""A job is a graph of nodes. Building it opens nothing."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from tidemill.batch import ARRIVAL, CARRIED, DELETED, HASH, ORDER, ORIGIN, PLACE, SLOT, WEIGHT
from tidemill.operators.contract import Operator, Show
from tidemill.schema import RECORD

RESERVED = frozenset(
    {*CARRIED, ARRIVAL, DELETED, HASH, ORDER, PLACE, RECORD, SLOT, "", "*"}
    | {"_ahead", "_before", "_commit", "_copy", "_due", "_end", "_event", "_gave", "_had", "_keep", "_limit", "_owed"}
    | {"_rows", "_serial", "_side", "_sort", "_start", "_state", "_tie", "_versions"}
)


@dataclass(frozen=True, eq=False)
class Source(Operator):
    name: str
    format: Any
    location: str | None
    rejects_code_errors: bool
    key: tuple[str, ...] | None = None  # Of a table.

    def describe(self, show: Show) -> str:
        return f"read {self.name}"


@dataclass(frozen=True, eq=False)
class Call:
    """One call of a step in the job. All the nodes that it makes share it."""

    name: str
    site: str


_last_call: tuple[object, Call] | None = None


def _call() -> Call:
    global _last_call
    frame = inspect.currentframe()
    assert frame
    while (caller := frame.f_back) and caller.f_globals.get("__name__", "").partition(".")[0] == "tidemill":
        frame = caller
    if _last_call is None or _last_call[0] is not frame:
        site = f"{caller.f_code.co_filename}:{caller.f_lineno}" if caller else "the job"
        _last_call = frame, Call(frame.f_code.co_name, site)
    return _last_call[1]


@dataclass(frozen=True, eq=False)
class Node:
    operator: Operator
    inputs: tuple["Node", ...]
    schema: pl.Schema  # Without the weight and the origin.
    key: tuple[str, ...] | None = None
    retracts: bool = False  # False on an insert-only edge.
    order: Mapping[str, bool] = field(default_factory=dict)  # What its rows are served by, and whether descending.
    with_arrival: "Node | None" = None  # Of a table source: the same rows, each with the arrival of its record.
    shown: "Node | None" = None  # What a query on it serves, if not the node itself.
    call: Call = field(default_factory=_call)

    def empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema={**self.schema, WEIGHT: pl.Int64, ORIGIN: pl.UInt32})


def upstream(ends: Iterable[Node]) -> list[Node]:
    """These nodes and all that they read, each after its inputs."""
    ordered: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(list(ends))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            ordered[node] = None
        elif node not in ordered:
            stack += [(node, True), *((each, False) for each in reversed(node.inputs))]
    return list(ordered)


def columns_in_use(ends: Iterable[Node]) -> Mapping[Node, set[str]]:
    """Of each node's columns, those that it takes to give all columns of `ends`."""
    wanted = {node: set(node.schema) for node in ends}
    for node in reversed(upstream(wanted)):
        for each in node.inputs:
            available = set(each.schema)
            wanted.setdefault(each, set()).update(node.operator.needs(wanted[node], available) & available)
    return wanted
