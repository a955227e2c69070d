"""Any of two workers answers, takes posts and keeps subscribers, while the other comes and goes."""

import asyncio
import json
import os
import runpy
import signal
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

import tidemill as tm
from tests.broker import free_ports
from tests.embedded.events import Subscriber
from tests.embedded.tls import certify
from tests.kafka.deployment import SOON_MISSED
from tests.kafka.ids import counts_of, ids
from tests.kafka.waiting import DEADLINE_SECONDS, until
from tests.kafka.workers import await_shares


@pytest.fixture
def http():
    with httpx.Client(trust_env=False, timeout=DEADLINE_SECONDS) as client:
        yield client


@pytest.fixture
def post(http):
    def post(worker, records, key=None):
        body, headers = "\n".join(map(json.dumps, records)), {"Idempotency-Key": key} if key else {}
        return http.post(f"{worker.url}/v1/sources/ids", content=body, headers=headers)

    return post


def subscribe(worker, query, filters="", after=None, cursor=None):
    """With `after`, it goes on where that subscriber has got to."""
    key, path = ["key" if query in ("counts", "brief") else "_id"], f"/v1/queries/{query}/changes?{filters}"

    def attempt():
        subscriber = Subscriber(worker.url, path, key, after.cursor if after else cursor, after and after.copy)
        return subscriber if subscriber.response.status == 200 else subscriber.close()

    return until(attempt, "a subscription")


def answer(worker, path):
    return json.loads(worker.request("GET", path))


def test_either_worker_gives_the_whole(kafka, deploy):
    job = deploy("served")
    workers = job.start_group(2)
    records = [record for record in ids(0, 60, keys=30) if record["key"] >= "k2"]
    kafka.spread(job.input, records)
    workers[0].sync()
    asked = [("counts", ""), ("counts", "limit=2"), ("counts", "order=n.desc&limit=3"), ("sizes", ""), ("copy", "")]
    following = [(*each, subscribe(worker, *each)) for worker in workers for each in asked]

    # Its first rows leave the filter, so rows that were beyond the limit must take their place.
    shrinking = [subscribe(worker, "counts", "key=gte.k2&n=lt.3&limit=2") for worker in workers]
    for more in ([], ids(60, 65, keys=30), ids(80, 90, keys=30), ids(90, 120, keys=30)):
        kafka.spread(job.input, more)
        records += more
        assert workers[1].synced("counts") == counts_of(records)
        for query, filters, subscriber in following:
            subscriber.until(answer(workers[0], f"/v1/queries/{query}?{filters}")["rows"])
        for subscriber in shrinking:
            subscriber.until([row for row in counts_of(records) if row["key"] >= "k2" and row["n"] < 3][:2])
    assert {subscriber.resets for *_, subscriber in following} == {1}

    keys = [row["key"] for row in counts_of(records)]
    for worker in workers:
        assert worker.rows(f"counts?key=in.({','.join(keys)})&limit=1") == counts_of(records)
        assert worker.rows("sizes?limit=4") == workers[0].rows("sizes")
        for row in counts_of(records)[:8]:
            versions = answer(worker, f"/v1/queries/counts/history?key=eq.{row['key']}")["versions"]
            assert versions[0]["row"] == row
    status = answer(workers[1], "/v1/status")
    assert (status["ready"], status["records"], status["lag"]) == (True, len(records), 0)
    assert [each["url"] for each in status["workers"]] == sorted(worker.url for worker in workers)
    assert sorted(shard for each in status["workers"] for shard in each["shards"]) == [0, 1, 2, 3]


def test_subscribers_see_no_uncommitted_value_and_resume_across_a_kill_and_moves(kafka, deploy):
    """Slow and vanishing subscribers, and a kill before a commit. A subscriber fails on any repeat."""
    job = deploy("served")
    doomed, survivor = job.start(**SOON_MISSED), job.start()
    await_shares([doomed, survivor], job.shards)
    expired = answer(survivor, "/v1/queries/brief")["cursor"]
    at_doomed, steady, stalled = (subscribe(worker, "counts") for worker in (doomed, survivor, survivor))
    stream = subscribe(survivor, "copy")
    for turn in range(1, 5):
        kafka.spread(job.input, ids(20 * turn - 20, 20 * turn, keys=20))
        for _ in range(50):
            subscribe(survivor, "counts").close()
        for subscriber in (steady, at_doomed):
            subscriber.until(counts_of(ids(0, 20 * turn, keys=20)))
    until(lambda: survivor.metric("tidemill_subscribers") == 3, "the dropped subscribers to be let go")
    survivor.sync()

    # Its transaction has all its records and offsets, and lacks only the commit.
    partition = next(each for each in answer(doomed, "/v1/status")["partitions"] if each["worker"] == doomed.url)
    doomed.trap("after the fence", "hold")
    kafka.append(job.input, ids(80, 100, keys=20), partition=partition["partition"])
    doomed.await_trap("after the fence")
    doomed.trap("before the transaction", "hold")  # Should that one time out, the next is not committed either.
    for worker in (doomed, survivor):
        with closing(subscribe(worker, "counts")) as fresh:
            fresh.until_ready()
            assert fresh.copy == steady.copy == fresh.keyed(worker.rows("counts"))
    doomed.kill()
    assert [line for line in iter(at_doomed.response.readline, b"") if line.startswith(b"data")] == []

    resumed = subscribe(survivor, "counts", after=at_doomed)
    for subscriber in (resumed, steady):
        events = subscriber.until(counts_of(ids(0, 100, keys=20)))
        assert [row["n"] for event in events for row in event["upserts"]] == [5] * 20
    events = subscribe(survivor, "brief", cursor=expired).until_ready()
    assert [(event["reset"], event["ready"]) for event in events] == [(True, False), (False, False), (False, True)]

    newcomer = job.start()
    await_shares([survivor, newcomer], job.shards)
    kafka.spread(job.input, ids(100, 120, keys=20))
    moved = subscribe(newcomer, "counts", after=resumed)
    for subscriber in (moved, steady, stalled):
        subscriber.until(counts_of(ids(0, 120, keys=20)))
    stream.until(newcomer.synced("copy"))
    assert sorted(row["id"] for row in stream.copy.values()) == list(range(120))
    assert [each.resets for each in (resumed, moved, steady, stalled, stream)] == [0, 0, 1, 1, 1]


def test_posts_count_once_at_any_worker_and_across_a_kill(kafka, deploy, post):
    job = deploy("served")
    workers = [job.start(), job.start(**SOON_MISSED)]
    await_shares(workers, job.shards)
    posts = [(ids(10 * number, 10 * number + 10), f"key {number}") for number in range(12)]
    with ThreadPoolExecutor(16) as threads:
        answers = list(threads.map(lambda it: post(it[0], *it[1]), [(w, each) for each in posts for w in workers * 2]))
    assert {each.status_code for each in answers} == {200}
    assert sum("Idempotent-Replayed" not in each.headers for each in answers) == len(posts)
    assert [post(worker, ids(0, 1), "key 0").status_code for worker in workers] == [422, 422]
    assert post(workers[1], ids(120, 130)).status_code == 200
    workers[0].sync()

    # It dies with a post committed and unanswered, and its disk is never seen again.
    workers[1].trap("before the store write", "kill")
    with tm.Client([worker.url for worker in reversed(workers)], patience=DEADLINE_SECONDS) as client:
        posts += [(ids(10 * number, 10 * number + 10), f"key {number}") for number in range(13, 25)]
        for records, key in posts[12:]:
            client.send("ids", records, idempotency_key=key)
        assert workers[1].await_exit() == -signal.SIGKILL
    for records, key in posts[:12]:
        assert until(lambda r=records, k=key: post(workers[0], r, k).headers.get("Idempotent-Replayed"), "a replay")
    assert workers[0].synced("counts") == counts_of(ids(0, 250))
    assert sorted(record["id"] for record in kafka.values(job.input)) == list(range(250))


def test_a_post_too_large_for_its_topic_is_refused_alone(kafka, deploy, post):
    job = deploy("served", partitions=0)
    kafka.create(job.input, 2, {"max.message.bytes": "2000"})
    worker = job.start(TRANSACTION_SECONDS=600)
    worker.sync()
    worker.trap("before the transaction", "hold")
    with ThreadPoolExecutor(6) as threads:
        first = threads.submit(post, worker, ids(0, 1))
        worker.await_trap("before the transaction")
        large = threads.submit(post, worker, [*ids(1000, 1001), {"id": 0, "key": "x" * 3000}], "large")
        others = [threads.submit(post, worker, ids(start, start + 100), f"key {start}") for start in (1, 101, 201)]
        until(lambda: worker.metric("tidemill_posts_waiting") == 5, "all to wait for a commit")
        worker.release("before the transaction")
    assert (large.result().status_code, "max.message.bytes" in large.result().text) == (400, True)
    for start, other in zip((1, 101, 201), others, strict=True):
        assert other.result().status_code in (200, 503)
        until(lambda start=start: post(worker, ids(start, start + 100), f"key {start}").is_success, "a post")
    assert (first.result().status_code, worker.synced("counts")) == (200, counts_of(ids(0, 301)))


def test_health_tells_restoring_from_idle_from_stuck(kafka, deploy, http, tmp_path):
    job = deploy("served")
    kafka.spread(job.input, ids(0, 1000, keys=1000))
    first = job.start(STUCK_SECONDS=0.3, TRANSACTION_SECONDS=600)
    first.sync()

    def health(worker):
        return answer(worker, "/healthz")

    until(lambda: health(first)["state"] == "idle", "the worker to idle")
    second = job.start(traps={"after the restore": "hold"})
    second.await_trap("after the restore")
    assert (health(second)["state"], "restoring its state" in health(second)["reason"]) == ("restoring", True)
    assert http.get(f"{second.url}/readyz").status_code == 503
    until(lambda: answer(first, "/v1/status")["state"] == "restoring", "the other worker to tell of it")
    second.release("after the restore")
    await_shares([first, second], job.shards)

    os.mkfifo(obstacle := tmp_path / "obstacle")
    partition = next(each for each in answer(first, "/v1/status")["partitions"] if each["worker"] == first.url)
    kafka.append(job.input, [{"id": 0, "key": str(obstacle)}], partition=partition["partition"])
    line = 1 + next(n for n, text in enumerate(job.file.read_text().splitlines()) if "read_bytes" in text)
    until(lambda: f"job.py:{line}" in answer(second, "/v1/status")["reason"], "the line to be named")
    assert [each.labels for each in first.samples("tidemill_health") if each.value] == [{"state": "stuck"}]
    obstacle.write_bytes(b"")
    assert len(second.synced("counts")) == 1001


def test_workers_use_the_token_and_tls_among_themselves(deploy, tmp_path):
    job, (cert, key, issuer) = deploy("served"), certify(tmp_path)
    urls = [f"https://127.0.0.1:{port}" for port in free_ports(3)]

    def start(url, token):
        return job.start(
            "--listen", url.removeprefix("https://"), "--token", token, "--tls-cert", cert, "--tls-key", key
        )

    def ready_workers(client):
        try:
            return sum(worker["ready"] for worker in client.status()["workers"])
        except tm.Unreachable:
            return 0

    workers = [start(url, "first-secret") for url in urls[:2]]
    with tm.Client(urls[0], "first-secret", tls_ca=issuer, patience=DEADLINE_SECONDS) as client:
        until(lambda: ready_workers(client) == 2, "both workers")
        changes = client["counts"].subscribe(key="eq.k1")
        assert next(changes).reset
        for records in (ids(0, 1), ids(1, 10)):
            client.send("ids", records)
        client.sync()
        assert (client["counts"].rows(), next(changes).upserts) == (counts_of(ids(0, 10)), [{"key": "k1", "n": 1}])
        trusting = ssl.create_default_context(cafile=issuer)
        assert httpx.post(f"{urls[1]}/v1/part", verify=trusting, trust_env=False).status_code == 401

        workers.append(start(urls[2], "second-secret"))
        until(lambda: "same --token" in client.status()["reason"], "the odd token to show")
        with pytest.raises(tm.SetupError, match="same --token"):
            next(client["counts"].subscribe())
        assert "-secret" not in str(client.status()) + "".join(worker.log for worker in workers)


def test_a_started_job_joins_the_group(kafka, deploy, tmp_path):
    job = deploy("count")
    other = job.start()
    other.sync()

    async def main():
        options = {"kafka": kafka.servers, "source": {"ids": f"kafka:{job.input}"}, "state": tmp_path / "started"}
        async with tm.start(runpy.run_path(job.file)["job"], **options) as client:
            await client.send("ids", ids(0, 100))
            await client.sync()
            assert await client["counts"].rows() == await asyncio.to_thread(other.rows, "counts")
            assert [len(worker["shards"]) for worker in (await client.status())["workers"]] == [2, 2]

    asyncio.run(main())
    assert other.synced("counts") == counts_of(ids(0, 100))
