"""Joins across workers: equal keys meet, a replacement may overtake its delete, an update may take many commits."""

import math
import zlib
from collections import Counter

import msgpack
import pytest

import tidemill as tm
from tests.kafka.deployment import SOON_MISSED
from tests.kafka.waiting import until
from tests.kafka.workers import await_shares

WHOLES = [2**53, 2**53 + 1, None, 2**53, 0, None, 2**53 + 1, 2**53]
REALS = [0.0, -0.0, math.nan, -math.nan, None, None, 1.0, -0.0]


@pytest.mark.parametrize("workers", [1, 3])
def test_equal_keys_meet_however_the_input_is_partitioned(kafka, deploy, workers):
    job = deploy("equal_keys", shards=6)
    rows = [
        {"id": id, "whole": whole, "real": real} for id, (whole, real) in enumerate(zip(WHOLES, REALS, strict=True))
    ]
    by_murmur2 = [{"key": repr(row["whole"]).encode(), "value": msgpack.packb(row)} for row in rows]
    by_crc32 = [record | {"partition": zlib.crc32(record["key"]) % 4} for record in by_murmur2]
    kafka.write(job.inputs["left"], by_murmur2[:4] + by_crc32[4:])
    kafka.write(job.inputs["right"], by_crc32[:4] + by_murmur2[4:])
    worker, *_ = job.start_group(workers)
    worker.sync()

    classes = {"whole": ([[0, 3, 7], [1, 6], [4]], [2, 5]), "real": ([[0, 1, 7], [2, 3], [6]], [4, 5])}
    for key, (groups, nulls) in classes.items():
        found = sorted((row["first"], row["n"]) for row in worker.rows(f"{key}_groups"))
        assert found == sorted((ids[0], len(ids)) for ids in [*groups, nulls])
        pairs = [(left, right) for ids in groups for left in ids for right in ids]
        pairs += [pair for id in nulls for pair in [(id, None), (None, id)]]
        assert Counter((row["id"], row["id_right"]) for row in worker.rows(f"{key}_pairs")) == Counter(pairs)


def test_an_order_that_moves_ends_with_its_new_customer_whichever_worker_is_delayed(kafka, deploy):
    """With every pair of eight customers, some have their shards on two workers, either way round."""
    job = deploy("orders", sinks=["placed"])
    kafka.spread(job.inputs["customers"], [{"customer": f"c{n}", "city": f"town {n}"} for n in range(8)])
    workers = job.start_group(2)

    def move(turn):
        customers = [(id + turn * (id // 8)) % 8 for id in range(256)]
        orders = [{"id": id, "customer": f"c{n}", "amount": turn} for id, n in enumerate(customers)]
        kafka.spread(job.input, orders)
        return [order | {"city": f"town {n}"} for order, n in zip(orders, customers, strict=True)]

    move(0)
    workers[0].sync()
    for turn, (delayed, other) in enumerate([workers, workers[::-1]], start=1):
        delayed.trap("before the transaction", "hold")
        expected = move(turn)
        delayed.await_trap("before the transaction")
        until(lambda: turn in {row["amount"] for row in kafka.table(job.sink("placed"))}, "half a move")  # noqa: B023
        assert kafka.table(job.sink("placed"), "id") != expected
        delayed.release("before the transaction")

        assert other.synced("placed") == expected
        assert kafka.table(job.sink("placed"), "id") == expected


@pytest.mark.parametrize("workers", [1, 2])
def test_one_update_with_many_matches_is_finished_over_several_commits_and_a_kill(kafka, deploy, workers):
    job, count, small = deploy("sales"), 100_000, ("--memory", "64MB")
    group = [job.start(*small, **SOON_MISSED) for _ in range(workers)]
    await_shares(group, job.shards)
    with tm.Client(group[0].url) as client:
        client.send("cities", [{"city": "Oslo", "land": "NO"}, {"city": "Lund", "land": "SE"}])
        client.send("shops", [{"shop": 1, "city": "Oslo"}])
        client.send("sales", ({"id": id, "shop": 1} for id in range(count)))
    whole = {"n": count, "ids": sum(range(count))}
    assert group[0].synced("lands") == [{"land": "NO", **whole}]

    # Commits are let through one at a time, at two points in turn, until readers see a part of the update.
    points = {worker: ["before the transaction", "after the transaction"] for worker in group}

    def is_half_done():
        if len(group[0].rows("lands")) == 2:
            return True
        for worker, (point, following) in points.items():
            if (worker.state.parent / f"{point}.sprung").exists():
                worker.trap(following, "hold")
                worker.release(point)
                points[worker].reverse()
        return False

    for worker in group:
        worker.trap(points[worker][0], "hold")
    kafka.append(job.inputs["shops"], [{"shop": 1, "city": "Lund"}])
    until(is_half_done, "a part of the update")
    for worker in group:
        worker.kill()
    group = [job.start(*small, state=worker.state) for worker in group]

    assert group[0].synced("lands") == [{"land": "SE", **whole}]
    with tm.Client(group[0].url) as client:
        assert client["placed"].frame(land="eq.SE")["id"].to_list() == list(range(count))
