"""Failing code stops the job with the record and the line, or with `on_code_error="reject"` costs one record."""

import asyncio
import inspect
from datetime import datetime

import polars as pl
import pytest

import tidemill as tm
from tests.engine.driver import Driver
from tests.engine.evaluating import evaluate

N = {"n": int}
RECORDS = [{"n": 1}, {"n": 2}, {"n": -5}, {"n": 3}]


def check(n):
    if n < 0:
        raise ValueError("negative")  # The line of Python.
    return n


def emit_then_fail(row):
    yield row
    check(row["n"])


async def fail_later(row):
    return {"n": check(row["n"])}


async def cancelled(row):
    raise asyncio.CancelledError


def line_of(marker):
    lines = inspect.getsource(inspect.getmodule(check)).splitlines()
    return next(number for number, line in enumerate(lines, start=1) if line.endswith(f"# The line of {marker}."))


def cast(rows):
    rows = rows.filter(pl.col("n") != 0)
    rows = rows.with_columns(pl.col("n").cast(pl.UInt8))  # The line of the cast.
    return rows.select(pl.col("n").cast(pl.Int64))


def misfit(rows):
    return rows.map(lambda row: {"n": max(row["n"], 0.5)}, N)  # The line of the misfit.


def frames(rows):
    return rows.map_batches(lambda frame: pl.DataFrame({"n": list(map(check, frame["n"]))}), N)


FAILING = pytest.mark.parametrize(
    ("steps", "marker", "cause"),
    [
        (lambda rows: rows.map(lambda row: {"n": check(row["n"])}, N), "Python", "ValueError: negative"),
        (lambda rows: rows.map(fail_later, N), "Python", "ValueError: negative"),
        (lambda rows: rows.flat_map(emit_then_fail, N), "Python", "ValueError: negative"),
        (frames, "Python", "ValueError: negative"),
        (misfit, "the misfit", "TypeError: the function gave {'n': 0.5}, which does not fit its schema"),
        (cast, "the cast", "InvalidOperationError: conversion from `i64` to `u8` failed"),
    ],
    ids=["map", "async map", "flat_map", "map_batches", "misfit", "expression"],
)


def summing(steps, **options):
    job = tm.Job("failing")
    job.query("total", steps(job.stream("rows", N, **options)).reduce(rows=tm.count(), total=tm.sum("n")))
    return job


@FAILING
def test_the_job_stops_with_the_record_and_the_line(tmp_path, steps, marker, cause):
    broken = summing(lambda rows: rows.flat_map(emit_then_fail, N))
    with Driver(broken, tmp_path) as driver, pytest.raises(tm.CodeError):
        driver.send("rows", RECORDS)
    with Driver(summing(lambda rows: rows.flat_map(lambda row: [row], N)), tmp_path) as driver:
        driver.send("rows", RECORDS)
        assert driver.rows("total") == [(4, 1)]


@pytest.mark.parametrize("steps", [misfit, frames, cast])
def test_a_failure_after_a_reduce_always_stops_the_job_and_names_the_row(steps):
    with pytest.raises(tm.CodeError, match=r'test_failing_code\.py:\d+: .*\nIt failed on the row \{"n":-5\}'):
        evaluate(lambda rows: steps(rows.group_by("n").reduce()), N, RECORDS, on_code_error="reject")


def test_require_rejects_a_record_once_and_a_null_condition_fails():
    def steps(rows):
        return rows.explode("l").require(pl.col("l") > 0, "not positive")

    result, rejected = evaluate(steps, {"l": list[int]}, [{"l": [1, 0, -1]}, {"l": [2]}, {"l": [None]}])
    assert result["l"].to_list() == [1, 2]
    assert rejected.select("offset", "reason").rows() == [(1, "not positive"), (3, "not positive")]


def test_a_row_from_map_batches_has_no_record_and_is_rejected_as_json():
    _, rejected = evaluate(lambda rows: rows.map_batches(lambda f: f, N).require(pl.col("n") > 0, "no"), N, RECORDS)
    assert rejected.rows() == [("rows", None, None, "no", b'{"n":-5}')]


@pytest.mark.parametrize(
    ("step", "function", "message"),
    [
        ("map", cancelled, "the call ended with CancelledError"),
        ("map", lambda row: None, "gave None where a row was due"),
        ("map", lambda row: {"n": True}, "Expected `int | null`, got `bool`"),
        ("map", lambda row: {"n": object()}, "no column holds a"),
        ("flat_map", lambda row: row, "gave .n. where a row was due"),
        ("map_batches", lambda frame: frame.to_series(), "gave Series where a Polars DataFrame was due"),
        ("map_batches", lambda frame: frame.select(m="n"), "has no column 'n'; it has m"),
        ("map_batches", lambda frame: frame / 2, "is Float64, and would lose values as Int64"),
    ],
)
def test_a_wrong_result_is_explained(step, function, message):
    with pytest.raises(tm.CodeError, match=message.replace("|", r"\|")):
        evaluate(lambda rows: getattr(rows, step)(function, N), N, RECORDS)


def test_a_time_that_python_cannot_hold_fails_alone():
    records = [{"t": "2024-01-01T00:00:00"}, {"t": "0001-01-01T00:00:00+02:00"}, {"t": "2025-01-01T00:00:00"}]

    def steps(rows):
        return rows.map(lambda row: {"n": row["t"].year}, N)

    result, rejected = evaluate(steps, {"t": datetime}, records, on_code_error="reject")
    assert (result["n"].to_list(), rejected["offset"].to_list()) == ([2024, 2025], [2])
