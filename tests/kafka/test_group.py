"""Workers join and leave, and the group keeps out those that do not belong."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.kafka.ids import assert_exactly_once, counts_of, ids
from tests.kafka.waiting import until
from tests.kafka.workers import await_shares


def assert_chain(job, worker, records):
    counts = counts_of(records)
    sizes = [{"n": n, "keys": keys} for n, keys in sorted(Counter(row["n"] for row in counts).items())]
    assert worker.synced("sizes") == sizes
    assert worker.rows("total") == [{"keys": len(counts), "sizes": len(sizes)}]
    assert job.kafka.table(job.sink("sizes"), "n") == sizes
    assert job.kafka.table(job.sink("rare"), "key") == [row for row in counts if row["n"] < 3]


def test_a_chain_of_reduces_stays_exact_while_workers_join_and_leave(kafka, deploy):
    job = deploy("chain", partitions=6, shards=12, sinks=["sizes", "rare"])
    records, enough = [], threading.Event()

    def feed():
        for turn in itertools.count(1):
            # Old keys keep growing and new ones appear, so that counts move between sizes all the time.
            more = [{"id": turn, "key": f"k{number * number % (turn * 7)}"} for number in range(60)]
            kafka.spread(job.input, more)
            records.extend(more)
            if enough.wait(0.02):
                return

    def await_work(*workers):
        await_shares(workers, job.shards)
        for worker in workers:
            read = worker.metric("tidemill_records_total")
            until(lambda worker=worker, read=read: worker.metric("tidemill_records_total") > read, "more input")

    with ThreadPoolExecutor(1) as thread:
        feeding = thread.submit(feed)
        try:
            first = job.start(SESSION_SECONDS=3, TRANSACTION_SECONDS=4)
            await_work(first)
            second, third = job.start(), job.start()
            await_work(first, second, third)
            second.stop()
            await_work(first, third)
            second = job.start(state=second.state)
            await_work(first, second, third)
            first.kill()
            fourth = job.start()
            await_work(second, third, fourth)
        finally:
            enough.set()
        feeding.result()

    for worker in (second, third, fourth):
        assert_chain(job, worker, records)
    second.stop()
    third.stop()
    assert_chain(job, fourth, records)


def test_a_worker_without_shards_answers_for_the_job_and_takes_over(kafka, deploy):
    job = deploy("count", shards=1, sinks=["copy"])
    spare, owner = sorted(job.start_group(2), key=lambda worker: worker.metric("tidemill_shards"))

    kafka.spread(job.input, ids(0, 100))
    assert_exactly_once(job, spare, ids(0, 100))
    owner.stop()
    kafka.spread(job.input, ids(100, 200))
    assert_exactly_once(job, spare, ids(0, 200))


def test_sigterm_commits_the_step_leaves_the_group_and_exits_0(kafka, deploy):
    job = deploy("count", partitions=1, sinks=["copy"])
    worker = job.start(SESSION_SECONDS=600)  # So that only leaving can empty the group.
    worker.sync()
    worker.trap("before the transaction", "hold")
    kafka.append(job.input, ids(0, 100))
    worker.await_trap("before the transaction")

    worker.process.terminate()
    worker.release("before the transaction")

    assert worker.await_exit() == 0
    assert kafka.group(job.group) == ("Empty", 0)
    assert kafka.values(job.sink("copy")) == ids(0, 100)


def test_sigterm_stops_the_workers_that_one_has_started(kafka, deploy):
    job = deploy("count")
    parent = job.start("--workers", 3)
    await_shares(parent.servers(3), job.shards)

    parent.stop()

    assert kafka.group(job.group) == ("Empty", 0)


def test_a_second_worker_on_one_state_directory_is_refused(kafka, deploy):
    job = deploy("count", partitions=1, sinks=["copy"])
    first = job.start(SESSION_SECONDS=600, TRANSACTION_SECONDS=600)
    first.sync()
    recoveries = first.metric("tidemill_recoveries_total")
    first.trap("after the sends", "hold")  # A second producer of its name would abort this transaction.
    kafka.append(job.input, ids(0, 100))
    first.await_trap("after the sends")

    message = job.start(state=first.state).failure()

    assert f"is in use by a running worker (process {first.process.pid})" in message
    assert str(first.state) in message
    first.release("after the sends")
    assert_exactly_once(job, first, ids(0, 100))
    assert first.metric("tidemill_recoveries_total") == recoveries


def test_a_different_job_cannot_join_the_group(kafka, deploy):
    job = deploy("count")
    first = job.start()
    first.sync()

    job.edit("chain")

    assert "run a different job" in job.start().failure()
    kafka.spread(job.input, ids(0, 100))
    assert_exactly_once(job, first, ids(0, 100))
    assert kafka.group(job.group) == ("Stable", 1)
