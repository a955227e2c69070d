"""A job: named sources, the steps over them, and named queries."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

import polars as pl

from tidemill.batch import DELETED
from tidemill.connectors.formats import FORMATS, Debezium, Format, Text, format_of
from tidemill.connectors.formats.debezium import OP
from tidemill.connectors.records import METADATA
from tidemill.durations import milliseconds
from tidemill.errors import PlanError
from tidemill.rows import RowType
from tidemill.schema import LINE, UNTYPED, SchemaLike, to_schema
from tidemill.stream.checks import checking, storable
from tidemill.stream.lowering.tables import latest_rows
from tidemill.stream.node import Node, Source, upstream
from tidemill.stream.plan import Plan, Query, plan_query
from tidemill.stream.relation import Relation

MAX_VERSIONS = 10_000


class Job:
    """Written once, as if its input were a finished table. Its name also names its state and its Kafka topics."""

    def __init__(self, name: str) -> None:
        self.name = _checked_name("job", name)
        self._sources: dict[str, Node] = {}
        self._queries: dict[str, Query] = {}

    def stream(
        self,
        name: str,
        schema: SchemaLike | None = None,
        *,
        format: str | Format | None = None,
        location: str | os.PathLike[str] | None = None,
        on_code_error: Literal["stop", "reject"] = "stop",
    ) -> Relation:
        """Records that are appended. With `on_code_error="reject"`, one that a step fails on goes to `_rejected`."""
        if on_code_error not in ("stop", "reject"):
            raise PlanError(f"on_code_error is 'stop' or 'reject', not {on_code_error!r}.")
        source = replace(self._source(name, format, location), rejects_code_errors=on_code_error == "reject")
        if isinstance(source.format, Debezium):
            raise PlanError(
                "Debezium's events update and delete rows. Read them with job.table(name, schema, key=...)."
            )
        if schema is None and isinstance(source.format or format_of(source.location or ""), Text):
            schema, source = {LINE: str}, replace(source, format=Text())
        self._sources[name] = Node(source, (), UNTYPED if schema is None else _source_schema(schema, source.format))
        return Relation(self._sources[name])

    def table(
        self,
        name: str,
        schema: SchemaLike,
        *,
        key: str | Sequence[str],
        format: str | Format | None = None,
        location: str | os.PathLike[str] | None = None,
    ) -> Relation:
        """Keyed rows: the latest record of each key wins. A record that cannot be read stops the job.

        A row is removed by a Kafka tombstone, a Debezium delete, or a record with its key and `"_op": "delete"`.
        """
        source = self._source(name, format, location)
        columns = _source_schema(schema, source.format)
        if OP in columns:
            raise PlanError(f"In a table's records, {OP!r} marks deletes. Leave it out of the schema.")
        source = replace(source, key=_key("table", key, Node(source, (), columns)))
        if not source.key:
            raise PlanError("A table needs a key. Name at least one column, as in key='id'.")
        self._sources[name] = Node(source, (), pl.Schema({**columns, DELETED: pl.Boolean()}))
        return Relation(latest_rows(self._sources[name], source.key))

    def query(
        self,
        name: str,
        relation: Relation,
        *,
        key: str | Sequence[str] | None = None,
        sink: str | None = None,
        history: str | timedelta | None = None,
        versions: int | None = None,
    ) -> None:
        """Serve a stream or a table.

        `history` is how long its changes are kept for subscribers, and a stream's rows for readers: an hour, or for
        a stream with a sink, not at all. `versions=N` keeps the last N rows of each key.
        """
        if versions is not None and (type(versions) is not int or not 1 <= versions <= MAX_VERSIONS):
            raise PlanError(f"versions takes a whole number from 1 to {MAX_VERSIONS:,}, not {versions!r}.")
        if isinstance(name, Relation):
            raise PlanError("query takes the name first, as in job.query('counts', counts).")
        if _checked_name("query", name) in self._queries:
            raise PlanError(f"The job has a query {name!r} already. Choose another name.")
        if not isinstance(relation, Relation):
            raise PlanError(
                f"query takes a stream or a table, not {type(relation).__name__}. After group_by, call reduce."
            )
        if any(not node.inputs and node not in self._sources.values() for node in upstream([relation.node])):
            raise PlanError(f"The query {name!r} reads a source of another job. Declare that source on this one.")
        if not isinstance(sink, str | None):
            raise PlanError(f"sink takes a location such as 'kafka:TOPIC', not {sink!r}.")
        key = None if key is None else _key("query", key, relation.node)
        with checking("query", relation.node):
            self._queries[name] = plan_query(
                name, relation.node, key or None, sink, None if history is None else milliseconds(history), versions
            )

    def evaluate(self, **inputs: Any) -> dict[str, pl.DataFrame]:
        """Run to the end of the inputs, keeping no state, and return every query's rows.

        An input is a path or a glob, a Polars frame, or an iterable of dicts.
        """
        from tidemill.stream.evaluate import evaluate  # Building a job loads no RocksDB.

        return evaluate(self.plan(), inputs)

    def plan(self) -> Plan:
        return Plan(self.name, self._queries)

    def _source(self, name: str, format: str | Format | None, location: str | os.PathLike[str] | None) -> Source:
        if _checked_name("source", name) in self._sources:
            raise PlanError(f"The job has a source {name!r} already. Use its relation again, or choose another name.")
        if format is not None and not isinstance(format, Format):
            if not isinstance(format, str) or format not in FORMATS:
                raise PlanError(f"There is no format {format!r}. Use one of: {', '.join(FORMATS)}.")
            format = FORMATS[format]
        if not isinstance(location, str | os.PathLike | None):
            raise PlanError(f"location takes a path, a glob, '-' or 'kafka:TOPIC', not {location!r:.60}.")
        return Source(name, format, None if location is None else os.fspath(location), False)


def _key(step: str, key: str | Sequence[str], node: Node) -> tuple[str, ...]:
    key = [key] if isinstance(key, str) else key
    if not (isinstance(key, Sequence) and all(isinstance(each, str) for each in key)):
        raise PlanError("key takes the name of a column, or a list of names. Compute a key with with_columns.")
    with checking(step, node):
        return tuple(pl.DataFrame(schema=node.schema).select(key).columns)


def _checked_name(kind: str, name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII):
        raise PlanError(
            f"{name!r} cannot name a {kind}. Use up to 100 letters, digits, dots, hyphens and underscores, "
            "and start with a letter or a digit."
        )
    return name


def _source_schema(schema: SchemaLike, format: Format | None) -> pl.Schema:
    columns = storable(to_schema(schema))
    fields = pl.Schema({name: dtype for name, dtype in columns.items() if name not in METADATA})
    if isinstance(format, Text):
        if dict(fields) not in ({}, {LINE: pl.String}):
            raise PlanError(f"Text has the one column {LINE!r}, a str. Leave the schema out, and parse it in a step.")
        return pl.Schema({LINE: pl.String(), **columns})
    RowType(fields)  # Refuses what no record could hold.
    for name in set(columns) & set(METADATA):
        try:
            pl.Series(dtype=METADATA[name]).cast(columns[name])
        except pl.exceptions.PolarsError:
            raise PlanError(f"The column {name!r} is {METADATA[name]}. Declare it so.") from None
    return columns
