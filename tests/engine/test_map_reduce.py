"""Classic MapReduce on plain Python data, and the other steps that get whole groups."""

import asyncio
import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import permutations
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

import tidemill as tm
from tests.engine.evaluating import evaluate, rows_of
from tidemill.stream.awaiting import CONCURRENT_CALLS
from tidemill.testing import Driver

LINES, N = {"line": str}, {"n": int}


@dataclass
class Visit:
    page: str
    times: list


class Point(NamedTuple):
    x: int
    y: float


VALUES = [
    *(b"\0\xff", "", 2**70, -(2**63), 1.5, math.inf, True, (1, ("a", b"b")), [1, [2]], {1, "a"}, frozenset({(1, 2)})),
    *({1: "a", (2, 3): [None]}, Decimal("1.10"), date(2024, 2, 29), timedelta(-1, 5), datetime(2024, 1, 1, 1, 1, 1, 1)),
    *(datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Oslo"))),
    *(Visit("/", [1]), Point(1, 2.0), Counter("aab"), defaultdict(list, a=[1]), deque([1, 2], maxlen=2)),
]


def words(row):
    for word in row["line"].split():
        yield word, 1


def total(key, values):
    return sum(values)


def any_one(key, values):
    return values[0]


def counted(lines):
    return lines.map_reduce(words, total, combiner=total)


def job_of(steps, schema, **options):
    job = tm.Job("test")
    job.query("result", steps(job.stream("rows", schema, **options)))
    return job


def exactly(value):
    return type(value), value, sorted(map(repr, value)) if isinstance(value, set) else repr(value)


@pytest.mark.parametrize("combiner", [None, any_one])
def test_keys_and_values_come_back_as_they_went_in(combiner):
    def mapper(row):
        yield row["n"], VALUES[row["n"]]
        yield ("as key", VALUES[row["n"]]), row["n"]

    def check(driver):
        pairs = [(row["key"], row["value"]) for row in driver.rows("result")]
        given = {key: exactly(value) for key, value in pairs if isinstance(key, int)}
        as_keys = {value: exactly(key[1]) for key, value in pairs if isinstance(key, tuple)}
        assert given == as_keys == dict(enumerate(map(exactly, VALUES)))

    with Driver(job_of(lambda rows: rows.map_reduce(mapper, any_one, combiner), N)) as driver:
        for _ in range(2):  # The second time, the reducer gets values from the store.
            driver.send("rows", [{"n": n} for n in range(len(VALUES))])
            check(driver)
            driver.restart()
            check(driver)


@pytest.mark.parametrize("combiner", [None, lambda key, lists: [item for each in lists for item in each]])
def test_a_list_that_is_changed_in_place_is_kept_as_it_was_given(combiner):
    def mapper(row):
        growing = []
        for n in range(3):
            growing.append(n)
            yield "key", growing

    def reducer(key, lists):
        size = sum(map(len, lists))
        lists[0].clear()
        return size

    with Driver(job_of(lambda rows: rows.map_reduce(mapper, reducer, combiner), N)) as driver:
        for sent in (1, 2, 3):
            driver.send("rows", [{"n": 0}])
            assert driver.rows("result") == [{"key": "key", "value": 6 * sent}]


@pytest.mark.parametrize(
    ("value", "way_out"),
    [
        (object(), "Use numbers, text"),
        (np.float64(1), "Call its tolist"),
        (defaultdict(lambda: 1), "Make a dict of it"),
        ((n for n in ()), "Make a list of it"),
    ],
)
def test_what_would_not_come_back_is_refused_at_once(value, way_out):
    with pytest.raises(tm.CodeError, match=f"test_map_reduce.py.*{way_out}"):
        evaluate(lambda rows: rows.map_reduce(lambda row: [(1, 1)], lambda key, values: value), N, [{"n": 1}])


@pytest.mark.parametrize("combiner", [None, total])
def test_keys_of_different_types_stay_apart_however_batches_are_cut(combiner):
    keys = [1, 1.0, "1", True]
    job = job_of(lambda rows: rows.map_reduce(lambda row: [(keys[row["n"]], 1)], total, combiner), N)
    sent = 0
    with Driver(job) as driver:
        for number, order in enumerate(permutations(range(4))):
            cuts = [0, *(place for place in (1, 2, 3) if number >> (place - 1) & 1)]
            for start, end in zip(cuts, [*cuts[1:], 4], strict=True):
                driver.send("rows", [{"n": n} for n in order[start:end] * 2])
            sent += 2
            assert {repr(row["key"]): row["value"] for row in driver.rows("result")} == dict.fromkeys(
                map(repr, keys), sent
            )


def test_the_zeros_are_one_key_and_so_are_nans_and_reordered_dicts():
    keys = [-0.0, 0.0, math.nan, -math.nan, (-0.0,), (0.0,), {"a": 1, "b": 2}, {"b": 2, "a": 1}]
    rows = rows_of(lambda rows: rows.map_reduce(lambda row: [(key, 1) for key in keys], total), N, [{"n": 1}])
    assert sorted(map(repr, rows)) == ["((0.0,), 2)", "(0.0, 2)", "(nan, 2)", "({'a': 1, 'b': 2}, 2)"]


def test_a_record_that_the_mapper_fails_on_is_rejected_whole():
    def mapper(row):
        for word in row["line"].split():
            yield word, 1 // (word != "bad")

    lines = [{"line": "a a"}, {"line": "a b bad"}, {"line": "a"}]
    result, rejected = evaluate(
        lambda rows: rows.map_reduce(mapper, total, total), LINES, lines, on_code_error="reject"
    )
    assert result.rows() == [("a", 3)]
    assert rejected["offset"].to_list() == [2]


def test_a_failing_combiner_stops_the_job_and_names_the_key():
    with pytest.raises(tm.CodeError, match=r'(?s)ZeroDivisionError.*"key":"a"'):
        evaluate(
            lambda rows: rows.map_reduce(words, total, lambda key, values: 1 / 0),
            LINES,
            [{"line": "a a"}],
            on_code_error="reject",
        )


def test_collate_follows_its_table_and_is_served_in_the_order_it_gave():
    job = job_of(lambda rows: counted(rows).collate(lambda table: table.sort("value", descending=True).head(2)), LINES)
    with Driver(job) as driver:
        assert driver.rows("result") == []
        driver.send("rows", [{"line": "a b b c c c"}])
        assert driver.frame("result").rows() == [("c", 3), ("b", 2)]
        driver.restart()
        driver.send("rows", [{"line": "a a a"}])
        assert driver.frame("result").rows() == [("a", 4), ("c", 3)]


def test_collate_is_called_on_an_empty_table():
    assert rows_of(lambda rows: counted(rows).collate(lambda table: table.select(n=pl.len())), LINES, []) == [(0,)]


@pytest.mark.parametrize("keys", [[-1.5, 0.5, 10.0], [("aa", "b"), ("aa", "cccc"), ("b", "a")], [("aa", -1), ("b", 1)]])
def test_collate_gets_untyped_keys_in_order_and_gives_them_back(keys):
    def steps(rows):
        return rows.map_reduce(lambda row: [(key, 1) for key in keys], total).collate(lambda table: table)

    assert rows_of(steps, N, [{"n": 1}]) == [(key, 1) for key in keys]


def test_collate_needs_no_schema_for_lists():
    def steps(rows):
        lists = rows.map_reduce(words, lambda key, values: values)
        return lists.collate(lambda table: table.with_columns(pl.col("value").list.sum()))

    assert rows_of(steps, LINES, [{"line": "a b a"}]) == [("a", 2), ("b", 1)]


def test_a_failing_collator_stops_the_job():
    with pytest.raises(tm.CodeError, match=r"test_map_reduce.py:\d+: ZeroDivisionError.*\n.*the whole table"):
        evaluate(lambda rows: counted(rows).collate(lambda table: 1 / 0, N), LINES, [{"line": "a"}])


def test_cogroup_gets_both_sides_and_takes_back_what_it_gave():
    def sizes(key, left, right):
        yield {"key": key, "left": len(left), "right": len(right)}

    job = tm.Job("test")
    sides = job.table("left", {"id": int, "k": str}, key="id"), job.stream("right", {"k": str})
    job.query("sizes", sides[0].cogroup(sides[1], "k", sizes, {"key": str, "left": int, "right": int}), key="key")
    with Driver(job) as driver:
        driver.send("left", [{"id": 1, "k": "a"}, {"id": 2, "k": "b"}, {"id": 3}])
        driver.send("right", [{"k": "b"}, {"k": "b"}, {"k": None}])
        assert driver.frame("sizes").rows() == [("a", 1, 0), ("b", 1, 2), (None, 1, 1)]
        driver.restart()
        driver.send("left", [{"id": 1, "_op": "delete"}, {"id": 2, "_op": "delete"}])
        assert driver.frame("sizes").rows() == [("b", 0, 2), (None, 1, 1)]


@pytest.mark.parametrize(
    ("keep", "expected"), [("first", [(1, "b"), (2, "x")]), ("last", [(1, None), (2, "x")]), ("none", [(2, "x")])]
)
def test_unique_goes_by_arrival_across_restarts(keep, expected):
    with Driver(job_of(lambda rows: rows.unique("n", keep=keep), N | LINES)) as driver:
        driver.send("rows", [{"n": 1, "line": "b"}, {"n": 1, "line": "a"}])
        driver.restart()
        driver.send("rows", [{"n": 2, "line": "x"}, {"n": 1}])
        assert driver.frame("result").rows() == expected


@pytest.mark.parametrize("step", ["mapper", "reducer", "cogroup", "process"])
def test_async_functions_run_together_up_to_a_bound(step):
    running = Counter()

    async def wait():
        running["now"] += 1
        running["most"] = max(running.values())
        await asyncio.sleep(0.001)
        running["now"] -= 1

    async def mapper(row):
        await wait()
        yield row["n"], 1

    async def reducer(key, values):
        await wait()
        return len(values)

    async def of_group(key, rows, other):
        await wait()
        yield {"key": key, "value": len(rows)}

    pair = {"key": int, "value": int}
    steps = {
        "mapper": lambda rows: rows.map_reduce(mapper, total, total),
        "reducer": lambda rows: rows.map_reduce(lambda row: [(row["n"], 1)], reducer, reducer),
        "cogroup": lambda rows: rows.cogroup(rows, "n", of_group, pair),
        "process": lambda rows: rows.group_by("n").process(of_group, pair),
    }
    assert sorted(rows_of(steps[step], N, [{"n": n} for n in range(300)])) == [(n, 1) for n in range(300)]
    assert running["most"] == CONCURRENT_CALLS
