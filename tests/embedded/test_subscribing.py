"""Subscriptions: a snapshot, then every committed change, with no gap or repeat."""

import json
import signal
import time

import pytest

from tests.embedded.conftest import write_job
from tests.embedded.events import Subscriber

JOB = """
events = job.stream("events", {"key": str, "n": int})
totals = events.group_by("key").reduce(total=tm.sum("n"), closed=tm.count().filter(pl.col("n") == 0))
totals = totals.filter(closed=0).drop("closed")
job.query("totals", totals, versions=3)
job.query("brief", totals, history="1ms")
job.query("events", events)
job.query("unkept", events, history="0s")
job.query("all", events.reduce(count=tm.count()))
"""


@pytest.fixture
def service(serve):
    return serve(write_job(JOB))


def post(service, **totals):
    body = "\n".join(json.dumps({"key": key, "n": n}) for key, n in totals.items())
    assert service.request("/v1/sources/events", body.encode())[0] == 200


def subscribe(service, query, filters="", key=("key",), **resuming):
    return Subscriber(service.url, f"/v1/queries/{query}/changes?{filters}", list(key), **resuming)


def test_rows_that_leave_the_filter_or_the_table_are_deletes(service):
    """Case 25."""
    post(service, lowered=20, deleted=30, small=1)
    subscriber = subscribe(service, "totals", "total=gt.10")
    assert subscriber.next() == {
        "reset": True,
        "upserts": [{"key": "deleted", "total": 30}, {"key": "lowered", "total": 20}],
        "deletes": [],
        "ready": True,
    }
    post(service, small=1)
    post(service, lowered=-15, deleted=0, new=11)
    event = subscriber.next()
    assert sorted(key["key"] for key in event["deletes"]) == ["deleted", "lowered"]
    assert list(subscriber.copy.values()) == service.rows("totals?total=gt.10") == [{"key": "new", "total": 11}]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_cursor_gives_each_later_commit_after_a_restart(service, how):
    post(service, a=1)
    cursor = service.request("/v1/queries/totals")[1]["cursor"]
    post(service, a=1, b=5)
    service.stop(how)
    post(service.start(), a=1)
    subscriber = subscribe(service, "totals", f"cursor={cursor}")
    first, second = subscriber.next(), subscriber.next()
    assert sorted(row["total"] for row in first["upserts"]) == [2, 5]
    assert second == {"reset": False, "upserts": [{"key": "a", "total": 3}], "deletes": [], "ready": True}
    assert subscriber.cursor == service.request("/v1/queries/totals")[1]["cursor"]


def test_a_cursor_that_has_expired_or_is_foreign_gets_a_snapshot(service):
    foreign, expired = (service.request(f"/v1/queries/{name}")[1]["cursor"] for name in ("totals", "brief"))
    post(service, a=1)
    time.sleep(0.01)  # Longer than the history.
    for cursor in (foreign, expired):
        event = subscribe(service, "brief", cursor=cursor).next()
        assert (event["reset"], event["upserts"]) == (True, [{"key": "a", "total": 1}])
    status, body = service.request("/v1/queries/totals/changes?cursor=nonsense")
    assert (status, "is no cursor" in body["error"]) == (400, True)


def test_a_large_snapshot_comes_in_parts_while_the_table_changes_and_can_be_resumed(service):
    post(service, **{f"{number:06}": 1 for number in range(35_000)})
    first = subscribe(service, "totals")
    assert first.next()["ready"] is False
    first.close()
    post(service, **{"000001": 1, "000002": 0, "034000": 1, "034001": 0, "!": 7, "z": 7})
    second = subscribe(service, "totals", cursor=first.cursor, rows=first.copy)
    second.until_ready()
    assert second.resets == 0
    assert sorted(second.copy.values(), key=lambda row: row["key"]) == service.rows("totals")


def test_a_commit_too_large_to_keep_for_no_one_is_kept_for_a_subscriber(service):
    many = {f"{number:06}": 1 for number in range(100_001)}
    unwatched = service.request("/v1/queries/totals")[1]["cursor"]
    post(service, **many)
    subscriber = subscribe(service, "totals", cursor=unwatched)
    subscriber.until_ready()
    post(service, **many)
    subscriber.until({"key": key, "total": 2} for key in many)
    assert subscriber.resets == 1


def test_streams_and_global_rows(service):
    post(service, a=1)
    kept, unkept = (subscribe(service, name, "n=gte.1", key=["_id"]) for name in ("events", "unkept"))
    overall = subscribe(service, "all", key=[])
    assert [len(each.next()["upserts"]) for each in (kept, unkept, overall)] == [1, 0, 1]
    post(service, b=2, hidden=-1)
    assert [[row["key"] for row in each.next()["upserts"]] for each in (kept, unkept)] == [["b"], ["b"]]
    assert list(kept.copy.values()) == service.rows("events?n=gte.1")
    assert overall.next()["upserts"] == [{"count": 3}]
    assert service.rows("unkept") == []


def test_a_limit_follows_the_first_rows(service):
    post(service, a=3, b=2, c=1)
    best = subscribe(service, "totals", "order=total.desc&limit=2")
    latest = subscribe(service, "events", "order=_id.desc&limit=1", key=["_id"])
    assert [[row["key"] for row in each.next()["upserts"]] for each in (best, latest)] == [["a", "b"], ["c"]]
    post(service, a=0)
    assert best.next() == {
        "reset": False,
        "upserts": [{"key": "c", "total": 1}],
        "deletes": [{"key": "a"}],
        "ready": True,
    }
    latest.next()
    assert [row["n"] for row in latest.copy.values()] == [0]
    assert service.request("/v1/queries/totals/changes?offset=1")[0] == 400


def test_a_stalled_subscriber_and_vanishing_ones_hold_nothing_back(service):
    """Case 32. The stalled one is sent far more than its socket holds."""
    steady, stalled = subscribe(service, "totals"), subscribe(service, "totals")
    steady.until_ready()
    keys = [f"{number:0200}" for number in range(5000)]
    for turn in range(1, 21):
        post(service, **dict.fromkeys(keys, 1))
        for _ in range(10):
            subscribe(service, "all", key=[]).close()
        steady.until({"key": key, "total": turn} for key in keys)
    while service.request("/v1/status")[1]["workers"][0]["subscribers"] != 2:
        time.sleep(0.01)
    stalled.until(steady.copy.values())
    assert (steady.resets, stalled.resets) == (1, 1)


def test_a_key_has_its_last_versions(service):
    for n in (1, 1, 1):
        post(service, a=n, b=n)
    post(service, a=0)
    service.stop(signal.SIGKILL)
    versions = service.start().request("/v1/queries/totals/history?key=eq.a")[1]["versions"]
    assert [each["row"] for each in versions] == [None, {"key": "a", "total": 3}, {"key": "a", "total": 2}]
    assert [each["time"] for each in versions] == sorted((each["time"] for each in versions), reverse=True)
    assert service.request("/v1/queries/totals/history?key=eq.c") == (200, {"versions": []})
    for path, message in [("totals/history", "key=eq.VALUE"), ("brief/history?key=eq.a", "versions=")]:
        status, body = service.request(f"/v1/queries/{path}")
        assert (status, message in body["error"]) == (400, True)
