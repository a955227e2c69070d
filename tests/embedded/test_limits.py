"""Posts that repeat, each stated limit, and what many subscribers cost."""

import gzip
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

import tidemill as tm
from tests.embedded.events import Subscriber
from tests.embedded.inside import inside  # noqa: F401
from tests.kafka.waiting import until
from tidemill.service import events, gateway, posting, reading, subscriptions
from tidemill.state.receipts import DAY
from tidemill.state.store import prefix
from tidemill.stream import readers

A, B = {"key": "a"}, {"key": "b"}


@pytest.fixture
def gate():
    """Steps wait while it is clear."""
    gate = threading.Event()
    gate.set()
    return gate


@pytest.fixture
def start(inside, gate):  # noqa: F811
    job = tm.Job("limits")
    rows = job.stream("events", {"key": str}).map(lambda row: gate.wait(60) and row, {"key": str})
    job.query("counts", rows.group_by("key").reduce(n=tm.count()))
    job.query("others", job.stream("others", {"key": str}))
    yield lambda **options: inside(job, **options)
    gate.set()


def counts(service):
    return {row["key"]: row["n"] for row in service.rows("counts")}


def subscribe(service, filters=""):
    return closing(Subscriber(service.url, f"/v1/queries/counts/changes?{filters}", ["key"]))


def headers_alone(service, **headers):
    """A connection on which a post's body has yet to be sent."""
    host, port = service.address.split(":")
    connection = socket.create_connection((host, int(port)), timeout=60)
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    connection.sendall(f"POST /v1/sources/events HTTP/1.1\r\nHost: {service.address}\r\n{lines}\r\n".encode())
    return connection


def status_on(connection):
    with connection, connection.makefile("rb") as answer:
        return int(answer.readline().split()[1])


def test_a_key_counts_once_for_a_source_also_after_a_restart(start):
    service = start()
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda _: service.post([A], key="k"), range(8)))
    assert sorted(answer.headers.get("Idempotent-Replayed", "") for answer in answers) == [""] + ["true"] * 7
    service.restart()
    assert service.post([A], key="k").json() == answers[0].json() == {"records": 1, "rejected": 0, "errors": []}
    reused = service.post([B], key="k")
    assert (reused.status_code, "another body" in reused.json()["error"]) == (422, True)
    assert service.post([B], key="k", source="others").status_code == 200
    assert service.post([B], key="k" * 256).status_code == 400
    assert (counts(service), len(service.rows("others"))) == ({"a": 1}, 1)


def test_a_refused_post_leaves_its_key_free(start):
    service = start()
    assert [service.post(records, key="k").status_code for records in (["oops"], [A])] == [400, 200]
    assert service.post([]).json()["records"] == 0
    assert counts(service) == {"a": 1}


def test_a_key_lasts_a_day_and_is_gone_after_two(start):
    now = [100 * DAY - 1]
    service = start(clock=lambda: now[0], shards=1)
    for passed, count in [(0, 1), (DAY, 1), (1, 2)]:
        now[0] += passed
        service.post([A], key="k")
        assert counts(service) == {"a": count}
    assert len(list(service.worker._store.snapshot().scan(prefix(0, "posts")))) == 1


def test_a_body_is_limited_as_sent_and_once_unpacked(start, monkeypatch):
    service = start()
    assert status_on(headers_alone(service, Content_Length=posting.MAX_BODY + 1)) == 413
    monkeypatch.setattr(posting, "MAX_BODY", 1200)

    def post(body, **headers):
        return service.http.post("/v1/sources/events", content=body, headers=headers).status_code

    fitting, packed = b'{"key":"a"}\n' * 100, {"Content-Encoding": "gzip"}
    assert [post(fitting), post(iter([fitting])), post(gzip.compress(fitting), **packed)] == [200] * 3
    too_long = fitting + b"\n"
    assert [post(too_long), post(iter([too_long])), post(gzip.compress(too_long), **packed)] == [413] * 3
    assert (post(fitting, **packed), post(fitting, **{"Content-Encoding": "br"})) == (400, 415)
    assert counts(service) == {"a": 300}


def test_a_packed_body_that_is_cut_short_counts_for_nothing(start):
    service, packed = start(), gzip.compress(b"".join(b'{"key":"%d"}\n' % number for number in range(5000)))
    for cut in (packed[: len(packed) // 2], packed[:-4]):
        answer = service.http.post("/v1/sources/events", content=cut, headers={"Content-Encoding": "gzip"})
        assert (answer.status_code, counts(service)) == (400, {})


def test_a_record_that_nests_too_deeply_is_rejected_alone(start):
    service = start()
    body = b'{"key":"a"}\n{"key":"b","more":' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    answer = service.http.post("/v1/sources/events", content=body).json()
    assert answer["errors"] == [{"line": 2, "reason": "the record nests too deeply"}]
    assert (counts(service), len(service.rows("_rejected"))) == ({"a": 1}, 1)


def test_posts_wait_unread_for_room_and_too_many_are_refused(start, gate, monkeypatch):
    monkeypatch.setattr(posting, "MAX_POSTS", 4)
    monkeypatch.setattr(posting, "_BYTES_UNDER_WAY", 2 * len('{"key": "a"}'))
    read, original = [], posting._body
    monkeypatch.setattr(posting, "_body", lambda request: read.append(request) or original(request))
    service = start()
    gate.clear()
    with ThreadPoolExecutor(5) as threads:
        posts = [threads.submit(service.post, [A]) for _ in range(5)]
        (refused,) = until(lambda: [each.result() for each in posts if each.done()], "a refusal")
        assert (refused.status_code, len(read), counts(service)) == (429, 2, {})
        gate.set()
    assert sorted(each.result().status_code for each in posts) == [200] * 4 + [429]
    assert counts(service) == {"a": 4}


def test_small_packed_posts_share_a_commit(start, gate):
    service = start()
    gate.clear()
    options = {"content": gzip.compress(b'{"key":"a"}'), "headers": {"Content-Encoding": "gzip"}}
    with ThreadPoolExecutor(5) as threads:
        for _ in range(5):
            threads.submit(service.http.post, "/v1/sources/events", **options)
        queue = service.worker._posts
        until(lambda: len(queue.taken) + len(queue._waiting) == 5, "all to wait for a commit")
        gate.set()
    assert counts(service) == {"a": 5}


def test_a_body_that_never_comes_gives_up_its_room(start, monkeypatch):
    monkeypatch.setattr(posting, "_BYTES_UNDER_WAY", 100)
    service = start()
    with monkeypatch.context() as patch:
        patch.setattr(posting, "_UPLOAD_SECONDS", 0.05)
        assert status_on(headers_alone(service, Content_Length=100)) == 408
    headers_alone(service, Content_Length=100).close()
    assert service.post([A]).status_code == 200


def test_a_subscriber_too_many_is_refused_until_one_leaves(start, monkeypatch):
    monkeypatch.setattr(reading, "MAX_SUBSCRIBERS", 2)
    service = start()
    with subscribe(service):
        with subscribe(service), subscribe(service) as third:
            assert third.response.status == 429
        until(lambda: service.status["subscribers"] == 1, "one to leave")
        with subscribe(service) as fourth:
            assert fourth.next()["ready"]


def test_an_idle_job_with_subscribers_writes_nothing_and_keeps_their_cursors_fresh(start, monkeypatch):
    monkeypatch.setattr(gateway, "QUIET_SECONDS", 0.05)
    monkeypatch.setattr(subscriptions, "QUIET_SECONDS", 0.05)
    service = start()
    with subscribe(service, "key=eq.b") as subscriber:
        subscriber.next()
        service.post([A])
        assert subscriber.next() == {"reset": False, "upserts": [], "deletes": [], "ready": True}
        assert subscriber.cursor == service.page("counts")["cursor"]
        written = service.worker._store._db.latest_sequence_number()
        assert [subscriber.response.readline() for _ in range(6)] == [b": waiting\n", b"\n"] * 3
        service.http.post("/v1/sync").raise_for_status()
        assert service.worker._store._db.latest_sequence_number() == written


def test_a_change_is_read_once_and_encoded_once_for_each_filter(start, monkeypatch):
    calls = []

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: calls.append(name) or original(*arguments))

    monkeypatch.setattr(gateway, "QUIET_SECONDS", 600)
    count(subscriptions.Subscriptions, "_once")
    service = start()
    with ExitStack() as held:
        subscribers = [held.enter_context(subscribe(service, filters)) for filters in ["", "n=gt.0"] * 20]
        until(lambda: len(calls) == 40 + 2, "all to wait for a change")
        count(events, "to_json")
        count(readers.Readers, "changes")
        service.post([A])
        for subscriber in subscribers:
            subscriber.until([{"key": "a", "n": 1}])
    assert (calls.count("changes"), calls.count("to_json")) == (1, 2)
