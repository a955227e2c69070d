"""Pathway, without persistence. Only the mapper is Python: its own reducers are faster than any other."""

import sys

import pathway as pw
from librdkafka import CONSUMER, PRODUCER
from pairs import mapper

BATCH = 1024
BACKLOG = 500_000  # With no limit, the reader takes most of the core to run ahead.


class Event(pw.Schema):
    key: str
    value: int


@pw.udf(deterministic=True, max_batch_size=BATCH)
def mapped(keys: list[str], values: list[int]) -> list[tuple[str, int, int]]:
    """The mapper yields once for each event, which spares Pathway a `flatten`."""
    events = ({"key": key, "value": value} for key, value in zip(keys, values, strict=True))
    return [(key, n, value) for event in events for key, (n, value) in mapper(event)]


# With neither of these, it has no telemetry and asks no licence server.
pw.set_license_key(None)
pw.set_monitoring_config(server_endpoint=None)

servers, source, sink = sys.argv[1:]
events = pw.io.kafka.read(
    {**CONSUMER, "bootstrap.servers": servers, "group.id": sink, "auto.offset.reset": "earliest"},
    source,
    schema=Event,
    format="json",
    autocommit_duration_ms=1000,
    max_backlog_size=BACKLOG,
)
rows = events.select(row=mapped(pw.this.key, pw.this.value))
pairs = rows.select(key=pw.this.row[0], n=pw.this.row[1], value=pw.this.row[2])
totals = pairs.groupby(pw.this.key).reduce(
    pw.this.key,
    value=pw.make_tuple(pw.reducers.sum(pw.this.n), pw.reducers.sum(pw.this.value)),
    record_key='{"key":"' + pw.this.key + '"}',
)
pw.io.kafka.write(totals, {**PRODUCER, "bootstrap.servers": servers}, sink, format="json", key=totals.record_key)
pw.run(monitoring_level=pw.MonitoringLevel.NONE, max_expression_batch_size=BATCH)
