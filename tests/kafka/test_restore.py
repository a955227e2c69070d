"""State comes back from the changelog onto an empty disk, however that changelog ends."""

import shutil
from contextlib import closing

import msgpack
import pytest

from tests.kafka.ids import assert_exactly_once, counts_of, ids
from tests.kafka.stock import Transactions
from tests.kafka.waiting import until

CONTROL = 0x20
RECORDS = ids(0, 300, keys=100)


def run_to_the_end(job, records, *options):
    """Then delete the local state and the input, so that only the changelog has the result."""
    job.kafka.spread(job.input, records)
    worker = job.start(*options)
    worker.sync()
    worker.stop()
    shutil.rmtree(worker.state)
    job.kafka.delete_records(job.input, job.kafka.ends(job.input))


def assert_restores(job, records, *options):
    worker = job.start(*options)
    assert worker.synced("counts") == counts_of(records)
    assert worker.metric("tidemill_records_total") == 0

    more = ids(len(records), len(records) + 100, keys=100)
    job.kafka.spread(job.input, more)
    assert_exactly_once(job, worker, records + more)


def erasure(job):
    """Records that would delete all of the state, if a restore took them."""
    return [{"key": key, "value": None, "partition": 0} for key in job.kafka.latest(job.changelog)]


@pytest.fixture
def finished(deploy):
    job = deploy("count", shards=1)
    run_to_the_end(job, RECORDS)
    return job


def test_every_shard_is_restored_with_no_new_input(deploy):
    job = deploy("count", shards=16)
    run_to_the_end(job, RECORDS)

    assert_restores(job, RECORDS)


def test_a_changelog_that_is_empty(kafka, deploy):
    job = deploy("count", shards=1)
    kafka.create(job.changelog, 1, {"cleanup.policy": "compact"})

    assert_restores(job, [])


def test_a_changelog_of_one_record(kafka, deploy):
    job = deploy("count", shards=1)
    kafka.create(job.changelog, 1, {"cleanup.policy": "compact"})
    row = {"key": b"\0\0rows/counts.0\0\x01k0\0\0", "value": msgpack.packb(["k0", 1, 1])}  # Its key, weight and count.
    kafka.write(job.changelog, [row])
    assert kafka.ends(job.changelog) == {0: 1}

    assert_restores(job, RECORDS[:1])


def test_a_changelog_that_ends_in_a_marker(kafka, finished):
    until(lambda: kafka.batches(finished.changelog)[-1][0] & CONTROL, "the last commit's marker")

    assert_restores(finished, RECORDS)


def test_a_changelog_that_ends_in_an_aborted_batch(kafka, finished):
    with closing(Transactions(kafka)) as transactions:
        transactions.begin(finished.changelog, erasure(finished))
        transactions.abort()

    assert_restores(finished, RECORDS)


@pytest.mark.parametrize("outcome", ["commit", "abort"])
def test_a_restore_waits_for_the_outcome_of_an_open_transaction(kafka, finished, outcome):
    state = kafka.latest(finished.changelog)
    kafka.write(finished.changelog, erasure(finished) if outcome == "commit" else [])
    undecided = [{"key": key, "value": value if outcome == "commit" else None} for key, value in state.items()]
    with closing(Transactions(kafka)) as transactions:
        transactions.begin(finished.changelog, undecided)
        worker = finished.start()
        until(lambda: "records to go" in worker.ask("GET", "/readyz")()[1], "the restore to reach the transaction")
        assert worker.ask("GET", "/healthz")()[0] == 200

        getattr(transactions, outcome)()

    assert worker.synced("counts") == counts_of(RECORDS)


def test_a_changelog_compacted_down_to_an_empty_control_batch(kafka, finished):
    eager = {"segment.ms": "1", "delete.retention.ms": "0", "min.cleanable.dirty.ratio": "0.0"}
    kafka.configure(finished.changelog, {"cleanup.policy": "compact", **eager})
    doomed = erasure(finished)
    # The cleaner keeps a producer's last batch, emptied. After a restart in mid-transaction, that is the abort marker.
    with closing(Transactions(kafka)) as crashed:
        crashed.begin(finished.changelog, doomed)
        Transactions(kafka, crashed.name).close()

    with closing(Transactions(kafka)) as transactions:

        def marker_is_empty():
            transactions.begin(finished.changelog, doomed)  # The cleaner comes back only for new segments.
            transactions.abort()
            return any(attributes & CONTROL and not count for attributes, count in kafka.batches(finished.changelog))

        until(marker_is_empty, "compaction to empty the marker")

    assert_restores(finished, RECORDS)


def test_rows_that_were_written_behind_and_evicted_are_restored(kafka, deploy):
    job = deploy("count", shards=2)
    records = [{"id": number, "key": f"{number % 60_000:0100}"} for number in range(80_000)]
    run_to_the_end(job, records, "--memory", "16MB")
    written_behind = sum(b"rows/counts" in key for key in kafka.latest(job.changelog))
    assert written_behind > 30_000  # At 100 bytes and more each, over what tables may keep of that memory.

    worker = job.start("--memory", "16MB")
    kafka.spread(job.input, records[::7])

    assert_exactly_once(job, worker, records + records[::7])


def test_an_old_copy_of_the_state_directory_catches_up(kafka, deploy, tmp_path):
    job = deploy("count", sinks=["copy"])
    state, backup = tmp_path / "state", tmp_path / "backup"
    for start in (0, 100):
        kafka.spread(job.input, ids(start, start + 100))
        worker = job.start(state=state)
        worker.sync()
        worker.stop()
        if not backup.exists():
            shutil.copytree(state, backup)

    assert_exactly_once(job, job.start(state=backup), ids(0, 200))
