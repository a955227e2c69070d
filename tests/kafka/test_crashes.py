"""A killed worker loses nothing and repeats nothing."""

import signal
from contextlib import closing

import pytest
import rocksdict

from tests.broker import Broker
from tests.kafka.deployment import SOON_MISSED
from tests.kafka.ids import assert_exactly_once, counts_of, ids
from tests.kafka.stock import Kafka
from tests.kafka.waiting import until

COMMIT_STEPS = [
    "before the sends",
    "after the sends",
    "after the fence",
    "before the store write",
    "after the store write",
    "after publishing",
]


@pytest.mark.parametrize("disk", ["kept", "lost"])
@pytest.mark.parametrize("point", COMMIT_STEPS)
def test_a_kill_during_a_commit_leaves_each_id_counted_and_copied_once(kafka, deploy, point, disk):
    job = deploy("count", sinks=["copy", "counts"])
    kafka.spread(job.input, ids(0, 4000))
    worker = job.start(**(SOON_MISSED if disk == "lost" else {}))
    worker.sync()

    worker.trap(point, "flush")
    kafka.spread(job.input, ids(4000, 8000))
    assert worker.await_exit() == -signal.SIGKILL
    kafka.spread(job.input, ids(8000, 10_000))

    assert_exactly_once(job, job.start(state=worker.state if disk == "kept" else None), ids(0, 10_000))


def test_a_kill_during_a_restore_loses_nothing(kafka, deploy):
    job = deploy("count", sinks=["copy"])
    records = ids(0, 5000, keys=5000)
    kafka.spread(job.input, records)
    first = job.start()
    first.sync()
    first.stop()

    second = job.start(traps={"after a part of the restore": "flush"})
    assert second.await_exit() == -signal.SIGKILL

    assert_exactly_once(job, job.start(state=second.state), records)


def test_the_store_holds_nothing_uncommitted(kafka, deploy):
    job = deploy("count", partitions=1)
    records = [{"id": number, "key": key} for number, key in enumerate("aaaaa" + "aaab")]
    kafka.append(job.input, records[:5])
    worker = job.start()
    worker.sync()

    worker.trap("after the fence", "flush")
    kafka.append(job.input, records[5:])
    assert worker.await_exit() == -signal.SIGKILL
    (folder,) = worker.state.glob("*/*/store")
    with closing(rocksdict.Rdict(str(folder), rocksdict.Options(raw_mode=True))) as store:
        stored = {key: value for key, value in store.items() if int.from_bytes(key[:2]) < job.shards}

    restarted = job.start(state=worker.state, traps={"before the transaction": "hold"})
    restarted.await_trap("before the transaction")
    assert stored == kafka.latest(job.changelog)
    assert restarted.rows("counts") == [{"key": "a", "n": 5}]
    restarted.release("before the transaction")
    assert restarted.synced("counts") == [{"key": "a", "n": 8}, {"key": "b", "n": 1}]


def test_a_worker_outlives_a_crash_of_its_broker(deploy):
    # A lone broker that times a transaction out while it restarts, before its partitions have their leader back, writes
    # no abort markers and leaves it hanging. So here only the worker's new producer ends the transaction.
    settings = {"transaction.abort.timed.out.transaction.cleanup.interval.ms": 3_600_000}
    with Broker(settings=settings) as broker, closing(Kafka(broker.servers)) as kafka:
        job = deploy("count", on=kafka, sinks=["copy", "counts"])
        kafka.spread(job.input, ids(0, 1000))
        worker = job.start()
        assert worker.synced("counts") == counts_of(ids(0, 1000))

        worker.trap("after the sends", "hold")
        kafka.spread(job.input, ids(1000, 2000))
        worker.await_trap("after the sends")
        broker.kill()
        worker.release("after the sends")
        until(lambda: worker.ask("GET", "/readyz")()[0] == 503, "the worker to miss its broker")
        assert worker.ask("GET", "/healthz")()[0] == 200

        broker.start()
        kafka.await_partitions(job.input, 4)
        kafka.spread(job.input, ids(2000, 3000))
        assert_exactly_once(job, worker, ids(0, 3000))
        worker.stop()
        broker.kill()
