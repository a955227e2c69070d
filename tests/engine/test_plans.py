"""What the planner makes of a job: fused steps, keys, and columns of any name."""

from random import Random

import polars as pl
import pytest
from polars import col

import tidemill as tm
from tests.engine.cluster import Cluster
from tests.engine.driver import Driver
from tests.engine.evaluating import rows_of
from tidemill.stream import dataflow

SCHEMA = {"k": str, "n": int, "l": list[int]}


def test_row_wise_steps_fuse_into_one_query_with_the_combiner(monkeypatch):
    def queries_run(length):
        def steps(rows):
            for _ in range(length):
                rows = rows.with_columns(col("n") + 1).rename({"k": "j"}).rename({"j": "k"})
            return rows.explode("l").group_by("k").reduce(n=tm.sum("n"))

        calls = []
        monkeypatch.setattr(dataflow, "collect", lambda rows, *_: calls.append(rows) or rows.collect())
        assert rows_of(steps, SCHEMA, [{"k": "a", "n": 0, "l": [1, 2]}]) == [("a", 2 * length)]
        return len(calls)

    assert queries_run(1) == queries_run(10) == 1


def test_a_shared_step_runs_once():
    seen = []
    job = tm.Job("shared")
    shared = job.stream("rows", SCHEMA).map(lambda row: seen.append(row["n"]) or row, SCHEMA)
    job.query("count", shared.reduce(n=tm.count()))
    job.query("twice", shared.union(shared).select("n"))
    results = job.evaluate(rows=[{"n": 7}])
    assert (seen, results["count"].rows(), results["twice"].rows()) == ([7], [(1,)], [(7,), (7,)])


@pytest.mark.parametrize(
    ("steps", "key", "tables"),
    [
        (lambda counts: counts, ("k",), 1),
        (lambda counts: counts.filter(col("n") > 1).with_columns(col("n") * 2), ("k",), 1),
        (lambda counts: counts.rename({"k": "n", "n": "k"}), ("n",), 1),
        (lambda counts: counts.select("n", word="k"), ("word",), 1),
        (lambda counts: counts.drop("k"), None, 2),
        (lambda counts: counts.with_columns(col("k").str.head(1)), None, 2),
        (lambda counts: counts.with_columns(k="n"), None, 2),
        (lambda counts: counts.with_columns(l=[1, 2]).explode("l"), None, 2),
        (lambda counts: counts.union(counts), None, 2),
    ],
)
def test_a_key_survives_only_unchanged_and_then_serving_needs_no_table(steps, key, tables):
    job = tm.Job("keys")
    job.query("q", job.stream("rows", SCHEMA).group_by("k").reduce(n=tm.count()).pipe(steps))
    assert (job.plan().queries["q"].key, len(job.plan().tables)) == (key, tables)


@pytest.mark.parametrize("steps", [lambda rows: rows, lambda rows: rows.group_by("k", "n").reduce()])
def test_a_duplicate_of_a_stated_key_stops_the_job(tmp_path, steps):
    job = tm.Job("keys")
    job.query("q", steps(job.stream("rows", {"k": str, "n": int})), key="k")
    with Driver(job, tmp_path) as driver:
        driver.send("rows", [{"k": "a", "n": 1}])
        with pytest.raises(tm.DataError, match=r"'q' has two rows with the key \{'k': 'a'\}"):
            driver.send("rows", [{"k": "a", "n": 2}])
        driver.restart()
        assert driver.rows("q") == [("a", 1)]


def test_selectors_see_only_the_columns_of_the_job():
    def steps(rows):
        return rows.select(pl.sum_horizontal(pl.selectors.integer()), pl.last().alias("last"), all=pl.struct(pl.all()))

    assert rows_of(steps, {"a": int, "b": int}, [{"a": 10, "b": 20}]) == [(30, 20, {"a": 10, "b": 20})]


@pytest.mark.parametrize(
    "name", ["a b", "it's", 'a "b"', "a\\b", "é.x", "^a", "_n.0", "_n.input", "len", "literal", "order", "self", "f0"]
)
def test_a_column_may_have_an_odd_name(store, name):
    job = tm.Job("names")
    rows = job.stream("rows", {"k": int, "v": int}).rename({"k": name}).require(col(name) > 0, "not positive")
    sums = rows.group_by(name).reduce(n=tm.sum("v"))
    job.query("as_key", sums)
    job.query("as_output", rows.group_by("v").reduce(**{name: tm.count(name)}, n=tm.count()))
    job.query("no_key", sums.union(sums))
    job.query("other_key", sums, key=["n", name])
    job.query("python", sums.map(lambda row: {"n": row[name]}, {"n": int}))
    job.query("stream", rows.filter(**{name: 5}).with_columns(**{name: 6}).drop("v"), history="1h")
    cluster = Cluster(job, store, Random(0), shards=4, memory=64)
    for record in (b'{"k": 5, "v": 1}', b'{"k": 5, "v": 1}', b'{"k": 0}'):
        cluster.send("rows", [record])
    cluster.sync()
    expected = {
        "as_key": [{name: 5, "n": 2}],
        "as_output": [{"v": 1, name: 2, "n": 2}],
        "no_key": [{name: 5, "n": 2}] * 2,
        "other_key": [{name: 5, "n": 2}],
        "python": [{"n": 5}],
        "stream": [{name: 6}] * 2,
    }
    for query, wanted in expected.items():
        assert cluster.frame(query).drop("_id", strict=False).to_dicts() == wanted
        assert [{key: row[key] for key in row if key != "_id"} for row in cluster.replayed_sink(query)] == wanted


def test_sink_keys_tell_null_nan_and_infinity_apart_and_the_zeros_not(store):
    job = tm.Job("floats")
    counts = job.stream("rows", {"x": str}).group_by(col("x").cast(pl.Float64)).reduce(n=tm.count())
    job.query("negated", counts.select(-col("x")), key="x")
    cluster = Cluster(job, store, Random(0), shards=1, memory=1 << 30)
    cluster.send("rows", [b"{}", *(b'{"x": "%b"}' % x for x in (b"NaN", b"inf", b"-inf", b"0", b"1.5"))])
    keys = {key for key, _ in cluster.sunk["negated"]}
    assert keys == {b'{"x":%b}' % x for x in (b"null", b'"NaN"', b'"inf"', b'"-inf"', b"0.0", b"-1.5")}
