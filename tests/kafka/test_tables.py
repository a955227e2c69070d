"""Tables read from topics, and the records that Tidemill itself writes to them."""

import json
from contextlib import closing

import pytest
from aiokafka.partitioner import DefaultPartitioner

import tidemill as tm
from tests.kafka.workers import tidemill


def order(id, customer="ann", amount=1):
    return {"id": id, "customer": customer, "amount": amount}


def as_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def assert_keyed_as_by_a_sink(kafka, topic, ids):
    records, partitions = kafka.read(topic), list(range(kafka.topics()[topic]))
    assert {record.key for record in records} == {b'{"id":%d}' % id for id in ids}
    assert all(record.partition == DefaultPartitioner()(record.key, partitions, partitions) for record in records)


def test_tombstones_reach_aggregates_joins_sinks_subscribers_and_another_job(kafka, deploy):
    job = deploy("orders", sinks=["placed", "totals"])
    names = ["ann", "bob", "007", "dan", "eve", None]
    kafka.spread(job.input, [order(id, name, 10 + id) for id, name in enumerate([*names, "ann", "fay", "gus"])])
    kafka.spread(job.inputs["customers"], [{"customer": name, "city": "Oslo"} for name in [*names[:5], "fay"]])
    worker = job.start()
    assert len(worker.synced("placed")) == 7
    reader = deploy("totals", partitions=None)
    reader.inputs["totals"] = job.sink("totals")
    follower = reader.start()
    assert follower.synced("totals") == worker.rows("totals")

    with tm.Client(worker.url) as client, closing(client["placed"].subscribe()) as changes:
        copy = {row["id"] for row in next(changes).upserts}
        doomed = {
            job.input: [b'{"id": 6}', b"5", b'{"schema": {"type": "int64"}, "payload": 4}', b"99"],
            job.inputs["customers"]: [b"bob", b"007", b'"dan"', b'{"customer": "fay", "other": 1}'],
        }
        for topic, keys in doomed.items():
            kafka.write(topic, [{"key": key, "value": None} for key in keys])
        assert worker.synced("placed") == [order(0, "ann", 10) | {"city": "Oslo"}]
        while copy != {0}:
            copy -= {key["id"] for key in next(changes).deletes}

    totals = {"007": 12, "ann": 10, "bob": 11, "dan": 13, "fay": 17, "gus": 18}
    assert worker.rows("totals") == [{"customer": name, "amount": amount} for name, amount in totals.items()]
    assert kafka.table(job.sink("placed")) == worker.rows("placed")
    assert follower.synced("totals") == worker.rows("totals")


def test_a_keys_updates_in_several_partitions_go_by_time_whenever_they_are_read(kafka, deploy):
    job = deploy("orders")

    def write(*records):
        fields = ("partition", "timestamp_ms", "key", "value")
        kafka.write(job.input, [dict(zip(fields, (p, 10**12 + t, *rest), strict=True)) for p, t, *rest in records])

    write((0, 50, None, order(1, amount=50)), (1, 60, b"2", None), (2, 90, None, order(3, amount=90)))
    worker = job.start()
    worker.sync()
    worker.stop()
    # The last of these is dated 10, but follows a record of its partition that is dated 90.
    write((3, 40, None, order(1, amount=40)), (3, 41, None, order(2)), (0, 80, b"3", None))
    write((1, 70, None, order(4, amount=70)), (2, 10, None, order(4, amount=10)))

    expected = [order(1, amount=50), order(3, amount=90), order(4, amount=10)]
    assert job.start().synced("orders") == expected


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"value": b'{"id": 2, "amou'}, "truncated"),
        ({"value": b'{"id": 2, "customer": "\xff"}'}, "UTF-8"),
        ({"value": b"", "key": b"1"}, ""),
        ({"value": None, "key": b"one"}, "its Kafka key b'one' does not give id"),
    ],
)
def test_a_bad_update_stops_the_job(kafka, deploy, record, cause):
    job = deploy("orders", partitions=1, sinks=["orders"])
    kafka.write(job.input, [{"value": order(1)}, record, {"value": order(3)}])

    failure = job.start().failure()

    assert f"The table 'orders' cannot take the record at topic {job.input!r}, partition 0, offset 1" in failure
    assert cause in failure
    assert order(3) not in kafka.table(job.sink("orders"))


def test_send_without_a_job_keeps_the_order_of_a_files_updates(kafka, deploy):
    job = deploy("orders")
    updates = [order(number % 7, amount=number) for number in range(4000)]
    tidemill("send", job.input, "-", "--kafka", kafka.servers, input=as_lines(updates))

    records = sorted(kafka.read(job.input), key=lambda record: (record.timestamp, -record.partition, record.offset))

    assert [json.loads(record.value) for record in records] == updates
    assert len({record.partition for record in records}) > 1


def test_posts_and_send_key_a_tables_records_so_that_a_compacted_topic_takes_them(kafka, deploy, tmp_path):
    job = deploy("orders", partitions=None)
    for topic in job.inputs.values():
        kafka.create(topic, 4, {"cleanup.policy": "compact"})
    (tmp_path / "orders.csv").write_text("id,customer,amount\n" + "".join(f"{n % 20},a,{n}\n" for n in range(3000)))
    source = f"--source=orders=kafka:{job.input}"
    tidemill("send", "orders", tmp_path / "orders.csv", "--kafka", kafka.servers, "--job", job.file, source)
    worker, _ = job.start_group(2)

    with tm.Client(worker.url) as client:
        for id in range(12):  # Some of these are passed to the other worker.
            client.send("orders", [order(id), {"id": id, "_op": "delete"}], idempotency_key=f"post {id}")

    assert worker.synced("orders") == [order(id, "a", 2980 + id) for id in range(12, 20)]
    assert_keyed_as_by_a_sink(kafka, job.input, range(20))


def test_a_posted_change_of_key_keeps_its_place_among_the_changes_of_both_keys(kafka, deploy):
    job = deploy("changes")
    events = []
    for id in range(10):
        moved = {"op": "u", "before": {"id": id, "v": 1}, "after": {"id": id + 10, "v": 2}}
        events += [{"op": "c", "after": {"id": id, "v": 1}}, {"schema": None, "payload": moved} if id % 2 else moved]
        events += [None, {"op": "c", "after": {"id": id, "v": 3}}] * (id < 5)
    worker = job.start()

    tidemill("send", "rows", "-", "--url", worker.url, input=as_lines(events))

    kept = [{"id": id, "v": 3} for id in range(5)] + [{"id": id, "v": 2} for id in range(10, 20)]
    assert worker.synced("rows") == kept
    assert_keyed_as_by_a_sink(kafka, job.input, range(20))
    kafka.write(job.input, [{"key": b'{"id":0}', "value": None}])
    assert worker.synced("rows") == kept[1:]
