"""`job.table`: the last record of each key, unless that deletes it."""

from dataclasses import replace

import polars as pl

from tidemill.batch import ARRIVAL, DELETED, free_name
from tidemill.operators import aggregators
from tidemill.stream.lowering.reducing import reduce
from tidemill.stream.lowering.rows import filtered, project
from tidemill.stream.node import Node


def latest_rows(records: Node, key: tuple[str, ...]) -> Node:
    """A deleted key keeps its place in the input, or an older record from another partition would bring it back."""
    row, columns = free_name("_row", records.schema), [name for name in records.schema if name != DELETED]
    others = [name for name in records.schema if name not in key]
    latest = reduce(records, list(map(pl.col, key)), {row: aggregators.last(pl.struct(*others, ARRIVAL))})
    live = filtered(latest, ~pl.col(row).struct[DELETED])
    fields = [name if name in key else pl.col(row).struct[name].alias(name) for name in columns]
    return replace(
        project(live, fields), with_arrival=project(live, [*fields, pl.col(row).struct[ARRIVAL].alias(ARRIVAL)])
    )
