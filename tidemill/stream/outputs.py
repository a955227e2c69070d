"""A query's rows as its readers and its sink get them."""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b

import polars as pl

from tidemill.batch import ID, ORIGIN, WEIGHT, Batch, collect, consolidate, weight
from tidemill.connectors.formats.json import to_json
from tidemill.encoding import encode_keys
from tidemill.operators.contract import Served
from tidemill.stream.log import SinkRows
from tidemill.stream.plan import Query, extend
from tidemill.stream.record_keys import sink_keys

_UNPLANNED = pl.QueryOptFlags.none()


@lru_cache(1024)
def served_schema(query: Query) -> pl.Schema:
    return pl.Schema(
        {
            **{name: query.node.schema[name] for name in query.columns},
            **({ID: pl.String()} if query.key is None else {}),
        }
    )


def table_rows(query: Query, stored: Batch) -> Batch:
    """The inserts that some stored rows of the query's table stand for."""
    operator = query.view[0].operator
    assert isinstance(operator, Served)
    rows = extend(operator.finish(stored.lazy()), query.view)
    if stored.height <= 1 and len(query.view) == 1:  # Planning would take longer than computing.
        return rows.collect(engine="in-memory", optimizations=_UNPLANNED)
    return collect(rows)


def identified(query: Query, rows: Batch) -> Batch:
    """A table's row that has no key is known by its values, and by which copy of them it is."""
    if query.key is not None or ID in rows:
        return rows
    ids = [blake2b(key, digest_size=16).hexdigest() for key in encode_keys(rows, query.node.key or ())]
    return rows.with_columns(pl.Series(ID, ids, pl.String))


def sink_rows(query: Query, changes: Sequence[Batch]) -> SinkRows:
    """A stream's rows, or each key's net result: its row, or null if it has gone."""
    if not query.node.retracts:
        rows = pl.concat(batch.select(pl.selectors.by_name(*query.columns, ORIGIN)) for batch in changes)
        return SinkRows(None, to_json(rows, query.columns).cast(pl.Binary), rows[ORIGIN])
    rows = identified(query, _net(query, changes))
    values = to_json(rows, served_schema(query).names()).cast(pl.Binary)
    if not (live := rows[WEIGHT] > 0).all():
        values = pl.select(pl.when(live).then(values)).to_series()
    return SinkRows(sink_keys(rows, query.served_key).cast(pl.Binary), values, None)


def _net(query: Query, changes: Sequence[Batch]) -> Batch:
    node = query.node
    if query.only_grows and len(changes) == 1:
        return changes[0].filter(weight > 0)  # A reduce gives only real changes.
    rows = consolidate(changes, node.schema.names()).sort(WEIGHT)
    return rows.unique(node.key, keep="last") if node.key else rows.tail(1)
