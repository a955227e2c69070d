"""A worker that may have lost its shards commits nothing, and serves nothing stale."""

import json

import pytest

from tests.kafka.deployment import SOON_MISSED
from tests.kafka.ids import assert_exactly_once, counts_of, ids
from tests.kafka.waiting import DEADLINE_SECONDS, until
from tests.kafka.workers import await_shares

# No timeout ends this worker's transaction, so only the fence can keep it from committing.
UNHURRIED = {"TRANSACTION_SECONDS": 3 * DEADLINE_SECONDS}
REFUSAL = "Kafka refused to commit under generation"


def assert_returns_harmlessly(job, frozen, other, records):
    """The other takes over and goes on. Then the frozen one wakes, with a question waiting for it."""
    await_shares([other], job.shards)
    later = ids(len(records), len(records) + 200)
    job.kafka.spread(job.input, later)
    assert_exactly_once(job, other, records + later)

    answer = frozen.ask("GET", "/v1/queries/counts")
    frozen.thaw()
    status, body = answer()
    assert status == 503 or json.loads(body)["rows"] == counts_of(records + later)

    await_shares([frozen, other], job.shards)
    last = ids(len(records + later), 1000)
    job.kafka.spread(job.input, last)
    assert_exactly_once(job, frozen, records + later + last)


@pytest.mark.parametrize("point", ["before the transaction", "after the sends", "after the fence"])
def test_a_worker_that_froze_in_a_commit_drops_its_step(kafka, deploy, point):
    job = deploy("count", sinks=["copy", "counts"])
    frozen, other = job.start_group(2, **SOON_MISSED)
    kafka.spread(job.input, ids(0, 300))
    other.sync()

    frozen.trap(point, "freeze")
    kafka.spread(job.input, ids(300, 600))
    frozen.await_freeze()

    assert_returns_harmlessly(job, frozen, other, ids(0, 600))


def test_a_worker_that_froze_before_starting_its_producer_disturbs_no_one(kafka, deploy):
    job = deploy("count", sinks=["copy", "counts"])
    kafka.spread(job.input, ids(0, 600))
    frozen = job.start(**SOON_MISSED)
    frozen.sync()

    frozen.trap("before starting the producer", "freeze")
    other = job.start(**SOON_MISSED)
    frozen.await_freeze()

    assert_returns_harmlessly(job, frozen, other, ids(0, 600))


def hold_before_the_fence(job, worker, reader, records):
    """Leave the worker with a step sent but not fenced. Return the offsets that the step took in the sink."""
    worker.trap("before the transaction", "hold")
    job.kafka.append(job.input, records)
    worker.await_trap("before the transaction")
    if reader is not worker:
        until(lambda: reader.metric("tidemill_records_total") == len(records), "the reader's own commit")
        job.kafka.read(job.sink("counts"))  # For its markers.
    before = job.kafka.ends(job.sink("counts"))
    worker.trap("before the fence", "hold")
    worker.release("before the transaction")
    worker.await_trap("before the fence")
    after = job.kafka.ends(job.sink("counts"))
    return {(partition, offset) for partition in after for offset in range(before[partition], after[partition])}


def assert_refused(job, worker, sent):
    visible = {(record.partition, record.offset) for record in job.kafka.read(job.sink("counts"))}
    assert sent
    assert not sent & visible
    assert REFUSAL in worker.log


def test_a_step_that_read_only_an_inbox_is_refused_under_a_stale_generation(kafka, deploy):
    job = deploy("count", partitions=1, shards=6, sinks=["counts"])
    workers = job.start_group(2, **UNHURRIED)
    stale, reader = sorted(workers, key=lambda worker: len(worker.samples("tidemill_lag_records")))
    records = ids(0, 100, keys=100)
    sent = hold_before_the_fence(job, stale, reader, records)

    newcomer = job.start()
    until(lambda: kafka.group(job.group) == ("Stable", 3), "the next generation")
    stale.release("before the fence")

    assert_refused(job, stale, sent)
    assert_exactly_once(job, newcomer, records)


def test_a_commit_after_an_eviction_is_refused(kafka, deploy):
    job = deploy("count", partitions=1, sinks=["counts"])
    (worker,) = job.start_group(1, SESSION_SECONDS=3, **UNHURRIED)
    sent = hold_before_the_fence(job, worker, worker, ids(0, 100))

    worker.freeze()
    until(lambda: kafka.group(job.group) == ("Empty", 0), "the eviction")
    worker.release("before the fence")
    worker.thaw()

    assert_refused(job, worker, sent)
    assert_exactly_once(job, worker, ids(0, 100))


def test_a_commit_between_a_new_generation_and_its_assignment_is_refused(kafka, deploy):
    job = deploy("count", partitions=1, sinks=["counts"])
    (worker,) = job.start_group(1, **UNHURRIED)
    sent = hold_before_the_fence(job, worker, worker, ids(0, 100))

    worker.trap("before the assignment", "hold")
    newcomer = job.start()
    worker.await_trap("before the assignment")
    worker.release("before the fence")

    assert_refused(job, worker, sent)
    worker.release("before the assignment")
    assert_exactly_once(job, newcomer, ids(0, 100))
