"""What one worker answers for its own shards, to itself or to another. Every answer is plain data and frames."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from tidemill.errors import Unavailable
from tidemill.stream.plan import Query
from tidemill.stream.post_queue import Post
from tidemill.stream.selection import Parameters, Selection
from tidemill.stream.worker import Worker

Part: TypeAlias = dict[str, Any]

_LISTED_PARTITIONS = 1000


class Parts:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.subscribers = self.posts = 0  # Those that have come to this worker, and are not over.

    async def rows(
        self, query: str, versions: bool, selection: Selection | tuple[Parameters, int | None], watch: bool
    ) -> Part:
        served = self._query(query, watch)
        if not isinstance(selection, Selection):
            selection = Selection(served.versions if versions and served.versions else served, *selection)
        elif (
            selection.keys is None or selection.keys.height > 1
        ):  # Reading narrows it, and the asker's must stay whole.
            selection = selection.afresh()
        return (await self._worker.readers.read(selection, exact=watch))._asdict()

    async def changes(self, query: str, starts: Sequence[int] | None, ends: Sequence[int] | None) -> Part:
        answer, first, frames = await self._worker.readers.changes(self._query(query, True), starts, ends)
        return {**answer._asdict(), "starts": first, "frames": frames}

    async def news(self, query: str, ends: Mapping[int, int], seconds: float) -> Part:
        await self._worker.readers.news(self._query(query, True), ends, seconds)
        return {}

    async def watch(self, query: str) -> Part:
        self._query(query, True)
        return {"generation": self._worker.readers.term.generation}

    async def sync(self, inboxes: bool) -> Part:
        return {"generation": await self._worker.catch_up(inboxes)}

    async def post(self, post: Sequence[Any]) -> Part:
        return {"is_new": await self._worker.post(Post(*post))}

    async def status(self) -> Part:
        return self.describe_worker()

    def describe_worker(self) -> Part:
        worker, vitals = self._worker, self._worker.vitals
        shards, partitions, ready = [], [], False
        with suppress(Unavailable):
            term = worker.readers.term
            shards, ready = sorted(term.shards.owned), True
            partitions = sorted(term.partitions(), key=lambda each: -each.lag)
        return {
            "url": worker.address,
            "ready": ready,
            **worker.health._asdict(),
            "shards": shards,
            "uptime_seconds": round(time.time() - vitals.started, 3),
            "commits": sum(vitals.commits),
            "recoveries": vitals.recoveries,
            "restore_records_left": vitals.restore_left or 0,
            "memory_bytes": vitals.table_bytes,
            "disk_bytes": vitals.disk_bytes,
            "subscribers": self.subscribers,
            "partitions": [each._asdict() for each in partitions[:_LISTED_PARTITIONS]],
            "totals": {name: dict(counts) for name, counts in vars(vitals.totals).items()},
        }

    def _query(self, name: str, watch: bool) -> Query:
        query = self._worker.plan.queries[name]
        if watch:
            self._worker.readers.watch(query)
        return query
