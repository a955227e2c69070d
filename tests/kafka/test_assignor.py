"""The assignor's laws, over seeded random histories of workers that join and leave."""

import random

import pytest

from tidemill.connectors.kafka.assignor import assign


def rebalances():
    """The loads, and the shards of each worker before and after one has joined or left."""
    for seed in range(300):
        draw = random.Random(seed)
        loads = [0] * draw.choice([1, 2, 5, 16, 16, 64])
        first = draw.randrange(len(loads))
        for partition in range(draw.randint(1, 3 * len(loads))):
            loads[(first + partition) % len(loads)] += 1
        owned = {}
        for _ in range(12):
            held = dict(owned)
            if len(held) > 1 and draw.random() < 0.4:
                del held[draw.choice(sorted(held))]
            else:
                held[f"{draw.random()}"] = []
            owned = assign(loads, held)
            yield loads, held, owned


@pytest.fixture(scope="module")
def history():
    return list(rebalances())


def spread(numbers):
    return max(numbers) - min(numbers)


def test_every_shard_has_one_owner(history):
    for loads, held, owned in history:
        assert owned.keys() == held.keys()
        assert sorted(shard for shards in owned.values() for shard in shards) == list(range(len(loads)))


def test_input_partitions_are_spread_as_evenly_as_one_shard_allows(history):
    for loads, _, owned in history:
        assert spread([sum(loads[shard] for shard in shards) for shards in owned.values()]) <= max(loads)


def test_shards_are_spread_evenly_when_none_has_several_partitions(history):
    spreads = {spread([len(each) for each in owned.values()]) for loads, _, owned in history if max(loads) == 1}
    assert spreads == {0, 1}


def test_nothing_moves_while_the_workers_stay(history):
    for loads, _, owned in history:
        assert assign(loads, owned) == owned


def test_a_restarted_worker_gets_its_shards_back_under_its_new_name(history):
    for loads, _, owned in history:
        renamed = {worker[::-1]: shards for worker, shards in owned.items()}
        assert assign(loads, renamed) == renamed


def test_a_join_or_a_leave_moves_little_between_the_workers_that_stay(history):
    for loads, held, owned in history:
        stayers = [worker for worker, shards in held.items() if shards]
        had_owner = {shard for worker in stayers for shard in held[worker]}
        moved = [shard for worker in stayers for shard in owned[worker] if shard in had_owner - set(held[worker])]
        assert len(moved) <= (0 if len(set(loads)) == 1 else len(stayers))


def test_a_worker_that_was_away_gets_back_the_shards_on_its_disk():
    loads = [1] * 6 + [0] * 6
    before = assign(loads, {"a": [], "b": [], "c": []})
    for away in before:
        meanwhile = assign(loads, {worker: shards for worker, shards in before.items() if worker != away})
        for name in ("0", "z"):  # Kafka gives it a new one.
            assert assign(loads, {**meanwhile, name: before[away]})[name] == before[away]
