"""What the random jobs do not reach: limits of types, and the rules of SQL spelled out."""

import math
from datetime import timedelta
from decimal import Decimal

import polars as pl
import pytest

import tidemill as tm
from tests.engine.driver import Driver, merge_as_if_large
from tests.engine.evaluating import rows_of
from tests.engine.samples import SAMPLES, picked, with_null
from tidemill.encoding import encode_keys

ALL = {"rows": tm.count(), "n": tm.count("v"), **{f.__name__: f("v") for f in (tm.sum, tm.mean, tm.min, tm.max)}}


def test_nulls_are_skipped_and_no_values_give_null_except_a_count():
    records = [{"k": "some", "v": 1}, {"k": "some"}, {"k": "some", "v": 4}, {"k": "none"}, {"v": 0}]
    assert rows_of(lambda rows: rows.group_by("k").reduce(**ALL), {"k": str, "v": int}, records) == [
        ("none", 1, 0, None, None, None, None),
        ("some", 3, 2, 5, 2.5, 1, 4),
        (None, 1, 1, 0, 0.0, 0, 0),
    ]


def test_a_global_aggregate_has_its_row_before_any_record():
    assert rows_of(lambda rows: rows.reduce(**ALL), {"v": int}, []) == [(0, 0, None, None, None, None)]
    assert rows_of(lambda rows: rows.reduce(n=tm.count()).reduce(n=tm.count()), {"v": int}, []) == [(1,)]


def test_filters_add_up_and_a_null_condition_does_not_hold():
    both = tm.sum("v").filter(pl.col("v") > 1).filter("ok")
    records = [{"v": 1, "ok": True}, {"v": 2, "ok": True}, {"v": 4}, {"v": 8, "ok": False}]
    assert rows_of(lambda rows: rows.reduce(v=both), {"v": int, "ok": bool}, records) == [(2,)]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pl.Int8, 127),
        (int, 2**63 - 1),
        (int, -(2**63)),
        (pl.UInt64, 2**64 - 1),
        (pl.Int128, 2**100),
        (pl.Decimal(3, 2), Decimal("9.99")),
        (bool, True),
        (timedelta, timedelta(days=9)),
    ],
    ids=str,
)
def test_sums_do_not_wrap(kind, value):
    def steps(rows):
        return rows.group_by("k").reduce(v=tm.sum("v")).reduce(v=tm.sum("v"))

    assert rows_of(steps, {"k": int, "v": kind}, [{"k": n % 2, "v": value} for n in range(6)]) == [(value * 6,)]


@pytest.mark.parametrize("keys", [[], ["k"]], ids=["global", "grouped"])
@pytest.mark.parametrize("aggregator", [tm.sum, tm.mean])
@pytest.mark.parametrize(("kind", "value"), [(pl.Int128, 2**126), (Decimal, Decimal(85 * 10**27))], ids=str)
def test_a_sum_that_no_type_holds_stops_the_job(keys, aggregator, kind, value):
    with pytest.raises(tm.CodeError, match=r"test_aggregators\.py:\d+"):
        rows_of(lambda rows: rows.group_by(keys).reduce(v=aggregator("v")), {"k": int, "v": kind}, [{"v": value}] * 4)


def test_the_mean_of_durations_is_a_duration():
    records = [{"v": timedelta(seconds=1)}, {"v": timedelta(seconds=2)}]
    assert rows_of(lambda rows: rows.reduce(v=tm.mean("v")), {"v": timedelta}, records) == [(timedelta(seconds=1.5),)]


def test_nan_is_greater_than_any_number():
    records = [{"k": 1, "v": 1.0}, {"k": 1, "v": math.nan}, {"k": 1, "v": math.inf}, {"k": 2, "v": math.nan}]
    extremes = {"least": tm.min("v"), "most": tm.max("v")}
    rows = rows_of(lambda rows: rows.group_by("k").reduce(**extremes), {"k": int, "v": float}, records)
    assert repr(rows) == "[(1, 1.0, nan), (2, nan, nan)]"


@pytest.mark.parametrize("name", [name for name, column in SAMPLES.items() if not column.dtype.is_nested()])
@pytest.mark.parametrize("large", [False, True])
def test_extremes_of_every_plain_type_across_commits(tmp_path, monkeypatch, name, large):
    if large:
        merge_as_if_large(monkeypatch)
    column = SAMPLES[name]
    job = tm.Job("extremes")
    rows = job.stream("rows", {"index": int}).select(v=picked(name, pl.col("index")))
    job.query("global", rows.reduce(least=tm.min("v"), most=tm.max("v")))
    job.query("grouped", rows.group_by(k=1).reduce(least=tm.min("v"), most=tm.max("v")).drop("k"))
    with Driver(job, tmp_path, memory=64) as driver:
        for indices in ([1, None], [None], range(len(column)), [1]):
            driver.send("rows", [{"index": index} for index in indices])
        expected = pl.DataFrame({"least": column.head(1), "most": column.tail(1)})
        assert driver.frame("global").equals(expected)
        assert driver.frame("grouped").equals(expected)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("large", [False, True])
def test_every_type_is_a_key_of_every_keyed_step(tmp_path, monkeypatch, name, large):
    if large:
        merge_as_if_large(monkeypatch)
    column = with_null(name)
    job = tm.Job("types")
    counts = job.stream("rows", {"index": int}).group_by(k=picked(name, pl.col("index"))).reduce(n=tm.count())
    job.query("counts", counts)
    job.query("by_other_key", counts, key=["k", "n"])
    job.query("with_no_key", counts.union(counts.filter(False)))
    records = [{"index": index} for index in [None, *range(len(column) - 1)]]
    with Driver(job, tmp_path, memory=64, shards=2) as driver:
        for part in (records, records[::2], records[1::2]):
            driver.send("rows", part)
        expected = column.to_frame("k").with_columns(n=pl.lit(2, pl.Int64))
        assert driver.frame("counts").equals(expected)
        assert driver.frame("by_other_key").equals(expected)
        assert sorted(encode_keys(driver.frame("with_no_key"), ["k", "n"])) == list(encode_keys(expected, ["k", "n"]))
