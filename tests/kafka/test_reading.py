"""A worker reads whatever stock producers write."""

import random
from contextlib import closing

from tests.kafka.ids import assert_exactly_once, ids
from tests.kafka.stock import Transactions
from tidemill.connectors.kafka.feed import FETCH_BYTES

CODECS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}


def test_every_codec_is_read(kafka, deploy):
    job = deploy("count", partitions=len(CODECS), sinks=["copy"])
    for partition, (codec, attribute) in enumerate(CODECS.items()):
        kafka.append(job.input, ids(partition * 3000, (partition + 1) * 3000), partition, compression_type=codec)
        assert {attributes & 7 for attributes, _ in kafka.batches(job.input, partition)} == {attribute}

    assert_exactly_once(job, job.start(), ids(0, 12_000))


def test_aborted_transactions_are_skipped_and_open_ones_awaited(kafka, deploy):
    job = deploy("count", partitions=1, sinks=["copy"])

    def begin(transactions, start):
        transactions.begin(job.input, [{"value": record} for record in ids(start, start + 10)])

    with closing(Transactions(kafka)) as one, closing(Transactions(kafka)) as other:
        begin(one, 1000)
        begin(other, 0)
        kafka.append(job.input, ids(10, 20))
        one.abort()
        begin(one, 20)
        other.commit()
        one.commit()
        begin(other, 2000)
        other.abort()
        worker = job.start()
        assert_exactly_once(job, worker, ids(0, 30))

        begin(one, 3000)
        begin(other, 30)
        other.commit()
        synced = worker.ask("POST", "/v1/sync")
        one.abort()
        assert synced()[0] == 200
        assert sum(row["n"] for row in worker.rows("counts")) == 40
        assert_exactly_once(job, worker, ids(0, 40))


def test_reading_can_start_in_the_middle_of_a_batch(kafka, deploy):
    job = deploy("metadata", partitions=1)
    kafka.append(job.input, ids(0, 100), compression_type="lz4")
    assert len(kafka.batches(job.input)) == 1
    kafka.delete_records(job.input, {0: 37})

    rows = job.start().synced("places")

    assert [(row["id"], row["offset"]) for row in rows] == [(number, number) for number in range(37, 100)]


def test_records_larger_than_a_whole_fetch_are_read(kafka, deploy):
    job = deploy("count", partitions=None)
    kafka.create(job.input, 4, {"max.message.bytes": str(2 * FETCH_BYTES)})
    records = ids(0, 40)
    padding = random.Random(0).randbytes(FETCH_BYTES // 2).hex()
    kafka.spread(job.input, [{**each, "unused": padding} if each["id"] % 9 == 2 else each for each in records])

    assert_exactly_once(job, job.start(), records)


def test_a_schema_can_name_the_records_metadata(kafka, deploy):
    job = deploy("metadata", partitions=2, sinks=["places"])
    time = 1_600_000_000_123
    kafka.write(
        job.input,
        [
            {
                "value": {"id": 0},
                "partition": 1,
                "timestamp_ms": time,
                "key": b"a",
                "headers": [("h", b"1"), ("h", b"2")],
            },
            {"value": b"junk", "partition": 1, "timestamp_ms": time + 1, "key": b"b"},
            {"value": {"id": 1}, "partition": 1, "timestamp_ms": time - 5},
            {"value": {"id": 2}, "partition": 0, "timestamp_ms": time + 9, "key": "é".encode()},
        ],
    )

    job.start().sync()

    assert sorted(kafka.values(job.sink("places")), key=lambda row: row["id"]) == [
        {"id": 0, "key": "a", "time": time, "headers": ["h=1", "h=2"], "partition": 1, "offset": 0},
        {"id": 1, "key": None, "time": time - 5, "headers": [], "partition": 1, "offset": 2},
        {"id": 2, "key": "é", "time": time + 9, "headers": [], "partition": 0, "offset": 0},
    ]
