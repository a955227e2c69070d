"""The shipped examples on real data, against answers from plain Python and DuckDB."""

import csv
import re
from collections import Counter

import duckdb
import pytest

from tests.kafka.workers import REPOSITORY, await_shares

EXAMPLES = REPOSITORY / "examples"


@pytest.fixture(params=["one worker", "three processes", "--workers 3"])
def start(request):
    """Start a job's workers, and return the HTTP interface of each."""

    def start(job):
        if request.param != "--workers 3":
            return job.start_group(1 if request.param == "one worker" else 3)
        servers = job.start("--workers", 3).servers(3)
        await_shares(servers, job.shards)
        return servers

    return start


def test_word_counts_follow_the_book(kafka, deploy, data, start):
    lines = (data / "book" / "pride_and_prejudice.txt").read_text(encoding="utf-8-sig").splitlines()
    job = deploy(EXAMPLES / "wordcount.py", partitions=6, shards=16, sinks=["counts"])
    servers = start(job)

    cuts = [0, 4000, 9000, len(lines)]
    for turn in range(3):
        kafka.spread(job.input, [line.encode() for line in lines[cuts[turn] : cuts[turn + 1]]])
        servers[turn % len(servers)].sync()

        words = Counter(re.findall(r"[^\W\d_]+", "\n".join(lines[: cuts[turn + 1]]).lower()))
        expected = [{"word": word, "n": n} for word, n in sorted(words.items())]
        assert kafka.table(job.sink("counts"), "word") == expected
        for server in servers:
            assert server.rows("counts") == expected
            assert server.rows("counts?word=eq.elizabeth") == [{"word": "elizabeth", "n": words["elizabeth"]}]
    assert all(server.metric("tidemill_records_total") for server in servers)
    assert servers[0].rows("_rejected") == []


def ask_duckdb(file, flights, columns, ending=""):
    first = f"SELECT * FROM read_csv(?, nullstr = 'NA') LIMIT {flights}"
    result = duckdb.execute(f"SELECT {columns} FROM ({first}) {ending}", [str(file)])
    names = [name for name, *_ in result.description]
    rows = ([pytest.approx(value) if isinstance(value, float) else value for value in row] for row in result.fetchall())
    return [dict(zip(names, row, strict=True)) for row in rows]


def test_delays_follow_the_flights(kafka, deploy, data, start):
    file = data / "flights" / "flights_2013_01.csv"
    flights = [
        {**row, "arr_delay": None if row["arr_delay"] == "NA" else int(row["arr_delay"])}
        for row in csv.DictReader(file.read_text().splitlines())
    ]
    job = deploy(EXAMPLES / "delays.py", partitions=6, shards=16, sinks=["delays", "overall"])
    servers = start(job)

    for done, end in [(0, 10_000), (10_000, len(flights))]:
        kafka.spread(job.input, flights[done:end])
        servers[-1].sync()

        delays = ask_duckdb(
            file,
            end,
            "carrier, count(*) AS flights, count(*) FILTER (arr_delay >= 15) AS late, "
            "avg(arr_delay) AS mean_delay, max(arr_delay) AS worst_delay",
            "GROUP BY carrier ORDER BY carrier",
        )
        overall = ask_duckdb(file, end, "count(*) AS flights, sum(arr_delay) FILTER (arr_delay > 0) AS minutes_lost")
        assert kafka.table(job.sink("delays"), "carrier") == delays
        assert kafka.table(job.sink("overall")) == overall
        for server in servers:
            assert server.rows("delays") == delays
            assert server.rows("overall") == overall


def test_a_global_reduce_has_its_row_before_any_input(kafka, deploy):
    job = deploy(EXAMPLES / "delays.py", sinks=["overall"])

    for worker in job.start_group(2):
        assert worker.synced("overall") == [{"flights": 0, "minutes_lost": None}]
    assert kafka.values(job.sink("overall")) == [{"flights": 0, "minutes_lost": None}]
