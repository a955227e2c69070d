"""The law of subscriptions: at every cursor, a subscriber's copy is what a fresh read gave at that cursor."""

import random
import threading
from contextlib import closing

import polars as pl
import pytest

import tidemill as tm
from tests.embedded.events import Subscriber
from tests.embedded.inside import inside  # noqa: F401
from tidemill.service import subscriptions
from tidemill.service.cursor import Cursor
from tidemill.state import history, table
from tidemill.stream import readers

KEYS = {
    "totals": ["key"],
    "renamed": ["name"],
    "pairs": ["key", "odd"],
    "keyless": ["_id"],
    "rekeyed": ["label"],
    "sizes": ["n"],
    "overall": [],
    "events": ["_id"],
}
FILTERS = [
    "",
    "n=gt.0",
    "n=not.in.(1,2)",
    "n=lte.1&n=gte.-2",
    "order=n.desc",
    "order=n.desc&limit=3",
    "limit=2&offset=1",
]
KEY_FILTERS = ["key=eq.b", "key=gte.c&key=lt.j", "key=in.(a,c,e,g,i,k)", "key=in.(a,b,c,d,e,f)&limit=2", "key=is.null"]


def job():
    job = tm.Job("law")
    events = job.stream("events", {"key": str, "n": int})
    totals = events.group_by("key").reduce(n=tm.sum("n")).filter(pl.col("n") != 0)
    job.query("totals", totals)
    job.query("renamed", totals.select("n", name="key"))
    job.query("pairs", events.group_by("key", odd=pl.col("n") % 2 == 1).reduce(n=tm.sum("n")))
    job.query("keyless", totals.select("n", half=pl.col("n") / 2, twice=pl.concat_list("n", "n")))
    job.query("rekeyed", totals.select("n", label=pl.col("key") + "!"), key="label")
    job.query("sizes", totals.group_by("n").reduce(keys=tm.count()))
    job.query("overall", totals.reduce(n=tm.sum("n")))
    job.query("events", events)
    return job


class Follower:
    """Reads at its own pace, and goes back to cursors that it has passed."""

    def __init__(self, service, query, filters):
        self._service, self._query, self._filters = service, query, filters
        self._reads, self._passed, self._subscriber = {}, [(None, {})], None
        self.partial_events = 0

    def note_a_fresh_read(self):
        page = self._service.page(f"{self._query}?{self._filters}")
        self._latest = self._reads[page["cursor"]] = page["rows"]

    def reconnect(self, chance=None):
        self.close()
        cursor, copy = chance.choice([self._passed[0], chance.choice(self._passed)]) if chance else self._passed[-1]
        path = f"/v1/queries/{self._query}/changes?{self._filters}"
        self._subscriber = Subscriber(self._service.url, path, KEYS[self._query], cursor, copy)
        self._passed.append((cursor, copy))

    def read(self, most):
        subscriber = self._subscriber
        for _ in range(most):
            had = subscriber.cursor
            if had and Cursor.parse(had).after is None and subscriber.copy == subscriber.keyed(self._latest):
                return
            event = subscriber.next()
            assert not (event["reset"] and had and "limit" not in self._filters), "A valid cursor was refused."
            whole = subscriber.keyed(self._reads[str(Cursor.parse(subscriber.cursor)._replace(after=None))])
            expected = whole if event["ready"] else {key: whole.get(key) for key in subscriber.copy}
            assert subscriber.copy == expected, (self._query, self._filters)
            self._passed.append((subscriber.cursor, dict(subscriber.copy)))
            self.partial_events += not event["ready"]

    def close(self):
        if self._subscriber:
            self._subscriber.close()


@pytest.mark.parametrize("seed", range(2))
def test_a_copy_equals_a_fresh_read_at_every_cursor(inside, monkeypatch, seed):  # noqa: F811
    monkeypatch.setattr(subscriptions, "SNAPSHOT_ROWS", 2)
    monkeypatch.setattr(history, "_PART_FRAMES", 3)
    monkeypatch.setattr(table, "JOURNAL_COMMITS", 4)
    chance = random.Random(seed)
    service = inside(job(), shards=[16, 3, 1][seed % 3], memory=[1 << 30, 4000][seed % 2])
    followers = [Follower(service, query, filters) for query in KEYS for filters in chance.sample(FILTERS, 2)]
    followers += [Follower(service, chance.choice(["totals", "totals", "pairs", "events"]), it) for it in KEY_FILTERS]
    for follower in followers:
        follower.note_a_fresh_read()
        follower.reconnect()

    for turn in range(14):
        keys = chance.choices([*"abcdefghijkl", None], k=chance.randint(1, 8))
        service.post([{"key": key, "n": chance.randint(-2, 2)} for key in keys]).raise_for_status()
        if restarted := turn % 6 == 5:
            service.restart()
        for follower in followers:
            follower.note_a_fresh_read()
        for follower in followers:
            if restarted or chance.random() < 0.5:
                follower.reconnect(chance if chance.random() < 0.5 else None)
            follower.read(chance.choice([0, 1, 2, 1000]))

    for follower in followers:
        follower.read(1000)
        follower.close()
    assert sum(follower.partial_events for follower in followers) > 20


def test_a_snapshot_of_one_key_on_disk_is_not_ahead_of_its_cursor(inside, monkeypatch):  # noqa: F811
    began, go_on, looked_up = threading.Event(), threading.Event(), readers._looked_up

    def overtaken(*arguments):
        began.set()
        assert go_on.wait(60)
        yield from looked_up(*arguments)

    monkeypatch.setattr(readers, "_looked_up", overtaken)
    service = inside(job(), memory=1)
    service.post([{"key": "a", "n": 1}])
    with closing(Subscriber(service.url, "/v1/queries/totals/changes?key=eq.a", ["key"])) as subscriber:
        assert began.wait(60)
        service.post([{"key": "a", "n": 1}])
        go_on.set()
        page = service.page("totals")
        assert (subscriber.next()["upserts"], subscriber.cursor) == (page["rows"], page["cursor"])
