"""Debezium's events and logical types, with and without the wrapper."""

import json
from base64 import b64encode
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pytest

import tidemill as tm
from tests.kafka.conftest import data  # noqa: F401

MOMENT = datetime(2018, 6, 20, 15, 13, 16, 945104)
CENTS = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}


def unscaled(number, size=2):
    return b64encode(number.to_bytes(size, signed=True)).decode()


def timed(name):
    return {"name": f"io.debezium.time.{name}"}


def job_of(schema, format="debezium"):
    job = tm.Job("changes")
    job.query("rows", job.table("rows", schema, key="id", format=format))
    return job


def read(tmp_path, dtype, value, field=None, format="debezium"):
    event = {"op": "c", "before": None, "after": {"id": 1, "x": value}}
    if field is not None:
        event = {"schema": {"fields": [{"field": "after", "fields": [{"field": "x", **field}]}]}, "payload": event}
    (tmp_path / "events").write_text(json.dumps(event))
    return job_of({"id": int, "x": dtype}, format).evaluate(rows=tmp_path / "events")["rows"]["x"].to_list()[0]


@pytest.mark.parametrize("file", ["rw_debezium_log.txt", "rw_debezium_log_no_schema_field.txt"])
def test_a_real_log_leaves_the_rows_of_its_database(data, file):  # noqa: F811
    path, expected = data / "debezium" / file, {}
    for event in map(json.loads, path.read_text().splitlines()):
        event = event.get("payload", event)
        expected[(event["after"] or event["before"])["id"]] = event["after"]
    job = job_of({"id": int, "first_name": str, "last_name": str, "email": str})

    assert job.evaluate(rows=path)["rows"].to_dicts() == [row for _, row in sorted(expected.items()) if row]
    assert None in expected.values()


@pytest.mark.parametrize("wrapped", [True, False])
@pytest.mark.parametrize(
    ("dtype", "field", "value", "expected"),
    [
        (date, timed("Date"), -1, date(1969, 12, 31)),
        (datetime, timed("Timestamp"), 1529507596945, MOMENT.replace(microsecond=945000)),
        (datetime, timed("MicroTimestamp"), 1529507596945104, MOMENT),
        (datetime, timed("NanoTimestamp"), 1529507596945104000, MOMENT),
        (datetime, timed("ZonedTimestamp"), "2018-06-20T17:13:16.945104+02:00", MOMENT),
        (time, timed("MicroTime"), 54796945104, MOMENT.time()),
        (time, timed("ZonedTime"), "15:13:16.945104Z", MOMENT.time()),
        (timedelta, timed("MicroDuration"), -90_000_000, timedelta(seconds=-90)),
        (pl.Decimal(10, 2), CENTS, unscaled(-1250), Decimal("-12.50")),
        (pl.Decimal(10, 2), {}, "12.50", Decimal("12.50")),
        (pl.Decimal(10, 2), {}, 12.5, Decimal("12.50")),
        (Decimal, {"name": "io.debezium.data.VariableScaleDecimal"}, {"scale": 3, "value": unscaled(1500)}, 1.5),
        (float, {}, "-Infinity", float("-inf")),
        (bool, {}, 1, True),
        (bytes, {}, "AP8=", b"\0\xff"),
    ],
)
def test_logical_types_are_decoded(tmp_path, wrapped, dtype, field, value, expected):
    assert read(tmp_path, dtype, value, field if wrapped else None) == expected


def test_the_wrapper_tells_what_the_value_cannot(tmp_path):
    assert read(tmp_path, Decimal, unscaled(1250), CENTS) == Decimal("12.5")
    assert read(tmp_path, time, 1500, timed("Time")) == time(0, 0, 1, 500000)
    assert read(tmp_path, datetime, 10**13, timed("MicroTimestamp")) == datetime(1970, 4, 26, 17, 46, 40)
    with pytest.raises(tm.DataError, match="milliseconds or microseconds"):
        read(tmp_path, datetime, 10**13)
    with pytest.raises(tm.DataError, match="the scale of 'x' is not in the record"):
        read(tmp_path, Decimal, unscaled(1250))


def test_base64_that_is_all_digits_is_not_taken_for_a_number(tmp_path):
    dtype, digits = pl.Decimal(10, 2), unscaled(-2658824, 3)
    assert digits == "1234"
    with pytest.raises(tm.DataError, match=r"tm\.Debezium\(decimals="):
        read(tmp_path, dtype, digits)
    assert read(tmp_path, dtype, digits, format=tm.Debezium(decimals="precise")) == Decimal("-26588.24")
    assert read(tmp_path, dtype, digits, format=tm.Debezium(decimals="string")) == 1234
    assert read(tmp_path, dtype, digits, {"type": "string"}) == 1234


@pytest.mark.parametrize("dtype", [str, bytes, list[str]])
def test_a_value_that_the_database_left_out_stops_the_job(tmp_path, dtype):
    filler = "__debezium_unavailable_value"
    value = {str: filler, bytes: b64encode(filler.encode()).decode()}.get(dtype, [filler])
    with pytest.raises(tm.DataError, match="REPLICA IDENTITY"):
        read(tmp_path, dtype, value)
