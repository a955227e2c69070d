"""The job's own topics, and input topics that change under it."""

import pytest

from tests.kafka.ids import assert_exactly_once, ids
from tests.kafka.waiting import until


def after_100_records(job):
    job.kafka.spread(job.input, ids(0, 100))
    worker = job.start()
    worker.sync()
    return worker


def test_internal_topics_have_the_right_settings(kafka, deploy):
    job = deploy("count", shards=5)
    job.start().sync()

    topics = {topic: count for topic, count in kafka.topics().items() if job.name in topic}
    assert topics == {job.input: 4, f"tidemill.{job.name}.changelog": 5, f"tidemill.{job.name}.inbox": 5}
    changelog, inbox = kafka.settings(job.changelog), kafka.settings(job.inbox)
    assert (changelog["cleanup.policy"], changelog["delete.retention.ms"]) == ("compact", "86400000")
    assert int(changelog["segment.bytes"]) <= 64 << 20
    assert (inbox["cleanup.policy"], inbox["retention.ms"], inbox["retention.bytes"]) == ("delete", "-1", "-1")


def test_inboxes_are_trimmed_and_an_idle_job_writes_nothing(kafka, deploy):
    job = deploy("count", sinks=["counts"])
    workers = job.start_group(2)
    kafka.spread(job.input, ids(0, 1000, keys=999))
    workers[0].sync()

    until(lambda: kafka.starts(job.inbox) == kafka.ends(job.inbox), "the inboxes to be trimmed")
    assert all(kafka.starts(job.inbox).values())

    topics = [job.changelog, job.inbox, job.sink("counts")]
    for topic in topics:
        kafka.read(topic)  # For the last markers.
    before = [kafka.ends(topic) for topic in topics]
    for worker in workers * 20:
        worker.sync()  # Each makes every worker take steps.
    workers[1].stop()
    assert_exactly_once(job, workers[0], ids(0, 1000, keys=999))
    assert [kafka.ends(topic) for topic in topics] == before


def test_one_worker_never_shuffles_through_kafka(kafka, deploy):
    job = deploy("chain")
    after_100_records(job)

    assert not any(kafka.ends(job.inbox).values())


def test_records_deleted_before_they_were_read_stop_the_job(kafka, deploy):
    job = deploy("count", partitions=1)
    after_100_records(job).stop()
    kafka.spread(job.input, ids(100, 300))
    kafka.delete_records(job.input, {0: 200})

    message = job.start().failure()

    assert f"Offsets 100-199 of partition 0 of {job.input!r} were deleted before they were read" in message
    assert "tidemill reset" in message


@pytest.mark.parametrize("size", [50, 150])
def test_a_replaced_topic_stops_the_job(kafka, deploy, size):
    job = deploy("count", partitions=1, sinks=["copy"])
    after_100_records(job).stop()
    kafka.delete(job.input)
    kafka.create(job.input)
    kafka.spread(job.input, ids(1000, 1000 + size))

    assert f"The topic {job.input!r} is a different one" in job.start().failure()
    assert kafka.values(job.sink("copy")) == ids(0, 100)


def test_a_topic_replaced_under_a_running_worker_stops_it_before_any_commit(kafka, deploy):
    job = deploy("count", partitions=1, sinks=["copy"])
    worker = after_100_records(job)
    worker.trap("before fetching input", "freeze")  # A fetch under way would get an error, and give it away.
    worker.await_freeze()
    kafka.delete(job.input)
    kafka.create(job.input)
    kafka.spread(job.input, ids(1000, 1150))
    worker.thaw()

    assert f"The topic {job.input!r} is a different one" in worker.failure()
    assert kafka.values(job.sink("copy")) == ids(0, 100)


def test_a_source_moved_to_another_topic_stops_the_job(kafka, deploy):
    job = deploy("count")
    after_100_records(job).stop()
    read, job.input = job.input, deploy("count").input

    assert f"{job.input!r} is a different one than the job has read so far: that was {read!r}" in job.start().failure()


def test_a_deleted_changelog_stops_the_running_job_and_any_later_start(kafka, deploy):
    job = deploy("count")
    running = after_100_records(job)

    kafka.delete(job.changelog)

    running.await_exit()
    for worker in (running, job.start(state=running.state), job.start()):
        assert f"its state, the topic {job.changelog!r}, is not on {kafka.servers}" in worker.failure()
    assert job.changelog not in kafka.topics()


def test_new_and_empty_partitions_are_read_from_their_start(kafka, deploy):
    job = deploy("count", partitions=2, sinks=["copy"])
    kafka.append(job.input, ids(0, 10), partition=0)
    workers = job.start_group(2)
    workers[0].sync()

    kafka.grow(job.input, 3)
    kafka.append(job.input, ids(10, 20), partition=2)
    assert_exactly_once(job, workers[0], ids(0, 20))

    for worker in workers:
        worker.stop()
    kafka.append(job.input, ids(20, 30), partition=1)
    assert_exactly_once(job, job.start(), ids(0, 30))


def test_records_deleted_before_the_first_was_read_stop_the_job(kafka, deploy):
    job = deploy("count", partitions=1)
    worker = job.start()
    worker.sync()
    worker.stop()
    kafka.spread(job.input, ids(0, 10))
    kafka.delete_records(job.input, {0: 5})

    assert "Offsets 0-4 of partition 0" in job.start().failure()


def test_a_job_that_has_read_nothing_may_change_its_steps_and_its_topic(kafka, deploy):
    job = deploy("count")
    job.file.write_text(job.file.read_text().replace("tm.count()", "tm.count('id')"))
    worker = job.start()
    worker.sync()
    worker.stop()
    job.edit("count")
    job.input += "-right"
    kafka.create(job.input, 2)

    assert_exactly_once(job, after_100_records(job), ids(0, 100))
