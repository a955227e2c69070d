"""`map_reduce` with a script in any of its three places. Text is parsed only where it leaves the scripts."""

from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from tidemill.operators.lines import line_of
from tidemill.operators.pairs import KEY, VALUE, PairColumn, Reducer
from tidemill.operators.python import MapRows
from tidemill.operators.scripts import (
    BUCKET,
    MapParsedPairs,
    MapTextPairs,
    Script,
    ScriptOnBatches,
    ScriptOnBuckets,
    Stage,
    bucket_of,
)
from tidemill.rows import RowType
from tidemill.schema import LINE
from tidemill.stream.lowering.groups import reduced
from tidemill.stream.lowering.rows import mapped, project
from tidemill.stream.node import Node, Source

# A change runs the script on its whole bucket again, and a commit may start a process for each bucket.
_MAPPER_BUCKETS, _REDUCER_BUCKETS = 64, 16
_LINES = pl.Schema({LINE: pl.String()})


def map_reduce(
    node: Node,
    mapper: Callable[..., Any] | Script,
    reducer: Reducer | Script,
    combiner: Reducer | Script | None,
    key: PairColumn,
    value: PairColumn,
) -> Node:
    """A combiner cannot take a value back, so on a changing table it is left out."""
    if node.retracts:
        combiner = None
    if isinstance(mapper, Script):
        pairs = _run_mapper(node, Stage(mapper, "mapper", _types_for(combiner or reducer, key, value)))
        if callable(combiner) and isinstance(reducer, Script):
            pairs = mapped(pairs, MapTextPairs(_own_pair, key, combiner))
    elif isinstance(reducer, Script) or combiner:
        pairs = mapped(node, MapTextPairs(mapper, key, combiner if callable(combiner) else None))
    else:  # The one script was the combiner. The reducer must still get what it would from a stream.
        pairs = mapped(node, MapParsedPairs(mapper, key, None, value))

    if isinstance(combiner, Script):
        pairs = _on_batches(pairs, Stage(combiner, "combiner", _types_for(reducer, key, value)))
    if isinstance(reducer, Script):
        return _on_buckets(pairs, Stage(reducer, "reducer", (key, value)), _REDUCER_BUCKETS)
    return reduced(pairs, reducer, combiner if callable(combiner) else None, value)


def has_scripts(nodes: Iterable[Node]) -> bool:
    return any(isinstance(node.operator, ScriptOnBatches | ScriptOnBuckets) for node in nodes)


def _types_for(receiver: object, *declared: PairColumn) -> tuple[PairColumn, ...]:
    return () if isinstance(receiver, Script) else declared


def _run_mapper(node: Node, stage: Stage) -> Node:
    """A script may sum over its input, so what a deleted row once gave is known only by running it again."""
    is_text = isinstance(node.operator, Source) and getattr(node.operator.format, "name", None) == "text"
    if is_text or node.schema.dtypes() == [pl.String]:
        lines = project(node, [pl.col(node.schema.names()[0]).fill_null("").alias(LINE)])
    else:  # It gives the same for a row's delete as for its insert, so nothing need be remembered.
        lines = Node(MapRows(line_of, RowType(_LINES), many=False), (node,), _LINES, retracts=node.retracts)
    return _on_buckets(lines, stage, _MAPPER_BUCKETS) if node.retracts else _on_batches(lines, stage)


def _on_batches(node: Node, stage: Stage) -> Node:
    return mapped(node, ScriptOnBatches(stage, stage.schema))


def _on_buckets(node: Node, stage: Stage, count: int) -> Node:
    """The result has no key, since a script may print any number of lines for one."""
    columns = tuple(node.schema)
    operator = ScriptOnBuckets((BUCKET,), columns, stage.on_buckets, stage.schema, stage.description)
    placed = project(node, [bucket_of(columns[0], count)], keep_others=True)
    return Node(operator, (placed,), stage.schema, retracts=True)


def _own_pair(row: dict[str, Any]) -> list[tuple[Any, Any]]:
    return [(row[KEY], row[VALUE])]
