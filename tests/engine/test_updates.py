"""A table's tombstones in each format, and its past versions."""

import json
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal

import msgpack
import polars as pl
import pytest

import tidemill as tm
from tests.engine.driver import Driver
from tidemill.batch import DELETED
from tidemill.connectors.records import Records
from tidemill.stream.options import Options, inputs_of
from tidemill.stream.record_keys import sink_keys
from tidemill.stream.updates import Updates


@dataclass(kw_only=True)
class KeyedRecords(Records):
    keys: list[bytes]

    def metadata(self, name):
        return self.keys if name == "_key" else super().metadata(name)


def decoded(schema, format, records, key="id"):
    """The rows that some pairs of Kafka key and value become."""
    job = tm.Job("updates")
    job.query("rows", job.table("rows", schema, key=key, format=format))
    keys, values = map(list, zip(*records, strict=True))
    place = {"source": "rows", "partition": 0, "name": "rows", "position": None, "offsets": range(len(keys))}
    return Updates(inputs_of(job.plan(), Options())["rows"]).decode([KeyedRecords(**place, items=values, keys=keys)])[0]


@pytest.mark.parametrize(
    ("format", "value"),
    [
        ("json", b'{"id": 1, "v": 2}'),
        ("msgpack", msgpack.packb({"id": 1, "v": 2})),
        ("csv", b"1,2"),
        ("debezium", b'{"op": "c", "after": {"id": 1, "v": 2}}'),
    ],
)
def test_a_tombstone_deletes_in_every_format(format, value):
    rows = decoded({"id": int, "v": int}, format, [(b"1", None), (None, value), (b'{"id": 3}', None)])
    assert rows["id", "v", DELETED].rows() == [(1, None, True), (1, 2, False), (3, None, True)]


def test_lines_of_text_may_go_by_their_kafka_keys():
    rows = decoded({"_key": str}, "text", [(b"a", b"null"), (b"b", b""), (b"a", None)], key="_key")
    assert rows["_key", "line", DELETED].rows() == [("a", "null", False), ("b", "", False), ("a", None, True)]


@pytest.mark.parametrize(
    "value", [2**53 + 1, 0.1, float("inf"), "é", b"\xff", True, date(2024, 2, 29), datetime(2024, 1, 1), Decimal("1.5")]
)
def test_a_sinks_key_is_read_back(value):
    key = sink_keys(pl.DataFrame({"id": [value]}), ["id"]).item().encode()
    assert decoded({"id": type(value)}, "json", [(key, None)])["id"].to_list() == [value]


def test_a_kafka_key_is_read_by_its_own_wrapper():
    cents = {"field": "id", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    key = json.dumps({"schema": {"fields": [cents]}, "payload": {"id": "BOI="}}).encode()
    assert decoded({"id": pl.Decimal(10, 1)}, "debezium", [(key, None)])["id"].to_list() == [Decimal("12.5")]


def test_the_step_that_keeps_versions_counts_its_rows(tmp_path):
    job = tm.Job("versions")
    job.query("rows", job.table("rows", {"id": int}, key="id"), versions=2)
    with Driver(job, tmp_path) as driver:
        driver.send("rows", [{"id": 1}, {"id": 2}])
        plan = driver.worker.plan
        step = plan.steps[plan.queries["rows"].versions.node]
        assert driver.worker.vitals.totals.rows[step.number] == 2
