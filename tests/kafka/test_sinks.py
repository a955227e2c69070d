"""What a Kafka sink holds, and what happens when a topic refuses a record."""

import json
import random

import pytest
from aiokafka.partitioner import murmur2

from tests.kafka.ids import assert_exactly_once, counts_of, ids


def test_a_row_that_leaves_a_filtered_table_gets_a_tombstone(kafka, deploy):
    job = deploy("chain", partitions=1, sinks=["rare"])
    worker = job.start()

    for keys in ["ab", "a", "ab", "a", "ccc"]:
        kafka.append(job.input, [{"id": 0, "key": key} for key in keys])
        worker.sync()

    changes = {}
    for record in kafka.read(job.sink("rare")):
        changes.setdefault(json.loads(record.key)["key"], []).append(record.value and json.loads(record.value)["n"])
    assert changes == {"a": [1, 2, None], "b": [1, 2]}
    assert kafka.settings(job.sink("rare"))["cleanup.policy"] == "compact"


def test_keys_are_partitioned_as_by_the_java_client(kafka, deploy):
    job = deploy("count", sinks=["counts"])
    kafka.create(job.sink("counts"), 7)
    draw = random.Random(1)
    keys = {"".join(draw.choices("abcé水😀", k=draw.randrange(40))) for _ in range(500)}
    kafka.spread(job.input, [{"id": 0, "key": key} for key in keys])

    job.start().sync()

    records = kafka.read(job.sink("counts"))
    assert {json.loads(record.key)["key"] for record in records} == keys
    assert [record.partition for record in records] == [(murmur2(record.key) & 0x7FFFFFFF) % 7 for record in records]


def test_a_streams_sink_keeps_the_order_of_each_input_partition(kafka, deploy):
    job = deploy("count", partitions=5, sinks=["copy"])
    records = ids(0, 30_000, keys=5)  # So each key has a partition of its own.
    kafka.spread(job.input, records[:20_000])
    workers = job.start_group(2)
    kafka.spread(job.input, records[20_000:])

    workers[0].sync()

    copied = kafka.values(job.sink("copy"))
    for partition in range(5):
        assert [record for record in copied if record["key"] == f"k{partition}"] == records[partition::5]


def test_a_sink_added_later_starts_with_the_whole_table(kafka, deploy):
    job = deploy("count")
    records = ids(0, 1000, keys=100)
    kafka.spread(job.input, records)
    worker = job.start()
    worker.sync()
    worker.stop()

    job.sinks.append("counts")
    job.start_group(2)[0].sync()

    assert sorted(kafka.values(job.sink("counts")), key=lambda row: row["key"]) == counts_of(records)


def test_a_deleted_sink_is_filled_again(kafka, deploy):
    job = deploy("count", sinks=["counts"])
    records = ids(0, 1000, keys=100)
    kafka.spread(job.input, records)
    worker = job.start()
    worker.sync()
    worker.stop()
    kafka.delete(job.sink("counts"))

    job.start().sync()

    assert kafka.table(job.sink("counts"), "key") == counts_of(records)


def test_a_sink_that_missed_deletes_is_refused_until_its_topic_is_deleted(kafka, deploy):
    job = deploy("chain")
    for sinks in (["sizes"], []):
        job.sinks = sinks
        kafka.spread(job.input, ids(0, 1))
        worker = job.start()
        worker.sync()
        worker.stop()
    job.sinks = ["sizes"]

    assert "ran without the sink of 'sizes'" in job.start().failure()

    kafka.delete(job.sink("sizes"))
    job.start().sync()
    assert kafka.table(job.sink("sizes"), "n") == [{"n": 2, "keys": 1}]


def rows_of_sizes(*sizes):
    """Their text is random, so that no compression gets them under a cap."""
    return [
        {"id": number, "key": random.Random(number).randbytes(size // 2).hex()} for number, size in enumerate(sizes)
    ]


@pytest.mark.parametrize(("capped", "cap"), [("sink", 100_000), ("changelog", 30_000)])
def test_a_record_that_cannot_fit_stops_the_job_and_nothing_of_its_step_shows(kafka, deploy, capped, cap):
    job = deploy("count", partitions=1, shards=1, sinks=["copy"])
    topic, policy = (job.sink("copy"), "delete") if capped == "sink" else (job.changelog, "compact")
    kafka.create(topic, 1, {"cleanup.policy": policy, "max.message.bytes": str(cap)})
    records = rows_of_sizes(1000, 200_000, 1000)
    kafka.append(job.input, records)

    worker = job.start()

    message = worker.failure()
    assert f"too large for the topic {topic!r}" in message
    assert "max.message.bytes" in message
    assert kafka.read(job.sink("copy")) == []
    assert kafka.read(job.changelog) == []

    kafka.configure(topic, {"cleanup.policy": policy, "max.message.bytes": "1000000"})
    assert_exactly_once(job, job.start(state=worker.state), records)


def test_state_larger_than_the_changelogs_cap_is_cut_to_fit(kafka, deploy):
    job = deploy("count", partitions=1, shards=1, sinks=["copy"])
    kafka.create(job.changelog, 1, {"cleanup.policy": "compact", "max.message.bytes": "100000"})
    records = rows_of_sizes(1000, 200_000, 1000)
    kafka.append(job.input, records)
    worker = job.start()
    worker.sync()
    worker.stop()

    restored = job.start()

    assert_exactly_once(job, restored, records)
    assert restored.metric("tidemill_records_total") == 0


def test_a_refused_send_stops_the_job_and_nothing_of_its_step_shows(kafka, deploy):
    job = deploy("count", sinks=["copy", "counts"])
    kafka.create(job.sink("copy"), 1, {"cleanup.policy": "compact"})  # It refuses records without keys.
    kafka.spread(job.input, ids(0, 100))

    message = job.start().failure()

    assert f"Kafka refused to write to the topic {job.sink('copy')!r}" in message
    assert "takes only keyed records" in message
    assert kafka.read(job.sink("counts")) == []
    assert kafka.read(job.changelog) == []
