"""What a worker runs: the job's nodes in order, cut into fused chains, with a way to serve each query."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import polars as pl

from tidemill.batch import ID
from tidemill.errors import PlanError
from tidemill.operators.contract import Fusable, Keyed
from tidemill.operators.hold import COPY, HoldByKey, HoldCopies
from tidemill.operators.python import MapRows
from tidemill.operators.reduce import Reduce
from tidemill.stream.node import Node, Source, columns_in_use, upstream

REJECTED = "_rejected"
REJECTED_SCHEMA = pl.Schema(
    {"source": pl.String(), "partition": pl.Int64(), "offset": pl.Int64(), "reason": pl.String(), "raw": pl.Binary()}
)

Chain: TypeAlias = tuple[Node, ...]  # Fusable nodes, then one of any kind.


@dataclass(frozen=True)
class Query:
    name: str
    node: Node  # Its batches are the query's changes.
    columns: tuple[str, ...]
    key: tuple[str, ...] | None  # Rows without one are served with an id.
    view: Chain  # The table that serves it, then the steps from there. A stream has none.
    sink: str | None
    history: float | None  # In milliseconds, if the job states it.

    @property
    def only_grows(self) -> bool:
        """Whether no row ever goes, as with the groups of a stream."""
        return not self.node.retracts or (isinstance(self.node.operator, Reduce) and not self.node.inputs[0].retracts)

    @property
    def served_key(self) -> tuple[str, ...]:
        return (ID,) if self.key is None else self.key


def plan_query(name: str, node: Node, key: Sequence[str] | None, sink: str | None, history: float | None) -> Query:
    """A table is served from the operator that made it where it can be, so serving writes nothing more."""
    columns = tuple(node.schema)
    if ID in columns and key is None and node.key is None:
        raise PlanError(f"Rows without a key are given an {ID!r} of their own. Add key={ID!r}, or rename that column.")
    if key is not None and (node.key is None or tuple(key) != node.key):
        node = Node(HoldByKey(tuple(key), columns, node.retracts, name), (node,), node.schema, tuple(key), True)
    elif node.retracts and node.key is None:
        node = Node(HoldCopies(columns), (node,), pl.Schema({**node.schema, COPY: pl.Int64()}), (*columns, COPY), True)
    view = [node] if node.retracts else []
    while view and not isinstance(view[0].operator, Keyed):
        view.insert(0, view[0].inputs[0])
    return Query(name, node, columns, None if COPY in node.schema else node.key, tuple(view), sink, history)


class Plan:
    def __init__(self, name: str, queries: Mapping[str, Query]) -> None:
        if not queries:
            raise PlanError(f"The job {name!r} has no query. Name a result with job.query('name', relation).")
        self.name = name
        self.own_queries = dict(queries)
        rejected = Node(Source(REJECTED, None, None, False), (), REJECTED_SCHEMA)
        self.queries = {**queries, REJECTED: plan_query(REJECTED, rejected, None, None, None)}

        ends = [query.node for query in queries.values()]
        nodes = upstream(ends)
        self.sources = {node.operator.name: node for node in nodes if isinstance(node.operator, Source)}
        self.tables = {node: node.operator for node in nodes if isinstance(node.operator, Keyed)}
        self.in_use = columns_in_use(ends)

        self.queries_on: dict[Node, list[Query]] = defaultdict(list)
        for query in queries.values():
            self.queries_on[query.node].append(query)
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        depths: dict[Node, int] = {}
        for node in nodes:
            depths[node] = (node in self.tables) + max((depths[each] for each in node.inputs), default=0)
            for each in node.inputs:
                self._readers[each].append(node)
        self.shuffles = max(depths.values())
        self.chains = {node: [self._chain_from(reader) for reader in self._readers[node]] for node in nodes}

    def feeds_only_python(self, node: Node) -> bool:
        return node not in self.queries_on and all(isinstance(each.operator, MapRows) for each in self._readers[node])

    def _chain_from(self, node: Node) -> Chain:
        """Steps fuse for as long as only the next one needs their output."""
        chain = [node]
        while isinstance(node.operator, Fusable) and len(self._readers[node]) == 1 and node not in self.queries_on:
            chain.append(node := self._readers[node][0])
        return tuple(chain)


def extend(rows: pl.LazyFrame, steps: Sequence[Node]) -> pl.LazyFrame:
    """Add a chain's fusable steps to a query."""
    for node in steps:
        if isinstance(node.operator, Fusable):
            rows = node.operator.extend(rows)
    return rows
