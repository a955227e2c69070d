"""Reading, posting and scraping over HTTP, and who may."""

import base64
import json
import signal
from pathlib import Path
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.embedded.conftest import write_job

JOB = """
events = job.stream("events", {"key": str, "n": int})
totals = events.group_by("key").reduce(n=tm.sum("n"))
job.query("totals", totals)
job.query("sums", totals.select("n"))
job.query("events", events)
job.query("all", events.reduce(count=tm.count(), least=tm.min("n")))
"""
KEYS = ["", "a", "a&b=c", "a.b", "z/é", None]


def post(service, events, **headers):
    return service.request("/v1/sources/events", "\n".join(map(json.dumps, events)).encode(), **headers)


@pytest.fixture
def service(serve):
    return serve(write_job(JOB))


@pytest.fixture
def filled(service):
    assert post(service, [{"key": key, "n": index // 2} for index, key in reversed(list(enumerate(KEYS)))])[0] == 200
    return service


def test_a_global_aggregate_has_its_row_before_any_input(service):
    assert service.request("/v1/queries/all")[1]["rows"] == [{"count": 0, "least": None}]


def test_filters_and_order(filled):
    def keys(parameters):
        return [row["key"] for row in filled.rows(f"totals?{parameters}")]

    assert keys("") == KEYS
    assert [keys(f"key=eq.{quote(key, safe='')}") for key in KEYS[:-1]] == [[key] for key in KEYS[:-1]]
    assert keys("key=eq.absent") == keys("key=eq.a&n=gt.0") == []
    assert keys("key=is.null") == [None]
    assert keys("n=gte.1&n=lt.2") == keys("n=not.in.(0,2)") == ["a&b=c", "a.b"]
    assert keys("order=n.desc&limit=3") == ["z/é", None, "a&b=c"]


@pytest.mark.parametrize("first", ["totals?limit=2", "totals?limit=4&order=n.desc", "sums?limit=1", "events?limit=5"])
def test_pages_add_up_to_the_whole(filled, first):
    path, rows = f"/v1/queries/{first}", []
    while path:
        page = filled.request(path)[1]
        rows, path = rows + page["rows"], page["next"]
    assert len(rows) == len(KEYS)
    assert rows == filled.rows(first.replace("limit=", "limit=100"))


def test_rows_without_a_key_survive_as_duplicates_with_ids(filled):
    rows = filled.rows("sums")
    assert sorted(row["n"] for row in rows) == [0, 0, 1, 1, 2, 2]
    assert len({row["_id"] for row in rows}) == 6


def test_wrong_requests_say_why(service):
    for path, status, message in [
        ("total", 404, "It has: totals"),
        ("totals?m=eq.1", 400, "no column 'm'"),
        ("totals?n=1", 400, "a filter is eq."),
        ("totals?n=eq.1.5", 400, "Int128"),
        ("totals?limit=-1", 400, "whole number"),
    ]:
        answered, body = service.request(f"/v1/queries/{path}")
        assert (answered, message in body["error"]) == (status, True), body


def test_a_post_lasts_once_it_is_answered(service):
    before = service.request("/v1/queries/totals")[1]["cursor"]
    assert post(service, [{"key": "a", "n": 1}, "oops"]) == (
        200,
        {"records": 2, "rejected": 1, "errors": [{"line": 2, "reason": "Expected `object`, got `str`"}]},
    )
    service.stop(signal.SIGKILL)
    assert service.start().rows("totals") == [{"key": "a", "n": 1}]
    assert [base64.b64decode(row["raw"]) for row in service.rows("_rejected")] == [b'"oops"']
    assert service.request("/v1/queries/totals")[1]["cursor"] != before


def test_a_post_in_the_wrong_format_is_refused_and_the_job_goes_on(service):
    status, body = service.request("/v1/sources/events", b"key,n\n" * 200)
    assert (status, "first 100 records all fail" in body["error"]) == (400, True)
    assert service.request("/v1/sources/events", b"", Content_Length=str(1 << 30))[0] == 413
    assert service.rows("_rejected") == []


def test_metrics_count_committed_records_and_an_idle_job_commits_nothing(service):
    def samples():
        families = text_string_to_metric_families(service.request("/metrics")[1])
        return {sample.name: sample.value for family in families for sample in family.samples}

    post(service, [{"key": "a", "n": 1}, "oops"])
    first = samples()
    assert (first["tidemill_records_total"], first["tidemill_rejected_total"], first["tidemill_lag_records"]) == (
        2,
        1,
        0,
    )
    service.rows("totals")
    assert samples()["tidemill_commit_seconds_count"] == first["tidemill_commit_seconds_count"]


def test_other_origins_and_hosts_can_neither_read_nor_post(service):
    for headers in ({"Origin": "http://pages.example"}, {"Origin": "null"}, {"Host": "rebound.example"}):
        assert service.request("/v1/queries/totals", **headers)[0] == 403
        assert post(service, [{"key": "a", "n": 1}], **headers)[0] == 403
    assert service.request("/v1/queries/totals", Origin=service.url)[1]["rows"] == []


def test_a_token_guards_all_but_health_and_metrics(serve):
    service = serve(write_job(JOB), "--token", "secret")
    assert [service.request(path)[0] for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    for path, body in [("/v1/queries/totals", None), ("/v1/sync", b""), ("/v1/part", b""), ("/v1/sources/events", b"")]:
        assert service.request(path, body, Authorization="Bearer wrong")[0] == 401
    assert service.request("/v1/queries/totals", Authorization="Bearer secret")[0] == 200


@pytest.mark.parametrize("query", ["totals", "events"])
def test_pages_of_rows_on_disk_add_up_to_the_whole(serve, query):
    keys = [f"{number * 7919 % 200_000:06}" for number in range(200_000)]
    Path("events.jsonl").write_text("".join(f'{{"key": "{key}", "n": 1}}\n' for key in keys))
    service = serve(write_job(JOB), "--source", "events=events.jsonl", "--memory", "16MB", "--shards", "2")
    service.rows("all")
    path, read = f"/v1/queries/{query}?limit=15000", []
    while path:
        page = service.request(path)[1]
        read, path = read + [row["key"] for row in page["rows"]], page["next"]
    assert read == (sorted(keys) if query == "totals" else keys)
