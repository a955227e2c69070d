"""Joins give what Polars's own gives, and one that owes more than a commit can take goes on in the next."""

from random import Random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tidemill as tm
from tests.engine.cluster import Cluster
from tests.engine.driver import Driver
from tests.kafka.conftest import data  # noqa: F401

HOWS = ["inner", "left", "right", "full", "semi", "anti"]
LEFT = pl.DataFrame(
    {"id": [1, 2, 3, 4, 5, 6], "k": [1, 1, 2, None, 4, -1], "t": ["a", "b", "a", "a", None, "a"], "v": list("uvwxyz")},
    schema_overrides={"k": pl.Int16},
)
RIGHT = pl.DataFrame(
    {"id": [1, 2, 3, 7, 8, 9], "k": [1, 1, 3, None, 4, 255], "t": ["a", "a", "a", "a", None, "a"], "v": range(6)},
    schema_overrides={"k": pl.UInt8},
)
WAYS = [
    {"on": "k"},
    {"on": ["k", "t"], "coalesce": True},
    {"on": "id", "coalesce": False, "suffix": "2"},
    {"left_on": "k", "right_on": "id"},
    {"left_on": "id", "right_on": "k", "coalesce": True},
    {"left_on": ["id", "k"], "right_on": ["k", "id"], "coalesce": True},
    {"left_on": pl.col("id") + 1, "right_on": "id", "coalesce": False},
]


@pytest.mark.parametrize("kind", ["table", "stream", "frame", "itself"])
@pytest.mark.parametrize("how", HOWS)
def test_a_join_is_that_of_polars(tmp_path, how, kind):
    job = tm.Job("joins")
    left = job.table("left", LEFT.schema, key="id")
    others = {
        "table": lambda: job.table("right", RIGHT.schema, key="id"),
        "stream": lambda: job.stream("right", RIGHT.schema),
        "frame": lambda: RIGHT,
        "itself": lambda: left,
    }
    right = others[kind]()
    for number, way in enumerate(WAYS):
        job.query(f"q{number}", left.join(right, how=how, **way))
    with Driver(job, tmp_path) as driver:
        driver.send("left", [*LEFT.with_columns(pl.col("k").reverse()).to_dicts(), {"id": 7, "k": 3}])
        if kind in ("table", "stream"):
            driver.send("right", RIGHT)
        driver.send("left", [*LEFT.to_dicts(), {"id": 7, "_op": "delete"}])
        for number, way in enumerate(WAYS):
            expected = LEFT.join(LEFT if kind == "itself" else RIGHT, how=how, **way)
            assert_frame_equal(driver.frame(f"q{number}"), expected, check_row_order=False, check_dtypes=False)
            assert driver.frame(f"q{number}").schema == expected.schema, way


def test_a_join_is_served_under_the_keys_of_both_sides():
    job = tm.Job("keys")
    orders = job.table("orders", {"id": int, "customer": int}, key="id")
    customers = job.table("customers", {"id": int, "name": str}, key="id")
    on = {"left_on": "customer", "right_on": "id"}
    for how in HOWS:
        job.query(how, orders.join(customers, how=how, **on))
    job.query("stream", orders.join(job.stream("visits", {"id": int}), **on))
    job.query("lookup", orders.join(pl.DataFrame({"id": [1, 2]}), **on))
    job.query("repeats", orders.join(pl.DataFrame({"id": [1, 1]}), **on))

    assert {name: query.key for name, query in job.plan().own_queries.items()} == {
        **dict.fromkeys(["inner", "left"], ("id", "customer")),
        **dict.fromkeys(["right", "full"], ("id", "id_right")),
        **dict.fromkeys(["semi", "anti", "lookup"], ("id",)),
        **dict.fromkeys(["stream", "repeats"]),
    }


def test_a_join_of_numbers_with_text_is_refused():
    job = tm.Job("types")
    with pytest.raises(tm.PlanError, match="'k' is Int64 on the left, and 'k' is String on the right"):
        job.stream("a", {"k": int}).join(job.stream("b", {"k": str}), on="k")


def chain_of_joins():
    job = tm.Job("chain")
    sales = job.stream("sales", {"id": int, "shop": int})
    shops = job.table("shops", {"shop": int, "city": str}, key="shop")
    cities = job.table("cities", {"city": str, "land": str}, key="city")
    placed = sales.join(shops, on="shop", how="left").join(cities, on="city", how="left")
    job.query("placed", placed, key="id")
    job.query("lands", placed.group_by("land").reduce(n=tm.count()))
    return job


@pytest.mark.parametrize("seed", range(4))
def test_joins_in_a_chain_finish_a_large_update_over_several_commits_and_moves(store, seed):
    random = Random(seed)
    cluster = Cluster(chain_of_joins(), store, random, [1, 4][seed % 2], 1 << 20)
    cluster.send("sales", [b'{"id": %d, "shop": 1}' % number for number in range(1500)])
    cluster.send("cities", [b'{"city": "Oslo", "land": "NO"}', b'{"city": "Lund", "land": "SE"}'])
    cluster.send("shops", [b'{"shop": 1, "city": "Oslo"}'])
    cluster.sync()

    cluster.send("shops", [b'{"shop": 1, "city": "Lund"}'])
    for engine in cluster.engines:
        cluster.step(engine, delay=False)
    assert any(engine.due == 0 for engine in cluster.engines)
    cluster.rebalance()
    cluster.send("cities", [b'{"city": "Lund", "land": "DK"}'])
    cluster.sync()

    assert cluster.frame("lands").rows() == [("DK", 1500)]
    expected = [{"id": number, "shop": 1, "city": "Lund", "land": "DK"} for number in range(1500)]
    assert cluster.frame("placed").sort("id").to_dicts() == expected
    assert sorted(cluster.replayed_sink("placed"), key=lambda row: row["id"]) == expected


def test_replacements_that_come_some_commits_before_their_deletes_are_no_duplicates(tmp_path):
    job = tm.Job("prices")
    prices = job.stream("prices", {"item": int, "season": int})
    current = job.table("current", {"shop": int, "season": int}, key="shop")
    job.query("prices", prices.join(current, on="season"), key="item")
    with Driver(job, tmp_path, memory=1 << 20) as driver:
        for season, count in enumerate([3000, 2000]):  # The smaller season's rows are given first.
            driver.send("prices", [{"item": item, "season": season} for item in range(count)])
            driver.send("current", [{"shop": 1, "season": season}])
            assert driver.rows("prices") == [(item, season, 1) for item in range(count)]


def test_a_duplicate_key_stops_the_job_also_if_a_long_update_brings_it(tmp_path):
    job = tm.Job("duplicates")
    sales = job.stream("sales", {"id": int, "shop": int})
    job.query("sold", sales.join(job.table("shops", {"shop": int, "city": str}, key="shop"), on="shop"), key="id")
    with Driver(job, tmp_path, memory=1 << 20) as driver:
        driver.send("sales", [{"id": number, "shop": 1} for number in [0, *range(3000)]])
        with pytest.raises(tm.DataError, match=r"two rows with the key \{'id': 0\}"):
            driver.send("shops", [{"shop": 1, "city": "Oslo"}])


def test_flights_meet_their_planes_and_airlines(data):  # noqa: F811
    schemas = {
        "flights_2013_01": {"carrier": str, "tailnum": str, "distance": int},
        "planes": {"tailnum": str, "manufacturer": str},
        "airlines": {"carrier": str, "name": str},
    }
    paths = {name: data / "flights" / f"{name}.csv" for name in schemas}
    flights, planes, airlines = (pl.read_csv(paths[name], columns=list(each)) for name, each in schemas.items())
    job = tm.Job("flights")
    flown = job.stream("flights", schemas["flights_2013_01"], format="csv")
    flown = flown.join(job.table("planes", schemas["planes"], key="tailnum", format="csv"), on="tailnum", how="full")
    job.query("flown", flown.join(airlines, on="carrier", how="left"))

    results = job.evaluate(flights=paths["flights_2013_01"], planes=paths["planes"])

    expected = flights.join(planes, on="tailnum", how="full").join(airlines, on="carrier", how="left")
    assert_frame_equal(results["flown"], expected, check_row_order=False)


def shop_job(how="inner", on="shop", key="shop", n=3, ties=False, descending=True, factor=2, versions=2):
    job = tm.Job("shops")
    shops = job.table("shops", {"shop": int, "size": int}, key=key)
    sales = job.stream("sales", {"shop": int, "size": int}).join(shops, on=on, how=how)
    sales = sales.join(pl.DataFrame({"shop": [1], "factor": [factor]}), on="shop")
    job.query("best", sales.top(n, by="size", ties=ties, descending=descending))
    job.query("shops", shops, versions=versions)
    return job


CHANGES = [{"how": "left"}, {"on": "size"}, {"key": "size"}, {"n": 4}, {"ties": True}, {"descending": False}]


@pytest.mark.parametrize("change", [*CHANGES, {"factor": 3}], ids=str)
def test_a_changed_step_is_refused(tmp_path, change):
    for _ in range(2):
        with Driver(shop_job(), tmp_path) as driver:
            driver.send("shops", [{"shop": 1, "size": 1}])
    with pytest.raises(tm.StateError, match="The query 'best' differs"), Driver(shop_job(**change), tmp_path):
        pass


def test_a_full_join_keeps_apart_two_rows_whose_merged_keys_hold_a_null():
    job = tm.Job("nulls")
    left, right = (job.table(name, {"a": int, "b": int, name: int}, key=["a", "b"]) for name in "xy")
    job.query("both", left.join(right, on=["a", "b"], how="full", coalesce=True))

    both = job.evaluate(x=[{"a": 1, "x": 2}], y=[{"a": 1, "y": 3}])["both"]

    assert set(both.rows()) == {(1, None, 2, None), (1, None, None, 3)}
