"""Every aggregator against plain Python, on a stream and on a table; sketches; and users' own."""

import math
import statistics
from datetime import date
from decimal import Decimal

import polars as pl
import pytest
from polars import col

import tidemill as tm
from tidemill.testing import Driver, check_aggregator

SAMPLES = {
    "int": (int, [3, None, -1, 3, 7]),
    "float": (float, [2.5, None, -1.0, 2.5, 1e3]),
    "bool": (bool, [True, None, False, True, False]),
    "str": (str, ["b", None, "", "b", "é"]),
    "date": (date, [date(2024, 1, 2), None, date(1969, 1, 1), date(2024, 1, 2), date(2030, 1, 1)]),
    "decimal": (Decimal, [Decimal("1.5"), None, Decimal(-1), Decimal("1.5"), Decimal(9)]),
    "list": (list[int], [[2], None, [], [2], [2, 1]]),
    "record": ({"a": int}, [{"a": 2}, None, {"a": -1}, {"a": 2}, {"a": 5}]),
}


def comparable(value):
    return value["a"] if isinstance(value, dict) else value


def cases(kind, on_table):
    """Each aggregator of `x` that takes this kind of value, and what it makes of some values."""
    made = {
        "count": (tm.count("x"), len),
        "n_unique": (tm.n_unique("x"), lambda xs: len(set(map(repr, xs)))),
        "min": (tm.min("x"), lambda xs: min(xs, key=comparable)),
        "max": (tm.max("x"), lambda xs: max(xs, key=comparable)),
        "min_by": (tm.min_by("x", -col("id")), lambda xs: xs[-1]),
        "max_by": (tm.max_by("x", -col("id")), lambda xs: xs[0]),
        "first": (tm.first("x"), lambda xs: xs[0]),
        "last": (tm.last("x"), lambda xs: xs[-1]),
        "collect": (tm.collect("x"), list),
        "quantile": (tm.quantile("x", 0.5), lambda xs: sorted(xs, key=comparable)[(len(xs) - 1) // 2]),
    }
    if not on_table:
        made["approx_n_unique"] = tm.approx_n_unique("x"), made["n_unique"][1]
    if kind in ("int", "float", "decimal"):
        made["sum"] = tm.sum("x"), sum
        for name, function in {"mean": statistics.mean, "var": statistics.variance, "std": statistics.stdev}.items():
            made[name] = getattr(tm, name)("x"), lambda xs, function=function: pytest.approx(float(function(xs)))
        if not on_table:
            made["approx_quantile"] = tm.approx_quantile("x", 0.5), statistics.median_low
    if kind == "bool":
        made |= {"any": (tm.any("x"), any), "all": (tm.all("x"), all)}
    return made


@pytest.mark.parametrize("on_table", [False, True])
@pytest.mark.parametrize("kind", SAMPLES)
def test_each_skips_nulls_and_what_its_filter_drops(kind, on_table):
    (dtype, values), made, job = SAMPLES[kind], cases(kind, on_table), tm.Job("test")
    schema = {"id": int, "x": dtype, "wanted": bool}
    rows = job.table("rows", schema, key="id") if on_table else job.stream("rows", schema)
    job.query("all", rows.reduce(**{name: each.filter("wanted") for name, (each, _) in made.items()}))
    nothing = {name: 0 if name == "count" or "unique" in name else None for name in made}

    def expected(some):
        return [{name: of([x for x in some if x is not None]) for name, (_, of) in made.items()}]

    with Driver(job) as driver:
        assert driver.rows("all") == [nothing]
        driver.send("rows", [{"id": -1, "x": values[0], "wanted": False}, {"id": -2, "x": values[0]}])
        assert driver.rows("all") == [nothing]
        records = [{"id": n, "x": x, "wanted": True} for n, x in enumerate(values)]
        driver.send("rows", records[:2])
        driver.restart()
        driver.send("rows", records[2:])
        assert driver.rows("all") == expected(values)
        if on_table:
            driver.send("rows", [{"id": n, "_op": "delete"} for n in (0, 4)])
            assert driver.rows("all") == expected(values[1:4])
            driver.send("rows", [{"id": n, "_op": "delete"} for n in (2, 3)])
            assert driver.rows("all") == [nothing]


def test_floats_leave_no_residue():
    job = tm.Job("test")
    rows = job.table("rows", {"id": int, "x": float}, key="id", format="msgpack")
    job.query("all", rows.reduce(sum=tm.sum("x"), mean=tm.mean("x"), max=tm.max("x"), min=tm.min("x")))
    with Driver(job) as driver:
        driver.send("rows", [{"id": n, "x": x} for n, x in enumerate([1e20, 1.0, math.nan])])
        assert repr(driver.frame("all").rows()) == "[(nan, nan, nan, 1.0)]"
        driver.restart()
        driver.send("rows", [{"id": n, "_op": "delete"} for n in (0, 2)])
        assert driver.frame("all").rows() == [(1.0, 1.0, 1.0, 1.0)]


def test_sketches_take_over_from_exact_values_and_survive_restarts():
    job = tm.Job("test")
    groups = job.stream("rows", {"key": str, "x": int}).group_by("key")
    job.query("all", groups.reduce(n=tm.approx_n_unique("x"), p90=tm.approx_quantile("x", 0.9)))
    with Driver(job) as driver:
        driver.send("rows", [{"key": "few", "x": 1}])
        for start, end in [(0, 256), (256, 257), (257, 300), (300, 20_000), (20_000, 20_001)]:
            driver.send("rows", [{"key": "many", "x": x} for x in range(start, end)])
            driver.restart()
            few, many = driver.frame("all").rows()
            assert few == ("few", 1, 1.0)
            assert many[1:] == (pytest.approx(end, rel=0.03), pytest.approx(0.9 * end, rel=0.03))


ROWS = [{"x": x} for x in (5, -3, 8, 1, 13, 2)]


@pytest.mark.parametrize(
    "lawful",
    [
        tm.Aggregator("x", pl.Expr.max),
        tm.Aggregator(col("x") ** 2, pl.Expr.sum, pl.Expr.sqrt, scale=lambda partial, weight: partial * weight),
        tm.Aggregator("x", pl.Expr.bitwise_or),
    ],
)
def test_a_lawful_aggregator_passes_and_follows_a_table(lawful):
    check_aggregator(lawful, ROWS, trials=10)
    job = tm.Job("test")
    job.query("table", job.table("changes", {"id": int, "x": int}, key="id").reduce(y=lawful))
    job.query("stream", job.stream("rest", {"x": int}).reduce(y=lawful))
    with Driver(job) as driver:
        driver.send("changes", [{"id": n, **row} for n, row in enumerate(ROWS)])
        driver.send("changes", [{"id": n, "_op": "delete"} for n in (4, 5)])
        driver.send("rest", ROWS[:4])
        assert driver.rows("table") == driver.rows("stream") != [{"y": None}]


@pytest.mark.parametrize(
    ("lawless", "law"),
    [
        (tm.Aggregator("x", pl.Expr.first), "in another order|in batches|came and went"),
        (tm.Aggregator("x", pl.Expr.mean), "in batches"),
        (tm.Aggregator("x", pl.Expr.count), "it fails"),
        (tm.Aggregator(col("x").abs(), pl.Expr.count), "in batches"),
        (tm.Aggregator("x", pl.Expr.max, scale=lambda partial, weight: partial * weight), "came and went"),
    ],
)
def test_a_lawless_aggregator_is_caught(lawless, law):
    with pytest.raises(AssertionError, match=law):
        check_aggregator(lawless, ROWS)
