"""`send`, `sync`, `get`, `run --once` and `reset` under Kafka, and what a wrong set-up is told."""

import json
import socket

import pytest

from tests.kafka.ids import assert_exactly_once, counts_of, ids
from tests.kafka.workers import json_lines, tidemill


def as_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def only_line(result):
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    return line


def test_records_sent_to_one_worker_can_be_got_from_another(kafka, deploy, tmp_path):
    job = deploy("count")
    first, second = job.start_group(2)
    file = tmp_path / "ids.jsonl"
    file.write_text(as_lines(ids(0, 5000)))

    assert only_line(tidemill("send", "ids", file, "--url", first.url)) == "Sent 5,000 records."
    tidemill("send", "ids", "-", "--url", second.url, input=as_lines(ids(5000, 5003)))
    tidemill("sync", "--url", first.url)

    assert json_lines(tidemill("get", "counts", "--url", second.url).stdout) == counts_of(ids(0, 5003))
    assert json_lines(tidemill("get", "counts", "k2", "--url", first.url).stdout) == [{"key": "k2", "n": 501}]
    assert sorted(kafka.values(job.input), key=lambda record: record["id"]) == ids(0, 5003)


def test_a_post_that_kafka_refuses_is_dropped_whole_and_holds_up_no_reader(kafka, deploy):
    job = deploy("count", partitions=1)
    worker = job.start(TRANSACTION_SECONDS=600)  # So that only an abort can end the post's transaction.
    post = as_lines([*ids(0, 10), {"id": 10, "key": "x" * 2_000_000}])

    line = only_line(tidemill("send", "ids", "-", "--url", worker.url, input=post, status=1))

    assert f"too large for the topic {job.input!r}" in line
    kafka.append(job.input, ids(20, 30))
    assert_exactly_once(job, worker, ids(20, 30))


def test_send_creates_a_topic_and_spreads_the_lines_over_it(kafka, deploy):
    topic = deploy("count", partitions=None).input
    lines = [f"line {number}" for number in range(4000)]

    tidemill("send", topic, "-", "--kafka", kafka.servers, "--partitions", 3, input="\n".join(lines))

    records = kafka.read(topic)
    assert sorted(record.value.decode() for record in records) == sorted(lines)
    assert {record.partition for record in records} == {0, 1, 2}


def test_send_puts_csv_in_the_format_of_the_jobs_source(kafka, deploy, tmp_path):
    job = deploy("count", partitions=None)
    file = tmp_path / "ids.csv"
    file.write_text('key,unused,id\n"a,b",x,1\nc,y,NA\n')

    assert "--job" in only_line(tidemill("send", "ids", file, "--kafka", kafka.servers, status=1))
    tidemill("send", "ids", file, "--kafka", kafka.servers, "--job", job.file)

    assert kafka.values("ids") == [{"id": 1, "key": "a,b"}, {"id": None, "key": "c"}]


@pytest.mark.parametrize("workers", [1, 3])
def test_once_prints_the_rows_and_a_second_run_goes_on(kafka, deploy, tmp_path, workers):
    job = deploy("count", sinks=["copy"])
    command = [*job.command(tmp_path / "state"), "--once", "--print", "counts", "--workers", workers]

    for start, end in [(0, 20_000), (20_000, 21_000)]:
        kafka.spread(job.input, ids(start, end))
        result = tidemill(*command)

        assert json_lines(result.stdout) == counts_of(ids(0, end))
        assert f"{end - start:,} records read, 0 rejected" in result.stderr
        assert kafka.group(job.group)[1] == 0
    assert sorted(record["id"] for record in kafka.values(job.sink("copy"))) == list(range(21_000))


def test_reset_deletes_the_state_and_leaves_input_and_sinks(kafka, deploy):
    job = deploy("count", sinks=["counts"])
    kafka.spread(job.input, ids(0, 100))
    worker = job.start()
    worker.sync()
    reset = ["reset", job.file, "--kafka", kafka.servers, "--state", worker.state]
    assert "in use by a running worker" in only_line(tidemill(*reset, "--yes", status=1))
    worker.stop()
    tidemill(*reset, input="n\n", status=1)
    assert job.changelog in kafka.topics()

    tidemill(*reset, input="y\n")

    assert {topic for topic in kafka.topics() if job.name in topic} == {job.input, job.sink("counts")}
    assert list(worker.state.iterdir()) == []
    again = job.start(state=worker.state)
    assert_exactly_once(job, again, ids(0, 100))
    assert again.metric("tidemill_records_total") == 100


def test_a_missing_topic_is_one_line_and_creates_nothing(kafka, deploy, tmp_path):
    job = deploy("count", partitions=None)

    line = only_line(tidemill(*job.command(tmp_path / "state"), status=1))

    assert f"The topic {job.input!r} does not exist on {kafka.servers}" in line
    assert "tidemill send" in line
    assert not [topic for topic in kafka.topics() if job.name in topic]


@pytest.mark.parametrize(
    ("command", "port"), [("run", "closed"), ("run", "mute"), ("send", "closed"), ("reset", "closed")]
)
def test_an_unreachable_broker_is_one_line(deploy, tmp_path, command, port):
    file = deploy("count", partitions=None).file
    arguments = {
        "run": [file, "--listen", "127.0.0.1:0", "--state", tmp_path / "state"],
        "send": ["ids", "-"],
        "reset": [file, "--yes", "--state", tmp_path / "state"],
    }[command]
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        if port == "mute":
            nobody.listen()
        address = f"127.0.0.1:{nobody.getsockname()[1]}"

        line = only_line(tidemill(command, *arguments, "--kafka", address, status=1))

    assert line.startswith(f"Error: No Kafka broker answers at {address}.")
