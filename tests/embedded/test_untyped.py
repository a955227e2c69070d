"""Keys and values without a declared type, in every output. And timers on the real clock."""

import json
from pathlib import Path

import msgspec
import polars as pl
import pytest

import tidemill as tm
from tests.embedded.conftest import rows_of, tidemill, write_job
from tests.embedded.inside import inside  # noqa: F401
from tests.kafka.waiting import until
from tidemill.batch import inserts
from tidemill.objects import from_python
from tidemill.stream.outputs import sink_rows

JOB = """
from datetime import date

PAIRS = [(1, 10), ("1", 2.5), (True, "=x"), (("a", 2), {3: b"z"}), (date(2024, 1, 2), {7}), (None, 2**70)]
rows = job.stream("rows", {"n": int})
pairs = rows.map_reduce(lambda row: PAIRS[: row["n"]], lambda key, values: values[0])
job.query("pairs", pairs, versions=3)
job.query("sizes", rows.map_reduce(lambda row: PAIRS[: row["n"]], lambda key, values: len(values)), versions=3)
"""
AS_JSON = [[1, 10], ["1", 2.5], [True, "=x"], [["a", 2], {"3": "eg=="}], ["2024-01-02", [7]], [None, 2**70]]


def unordered(pairs):
    return sorted(map(json.dumps, pairs))


@pytest.fixture
def names():
    exec(Path(write_job(JOB)).read_text(), found := {})
    return found


@pytest.fixture
def served(inside, names):  # noqa: F811
    service = inside(names["job"])
    with tm.Client(service.url) as client:
        client.send("rows", [{"n": 6}])
        client.sync()
        yield service, client


def once(*options):
    return tidemill("run", write_job(JOB), "--source", "rows=-", "--once", *options, stdin=b'{"n": 6}')


def test_the_command_prints_them():
    printed = rows_of(once("--print", "pairs"))
    assert unordered([row["key"], row["value"]] for row in printed) == unordered(AS_JSON)


def test_the_command_shows_them():
    shown = once()
    assert "2024-01-02" in shown.stdout
    assert "_packed" not in shown.stdout


def test_the_plan_calls_them_objects():
    assert "reduce to key: Object, value: Object" in tidemill("explain", write_job(JOB)).stdout


def test_each_encoding_has_them(served):
    def read(media_type):
        return served[0].http.get("/v1/queries/pairs", headers={"Accept": media_type}).raise_for_status().content

    assert unordered([row["key"], row["value"]] for row in served[0].rows("pairs")) == unordered(AS_JSON)
    arrow = pl.read_ipc_stream(read("application/vnd.apache.arrow.stream")).rows()
    assert unordered(list(map(json.loads, row)) for row in arrow) == unordered(AS_JSON)
    packed = [[row["key"], row["value"]] for row in msgspec.msgpack.decode(read("application/msgpack"))["rows"]]
    assert unordered(packed) == unordered([*AS_JSON[:-1], [None, str(2**70)]])
    cells = set(pl.read_csv(read("text/csv"), infer_schema=False).rows())
    assert {("1", "2.5"), ("true", "'=x"), ('["a",2]', '{"3":"eg=="}'), (None, str(2**70))} < cells


def test_pages_cover_them_once(served):
    path, rows = "/v1/queries/pairs?limit=2", []
    while path:
        page = served[0].http.get(path).raise_for_status().json()
        path, rows = page["next"], rows + page["rows"]
    assert rows == served[0].rows("pairs")


@pytest.mark.parametrize(
    ("query", "keys"),
    [
        ("key=eq.1", [1, "1"]),
        ("key=in.(true,2024-01-02)", [True]),
        ('key=eq.["a",2]', [["a", 2]]),
        ("key=is.null", [None]),
        ("value=gt.3&key=not.is.null", [1, True]),
        ("key=gte.0", [1, "1"]),
        ("key=like.1*", ["1"]),
        ("value=lte.2.5", ["1"]),
        ("value=like.*x", [True]),
        ("key=eq.1&value=neq.10", ["1"]),
    ],
)
def test_filters_take_them(served, query, keys):
    assert unordered(row["key"] for row in served[0].rows(f"pairs?{query}")) == unordered(keys)


def test_the_client_gets_follows_and_recalls_them_as_they_were(served, names):
    client = served[1]
    for key, value in names["PAIRS"]:
        assert repr(client["pairs"].get(key)) == repr({"key": key, "value": value})
    assert client["pairs"].get(1.0) is None
    changes = client["sizes"].subscribe()
    assert len(next(changes).upserts) == 6
    client.send("rows", [{"n": 4}])
    assert {repr(row["key"]) for row in next(changes).upserts} == {"1", "'1'", "True", "('a', 2)"}
    changes.close()
    assert [each["row"]["value"] for each in client["sizes"].history(("a", 2))] == [2, 1]
    assert client["sizes"].frame(order="value.desc", limit=5)["value"].to_list() == [2, 2, 2, 2, 1]
    assert len(served[0].page("sizes/history?key=eq.true")["versions"]) == 2


def test_a_sink_has_one_key_for_each(names):
    query = names["job"].plan().queries["pairs"]
    keys, values = zip(*names["PAIRS"], strict=True)
    changes = inserts(pl.DataFrame([from_python("key", list(keys)), from_python("value", list(values))]))
    rows = sink_rows(query, [changes])
    assert unordered(map(json.loads, rows[0])) == unordered({"key": key} for key, _ in AS_JSON)
    assert unordered(list(json.loads(value).values()) for value in rows[1]) == unordered(AS_JSON)


def test_timers_fire_on_the_real_clock_with_no_input(inside):  # noqa: F811
    def countdown(key, rows, state):
        state.value = rows[0]["n"] if rows else state.value - 1
        if state.value:
            state.set_timer("tick", "20ms", clock="wall")
        yield {"n": state.value}

    job = tm.Job("test")
    job.query("ticks", job.stream("events", {"n": int}).group_by("n").process(countdown, {"n": int}))
    service = inside(job)
    service.post([{"n": 3}])
    until(lambda: service.rows("ticks") and service.rows("ticks")[-1]["n"] == 0, "the last tick")
    assert [row["n"] for row in service.rows("ticks")] == [3, 2, 1, 0]
