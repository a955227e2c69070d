"""Any worker answers for the whole job: it asks the owners, and merges."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from tidemill.errors import SetupError, Unavailable
from tidemill.service.cursor import Cursor, origin_of
from tidemill.service.parts import Part
from tidemill.service.peers import Peers
from tidemill.state.history import Entry, Expired
from tidemill.state.receipts import receipt_shard
from tidemill.stream.awaiting import patiently
from tidemill.stream.plan import Query
from tidemill.stream.post_queue import Post
from tidemill.stream.selection import Selection
from tidemill.stream.worker import Worker

EVENT = "_event"
QUIET_SECONDS = 10.0  # How long a wait for news lasts.
_STATUS_SECONDS = 2.0


class Page(NamedTuple):
    rows: pl.DataFrame
    cursor: Cursor
    following: list[tuple[str, str]] | None


class Changes(NamedTuple):
    """Some commits' changes. Each row has the number of its event, in their order."""

    rows: pl.DataFrame
    cursors: list[Cursor]  # After each event.
    cursor: Cursor  # After all.
    is_current: bool  # Whether no more had been committed.


class Gateway:
    def __init__(self, worker: Worker, peers: Peers) -> None:
        self.worker, self.peers = worker, peers
        self._polls: dict[object, asyncio.Task[None]] = {}

    async def read(self, selection: Selection, seconds: float | None, watch: bool = False) -> Page:
        """With `watch`, the query keeps all its changes from here on."""
        query = selection.query
        versions = query is not self.worker.plan.queries[query.name]
        ask = partial(self.peers.ask_all, "rows", query=query.name, versions=versions, selection=selection, watch=watch)
        parts = (await patiently(ask, seconds)).values()
        frames = [part["rows"] for part in parts]
        if len(filled := [rows for rows in frames if rows.height] or frames[:1]) > 1:
            filled = [await asyncio.to_thread(selection.afresh().candidates, filled)]
        rows, following = selection.page(filled[0])
        return Page(rows, self._cursor(query, _merged(parts, "ends")), following)

    async def watch(self, query: Query, seconds: float) -> None:
        """Return once every worker keeps all of the query's changes."""
        await patiently(partial(self.peers.ask_all, "watch", query=query.name), seconds)

    async def changes(self, query: Query, since: Cursor | None, until: Cursor | None = None) -> Changes:
        """The next changes, or with no cursor, the first rows that a stream serves."""
        if since and not self.is_own(since, query):
            raise Expired
        starts, ends = since and since.ends, until and until.ends
        parts = (await self.peers.ask_all("changes", query=query.name, starts=starts, ends=ends)).values()
        reached = _merged(parts, "starts")
        frames = [(Entry(*entry), height) for part in parts for entry, height in part["frames"]]
        cursors: dict[int, Cursor] = {}  # A commit's frames share its time.
        for entry, _ in sorted(frames):
            reached[entry.shard] = entry.number + 1
            cursors[entry.time] = self._cursor(query, reached)
        rows = pl.DataFrame()
        if frames:
            events = np.searchsorted(list(cursors), [entry.time for entry, _ in frames])
            events = np.repeat(events, [height for _, height in frames])
            rows = pl.concat(part["rows"] for part in parts if part["frames"]).with_columns(pl.Series(EVENT, events))
            rows = rows.sort(EVENT, maintain_order=True) if len(parts) > 1 else rows
        return Changes(rows, list(cursors.values()), self._cursor(query, reached), reached == _merged(parts, "ends"))

    def is_own(self, cursor: Cursor, query: Query) -> bool:
        term = self.worker.readers.term
        return cursor.origin == origin_of(term.incarnation, query.name) and len(cursor.ends) == term.shards.count

    async def news(self, query: Query, cursor: Cursor) -> None:
        """Return once there may be changes after the cursor, or it has been quiet for a while."""
        term = self.worker.readers.term

        async def poll(url: str | None, ends: Mapping[int, int]) -> None:
            with suppress(Unavailable, SetupError, TimeoutError):  # Whoever asks for the changes next is told.
                async with asyncio.timeout(2 * QUIET_SECONDS):  # A machine that is lost closes no connection.
                    await self.peers.ask(url, "news", query=query.name, ends=ends, seconds=QUIET_SECONDS)

        # A poll outlives this call, since breaking it off would cost its connection.
        polls = []
        for url, shards in [(None, term.shards.owned), *term.peers]:
            ends = {shard: cursor.ends[shard] for shard in sorted(shards)}
            if (key := (url, query.name, *ends.items())) not in self._polls:
                self._polls[key] = asyncio.create_task(poll(url, ends))
                self._polls[key].add_done_callback(partial(self._polls.pop, key))
            polls.append(self._polls[key])
        await asyncio.wait(polls, return_when=asyncio.FIRST_COMPLETED)

    async def sync(self) -> None:
        """First the inputs, then the inboxes once for each shuffle that a change may cross."""
        for inboxes in [False, *[True] * self.worker.plan.shuffles]:
            # A lone worker emptied its inboxes when it recovered, and has shuffled in memory since.
            if len(await patiently(partial(self.peers.ask_all, "sync", inboxes=inboxes))) == 1:
                return

    async def post(self, post: Post, seconds: float) -> bool:
        """A post goes to the worker that has its key's receipt. One without a key is never tried twice."""

        async def owner() -> str | None:
            term = self.worker.readers.term
            shard = receipt_shard(post.key, term.shards.count) if post.key else min(term.shards.owned, default=0)
            return next((url for url, shards in term.peers if shard in shards), None)

        async def attempt() -> bool:
            url = await patiently(owner, seconds)
            if url is None:
                return await self.worker.post(post)
            return bool((await self.peers.ask_each([url], "post", post=post))[url]["is_new"])

        return await (patiently(attempt, seconds) if post.key else attempt())

    async def statuses(self) -> list[Part]:
        """Of this worker and of those that it last shared the job with, whether or not they answer."""

        async def of(url: str) -> Part:
            try:
                async with asyncio.timeout(_STATUS_SECONDS):
                    return await self.peers.ask(url, "status")
            except (Unavailable, SetupError, TimeoutError) as error:
                return {
                    "url": url,
                    "ready": False,
                    "state": "unreachable",
                    "reason": str(error) or "It does not answer",
                }

        others = await asyncio.gather(*map(of, self.worker.readers.peers))
        return sorted([self.peers.own.describe_worker(), *others], key=lambda status: status["url"])

    def close(self) -> None:
        for poll in self._polls.values():
            poll.cancel()

    def _cursor(self, query: Query, ends: Mapping[int, int]) -> Cursor:
        origin = origin_of(self.worker.readers.incarnation, query.name)
        return Cursor(origin, tuple(ends[shard] for shard in range(len(ends))))


def _merged(parts: Collection[Part], field: str) -> dict[int, int]:
    return {shard: number for part in parts for shard, number in part[field].items()}
