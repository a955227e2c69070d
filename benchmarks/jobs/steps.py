"""One job for each step. Each ends in one number, which is stated a second time in plain Polars."""

import os
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

import tidemill as tm

EVENTS = {"id": int, "key": str, "value": int, "price": float}
NAMES = {"key": str, "name": str}
ROW = {"n": int}


class Case(NamedTuple):
    steps: Callable[[tm.Job], tm.Relation]  # Gives a column `n`, whose sum is checked.
    expected: Callable[[pl.DataFrame], float]


def events(job):
    return job.stream("events", EVENTS)


def rows(job):
    """A table in which each row is updated about once."""
    return job.table("events", EVENTS, key="id")


def latest(frame):
    return frame.unique("id", keep="last")


def counts(job):
    return events(job).group_by("key").reduce(n=tm.count())


def by_key(source, aggregator, expr, prepare=lambda frame: frame):
    return Case(
        lambda job: source(job).group_by("key").reduce(n=aggregator),
        lambda frame: prepare(frame).group_by("key").agg(n=expr)["n"].sum(),
    )


def pairs(row):
    yield row["key"], row["value"]


def total(key, values):
    return sum(values)


def running_count(key, rows, state):
    state.value = (state.value or 0) + len(rows)
    yield {"n": len(rows)}


def sizes(key, left, right):
    yield {"n": len(left)}


def joined(job, names, how="inner"):
    return events(job).join(names, "key", how).select(n=pl.col("name").is_not_null())


value, price = pl.col("value"), pl.col("price")
CASES = {
    "table": Case(lambda job: rows(job).select(n="value"), lambda frame: latest(frame)["value"].sum()),
    "chain": Case(
        lambda job: counts(job).group_by(size="n").reduce(n=tm.count()), lambda frame: frame["key"].n_unique()
    ),
    "last": by_key(events, tm.last("value"), value.last()),
    "std": by_key(events, tm.std("price"), price.std()),
    "n_unique": by_key(events, tm.n_unique("value"), value.n_unique()),
    "approx_n_unique": by_key(events, tm.approx_n_unique("value"), value.n_unique()),
    "min-of-table": by_key(rows, tm.min("value"), value.min(), latest),
    "float-sum-of-table": by_key(rows, tm.sum("price"), price.sum(), latest),
    "top-per-key": Case(
        lambda job: events(job).top(3, "value", per="key").select(n="value"),
        lambda frame: frame.group_by("key").agg(value.top_k(3).sum())["value"].sum(),
    ),
    "top-of-counts": Case(
        lambda job: counts(job).top(10, "n"), lambda frame: frame["key"].value_counts()["count"].top_k(10).sum()
    ),
    "unique": Case(
        lambda job: events(job).unique("key").select(n="value"),
        lambda frame: frame.unique("key", keep="first")["value"].sum(),
    ),
    "join-streams": Case(lambda job: joined(job, job.stream("names", NAMES)), len),
    "left-join-table": Case(lambda job: joined(job, job.table("names", NAMES, key="key"), "left"), len),
    "map_reduce-combined": Case(
        lambda job: events(job).map_reduce(pairs, total, total, value=int).select(n="value"),
        lambda frame: frame["value"].sum(),
    ),
    "process": Case(lambda job: events(job).group_by("key").process(running_count, ROW), len),
    # These two hand a function all of a key's rows, again whenever they change.
    "map_reduce": Case(
        lambda job: events(job).map_reduce(pairs, total, value=int).select(n="value"),
        lambda frame: frame["value"].sum(),
    ),
    "cogroup": Case(lambda job: events(job).select("key").cogroup(job.stream("names", NAMES), "key", sizes, ROW), len),
}

if name := os.environ.get("STEP"):
    job = tm.Job("bench-step")
    job.query("result", CASES[name].steps(job).reduce(n=tm.sum("n")))
