"""Every record is accounted for: applied, in `_rejected`, or named as the reason why the job stopped."""

import base64
import signal

import pytest

from tests.kafka.ids import assert_exactly_once, ids

UNDECODABLE = [b'{"id": 1, "key', b'{"id": 1, "key": "\xff\xfe"}', b"", None]


def test_each_undecodable_record_is_rejected_once_across_a_kill(kafka, deploy):
    job = deploy("count", partitions=2, sinks=["copy"])
    good, bad = ids(0, 400), []

    def write(start, end):
        for partition in (0, 1):
            values = []
            for number in range(start + partition, end, 2):
                values += [good[number], UNDECODABLE[number // 2 % 4]]
                bad.append((partition, number // 2 * 2 + 1, values[-1]))
            records = [{"key": b"k", "value": value, "partition": partition} for value in values]
            kafka.write(job.input, records)

    write(0, 200)
    worker = job.start()
    worker.sync()
    worker.trap("after the fence", "kill")
    write(200, 400)
    assert worker.await_exit() == -signal.SIGKILL
    restarted = job.start(state=worker.state)

    assert_exactly_once(job, restarted, good)
    rejected = sorted(restarted.rows("_rejected"), key=lambda row: (row["partition"], row["offset"]))
    raws = [row["raw"] if row["raw"] is None else base64.b64decode(row["raw"]) for row in rejected]
    assert [(row["partition"], row["offset"], raw) for row, raw in zip(rejected, raws, strict=True)] == sorted(bad)
    assert all(row["source"] == "ids" and row["reason"] for row in rejected)


def test_the_job_stops_if_its_first_hundred_records_all_fail(kafka, deploy):
    job = deploy("count", partitions=1)
    kafka.append(job.input, [b"id,key"] * 100 + ids(0, 10))

    message = job.start().failure()

    assert "its first 100 records all fail" in message
    assert f"topic {job.input!r}, partition 0, offset 0" in message
    assert kafka.read(job.changelog) == []


def test_a_worker_that_gets_only_bad_records_goes_on_if_the_others_fit(kafka, deploy):
    job = deploy("count", partitions=2)
    workers = job.start_group(2)

    kafka.append(job.input, ids(0, 10), partition=0)
    kafka.append(job.input, [b"junk"] * 150, partition=1)

    assert_exactly_once(job, workers[0], ids(0, 10))
    assert len(workers[1].rows("_rejected")) == 150


@pytest.fixture
def raising(kafka, deploy):
    """The job, and the line of it that raises."""
    job = deploy("raising", partitions=1, sinks=["copy", "counts"])
    kafka.append(job.input, ids(0, 10))
    lines = job.file.read_text().splitlines()
    return job, next(f"{job.file}:{number}" for number, line in enumerate(lines, start=1) if "raise " in line)


def test_failing_code_stops_the_job_and_keeps_nothing_of_the_step(kafka, raising):
    job, line = raising
    worker = job.start(FAIL_ON=5)

    message = worker.failure()

    assert f"{line}: ValueError: no good" in message
    assert f"""topic {job.input!r}, partition 0, offset 5: b'{{"id": 5, "key": "k5"}}'""" in message
    assert [kafka.read(topic) for topic in (job.changelog, job.sink("copy"), job.sink("counts"))] == [[], [], []]
    assert_exactly_once(job, job.start(state=worker.state), ids(0, 10))


def test_failing_code_rejects_the_record_and_what_it_emitted_if_asked(raising):
    job, line = raising
    worker = job.start(FAIL_ON=5, ON_CODE_ERROR="reject")

    assert_exactly_once(job, worker, ids(0, 5) + ids(6, 10))
    (row,) = worker.rows("_rejected")
    assert (row["partition"], row["offset"], row["reason"]) == (0, 5, f"{line}: ValueError: no good")
