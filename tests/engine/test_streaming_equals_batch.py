"""The first promise: however input is cut and wherever the job restarts, its rows are the batch answer.

TIDEMILL_TEST_SEEDS=100:2000 runs other seeds than the usual ones.
"""

import json
import os
from random import Random

import pytest

from tests.engine.cluster import Cluster
from tests.engine.driver import Driver, merge_as_if_large
from tests.engine.oracle import Oracle, bag
from tests.engine.random_jobs import RandomJob
from tidemill.connectors.formats.json import to_json
from tidemill.state import keys, placement, table
from tidemill.stream import combiner

SEEDS = range(*map(int, os.environ.get("TIDEMILL_TEST_SEEDS", "0:40").split(":")))


def shrink_thresholds(random, monkeypatch):
    """Bring write-behind, eviction and the combiner within reach of a few rows. Return the memory to run with."""
    if random.random() < 0.7:
        monkeypatch.setattr(table, "JOURNAL_COMMITS", random.choice([1, 2, 3]))
        monkeypatch.setattr(table, "SLICE_ROWS", random.choice([1, 4]))
    if random.random() < 0.5:
        monkeypatch.setattr(combiner, "_WORTH_COMBINING", 100)
        monkeypatch.setattr(combiner, "_REST_TURNS", 1)
    if random.random() < 0.3:  # Four hashes in all, so that keys share them.
        hashes_of = keys.hashes_of
        for module in (keys, placement):
            monkeypatch.setattr(module, "hashes_of", lambda *arguments: hashes_of(*arguments) & 0xC0000000)
    if random.random() < 0.3:
        merge_as_if_large(monkeypatch)
    return random.choice([64, 4096, 1 << 30])


def assert_batch_answer(made, oracle, frame):
    for name, sql in made.answers.items():
        assert bag(frame(name)[list(made.queries[name].kinds)].rows()) == bag(oracle.rows(sql)), sql
    rejected = frame("_rejected").select("source", "offset").rows()
    assert set(rejected) == {*oracle.undecodable, *(row for sql in made.rejects for row in oracle.rows(sql))}
    assert all(rejected.count(record) == 1 for record in oracle.undecodable)


@pytest.mark.parametrize("seed", SEEDS)
def test_one_worker_at_every_commit(seed, tmp_path, monkeypatch):
    random = Random(seed)
    made, memory = RandomJob(random), shrink_thresholds(random, monkeypatch)
    oracle = Oracle(random, made.format, made.lists_ids)
    with Driver(made.job, tmp_path, shards=random.choice([1, 3, 16]), memory=memory) as driver:
        assert_batch_answer(made, oracle, driver.frame)
        for _ in range(8):
            source = random.choice(list(made.job.plan().sources))
            driver.send(source, oracle.records(source, random.choice([1, 1, 2, 5, 20])))
            if random.random() < 0.25:
                driver.restart()
            assert_batch_answer(made, oracle, driver.frame)


@pytest.mark.parametrize("seed", SEEDS)
def test_several_workers_and_their_sinks_after_each_sync(seed, store, monkeypatch):
    random = Random(f"several {seed}")
    made, memory = RandomJob(random), shrink_thresholds(random, monkeypatch)
    oracle = Oracle(random, made.format, made.lists_ids)
    cluster = Cluster(made.job, store, random, random.choice([2, 5, 16]), memory)
    for _ in range(2):
        for _ in range(5):
            source = random.choice(list(cluster.plan.sources))
            cluster.send(source, oracle.records(source, random.choice([1, 2, 5, 20])))
            cluster.step(random.choice(cluster.engines))
            if random.random() < 0.15:
                cluster.rebalance()
        cluster.sync()
        assert_batch_answer(made, oracle, cluster.frame)
        for name, query in cluster.plan.own_queries.items():
            rows = cluster.frame(name)
            served = to_json(rows, rows.columns if query.view else query.columns)
            assert bag(cluster.replayed_sink(name)) == bag(map(json.loads, served))
