"""What a worker runs: the job's nodes in order, cut into fused chains, with a way to serve each query."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import polars as pl

from tidemill.batch import ID, Batch, collect
from tidemill.errors import PlanError
from tidemill.operators.contract import Arrive, Fusable, Keyed, Served
from tidemill.operators.hold import COPY, HoldByKey, HoldCopies
from tidemill.operators.python import MapRows
from tidemill.operators.reduce import Reduce
from tidemill.operators.versions import Versions
from tidemill.stream.node import Node, Source, columns_in_use, upstream
from tidemill.stream.steps import steps_of

REJECTED = "_rejected"
REJECTED_SCHEMA = pl.Schema(
    {"source": pl.String(), "partition": pl.Int64(), "offset": pl.Int64(), "reason": pl.String(), "raw": pl.Binary()}
)

Chain: TypeAlias = tuple[Node, ...]  # Fusable nodes, then one of any kind.


@dataclass(frozen=True, eq=False)
class Query:
    name: str
    node: Node  # Its batches are the query's changes.
    columns: tuple[str, ...]
    key: tuple[str, ...] | None  # Rows without one are served with an id.
    view: Chain  # The table that serves it, then the steps from there. A stream has none.
    sink: str | None
    history: float | None  # In milliseconds, if the job states it.

    order: Mapping[str, bool] | None  # What its rows are served by, and whether descending, if not by their key.
    versions: "Query | None" = None  # Serves each key's past rows.

    @property
    def only_grows(self) -> bool:
        """Whether no row ever goes, as with the groups of a stream."""
        return not self.node.retracts or (isinstance(self.node.operator, Reduce) and not self.node.inputs[0].retracts)

    @property
    def served_key(self) -> tuple[str, ...]:
        return (ID,) if self.key is None else self.key

    @property
    def sort_key(self) -> tuple[str, ...]:
        """What tells its rows apart, in the order in which they are stored."""
        return (ID,) if self.node.key is None else self.node.key

    @property
    def table_key(self) -> tuple[str, ...]:
        """The columns that are the key of the table that serves it."""
        return tuple(name for name in self.sort_key if name != COPY)

    @property
    def ends(self) -> list[Node]:
        return [self.node, *(self.versions.ends if self.versions else ())]


def plan_query(
    name: str,
    node: Node,
    key: Sequence[str] | None = None,
    sink: str | None = None,
    history: float | None = None,
    versions: int | None = None,
) -> Query:
    """A table is served from the operator that made it where it can be, so serving writes nothing more."""
    columns, order = tuple(node.schema), node.order or None
    node, key = (node.shown or node, node.key) if key is None else (node, tuple(key))
    if ID in columns and key is None:
        raise PlanError(f"Rows without a key are given an {ID!r} of their own. Add key={ID!r}, or rename that column.")
    if key is not None and (key != node.key or not _is_served(node)):
        node = Node(HoldByKey(key, columns, node.retracts, name), (node,), node.schema, key, True)
    elif node.retracts and key is None:
        node = Node(
            HoldCopies(tuple(node.schema)),
            (node,),
            schema := pl.Schema({**node.schema, COPY: pl.Int64()}),
            tuple(schema),
            True,
        )
    query = Query(name, node, columns, key, _view(node) if node.retracts else (), sink, history, order)
    if versions is None:
        return query
    if key is None:
        raise PlanError(f"versions= keeps the past rows of each key, and {name!r} has no key. Give it a key=.")
    keeper = Versions(key, node.schema, versions)
    return replace(query, versions=plan_query(name, Node(keeper, (node,), keeper.schema, key, True)))


def _is_served(node: Node) -> bool:
    """Whether a table has its rows, under its key."""
    view = _view(node)
    return isinstance(view[0].operator, Served) and len(node.key or ()) == len(view[0].operator.keys)


def _view(node: Node) -> Chain:
    return (*_view(node.inputs[0]), node) if isinstance(node.operator, Fusable) else (node,)


class Plan:
    def __init__(self, name: str, queries: Mapping[str, Query]) -> None:
        if not queries:
            raise PlanError(f"The job {name!r} has no query. Name a result with job.query('name', relation).")
        self.name = name
        self.own_queries = dict(queries)
        rejected = Node(Source(REJECTED, None, None, False), (), REJECTED_SCHEMA)
        self.queries = {**queries, REJECTED: plan_query(REJECTED, rejected)}

        ends = [end for query in queries.values() for end in query.ends]
        nodes = upstream(ends)
        self.sources = {node.operator.name: node for node in nodes if isinstance(node.operator, Source)}
        self.tables = {node: node.operator for node in nodes if isinstance(node.operator, Keyed)}
        self.steps = steps_of(nodes)
        self.job_steps = list({step.number: step for step in self.steps.values()}.values())
        arrivals = [node for node in nodes if isinstance(node.operator, Arrive)]
        self.ordered_sources = {name for name, node in self.sources.items() if node in upstream(arrivals)}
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

    def without_sinks(self) -> "Plan":
        return Plan(self.name, {name: replace(query, sink=None) for name, query in self.own_queries.items()})

    def feeds_only_python(self, node: Node) -> bool:
        return node not in self.queries_on and all(isinstance(each.operator, MapRows) for each in self._readers[node])

    def _chain_from(self, node: Node) -> Chain:
        """Steps fuse for as long as only the next one needs their output.

        Only one of them may change the number of rows, so that each step's count is known at no cost.
        """
        chain = [node]
        while isinstance(node.operator, Fusable) and len(self._readers[node]) == 1 and node not in self.queries_on:
            node = self._readers[node][0]
            if resizes(node) and any(map(resizes, chain)):
                break
            chain.append(node)
        return tuple(chain)


def no_partials(node: Node) -> Batch:
    """What a keyed node makes of no rows."""
    assert isinstance(node.operator, Keyed)
    return collect(node.operator.lift(node.inputs[0].empty().lazy()))


def resizes(node: Node) -> bool:
    return isinstance(node.operator, Fusable) and not node.operator.one_to_one


def extend(rows: pl.LazyFrame, steps: Sequence[Node]) -> pl.LazyFrame:
    """Add a chain's fusable steps to a query."""
    for node in steps:
        if isinstance(node.operator, Fusable):
            rows = node.operator.extend(rows)
    return rows
