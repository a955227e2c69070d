"""`map`, `flat_map` and `map_batches`."""

import asyncio
import enum
from dataclasses import dataclass
from functools import partial
from itertools import count
from uuid import UUID

import numpy as np
import polars as pl
import pytest

import tidemill as tm
from tests.engine.driver import Driver
from tests.engine.evaluating import rows_of

N = {"n": int}
RECORDS = [{"n": 1}, {"n": 2}]


async def double(row):
    await asyncio.sleep(0)
    return {"n": row["n"] * 2}


async def double_frame(frame):
    return frame * 2


async def yield_double(row):
    yield await double(row)


async def list_double(row):
    return [await double(row)]


class Doubler:
    async def __call__(self, row):
        return await double(row)


@pytest.mark.parametrize(
    ("step", "function"),
    [
        ("map", double),
        ("map", partial(double)),
        ("map", Doubler()),
        ("flat_map", yield_double),
        ("flat_map", list_double),
        ("map_batches", double_frame),
    ],
)
def test_async_functions_on_streams_and_tables(step, function):
    assert rows_of(lambda rows: getattr(rows, step)(function, N), N, RECORDS) == [(2,), (4,)]
    assert rows_of(lambda rows: getattr(rows.reduce(n=tm.sum("n")), step)(function, N), N, RECORDS) == [(6,)]


def test_async_calls_overlap_and_keep_their_order():
    second_began = asyncio.Event()

    async def meet(row):
        if row["n"] == 2:
            second_began.set()
        await second_began.wait()
        return row

    assert rows_of(lambda rows: rows.map(meet, N), N, RECORDS) == [(1,), (2,)]


def reuse(row):
    result = {"seen": []}
    for n in range(row["n"]):
        result["n"] = n
        result["seen"].append(n)
        yield result


async def reuse_async(row):
    for result in reuse(row):
        yield result


@pytest.mark.parametrize("function", [reuse, reuse_async])
def test_a_generator_may_yield_one_dict_again_and_again(function):
    assert rows_of(lambda rows: rows.flat_map(function, N), N, [{"n": 2}]) == [(0,), (1,)]
    assert rows_of(lambda rows: rows.flat_map(function, {"seen": list[int]}), N, [{"n": 2}]) == [([0],), ([0, 1],)]


def test_flat_map_may_give_nothing():
    assert rows_of(lambda rows: rows.flat_map(lambda row: [row] if row["n"] > 1 else None, N), N, RECORDS) == [(2,)]


def test_a_source_with_no_schema_gives_whole_records(tmp_path):
    (path := tmp_path / "rows.jsonl").write_text('{"a \\"b\\"": {"c": [1, "x"]}}\n{"n": 2}\n')
    texts = rows_of(lambda rows: rows.map(lambda row: {"text": repr(row)}, {"text": str}), None, path)
    assert texts == [("""{'a "b"': {'c': [1, 'x']}}""",), ("{'n': 2}",)]


@pytest.mark.parametrize("schema", [None, {"l": list[int]}], ids=["no schema", "schema"])
def test_a_function_that_changes_its_row_affects_no_other_step(schema):
    def spoil(row):
        row["l"].append(0)
        return row

    def steps(rows):
        return rows.map(spoil, {"l": list[int]}).union(rows.map(spoil, {"l": list[int]}))

    records = [{"l": [1]}]
    assert rows_of(steps, schema, records) == [([1, 0],), ([1, 0],)]
    assert records == [{"l": [1]}]


def test_values_of_the_declared_types_are_taken():
    size = enum.Enum("Size", {"SMALL": "s"})

    @dataclass
    class Point:
        x: int

    row = {"size": size.SMALL, "id": UUID(int=0), "at": Point(1), "x": np.float64(0.5), "n": np.int64(3)}
    schema = {"size": size, "id": UUID, "at": Point, "x": float, "n": int}
    expected = ("s", str(UUID(int=0)), {"x": 1}, 0.5, 3)
    assert rows_of(lambda rows: rows.map(lambda _: row, schema), N, [{}]) == [expected]


def test_rows_keep_their_order_across_slices():
    def steps(rows):
        return rows.flat_map(lambda row: [row] * (row["n"] % 3), N)

    expected = [(n,) for n in range(10_000) for _ in range(n % 3)]
    assert rows_of(steps, N, pl.DataFrame({"n": range(10_000)})) == expected


@pytest.mark.parametrize("memory", [64, 1 << 30], ids=["from the store", "from memory"])
def test_a_step_on_a_table_retracts_what_it_gave_before(tmp_path, memory):
    calls = count(1)
    job = tm.Job("remember")
    counts = job.stream("rows", {"k": str}).group_by("k").reduce(n=tm.count())
    stamped = counts.map(lambda row: {"call": next(calls)}, {"call": int})
    job.query("calls", stamped.reduce(rows=tm.count(), total=tm.sum("call")))
    with Driver(job, tmp_path, memory=memory) as driver:
        for key in "abaa":
            driver.send("rows", [{"k": key}])
            driver.restart()
        assert driver.rows("calls") == [(2, 2 + 4)]
