"""What readers see: the tables and histories as of one commit. Reading runs beside the worker's steps."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tidemill.batch import HASH
from tidemill.clock import Clock
from tidemill.encoding import encode_keys
from tidemill.errors import Unavailable
from tidemill.operators.contract import MAIN
from tidemill.state.history import Entry, Extents, with_ids
from tidemill.state.keys import ENCODED, with_hash
from tidemill.state.store import Snapshot, Store
from tidemill.stream.engine import Engine
from tidemill.stream.log import Term
from tidemill.stream.node import Node
from tidemill.stream.outputs import table_rows
from tidemill.stream.plan import Query
from tidemill.stream.selection import AFTER, Selection

_PAST_COPY = 10  # The bytes of a copy's number, and the zero with which a next page starts after it.


class Answer(NamedTuple):
    """One worker's part of a read."""

    rows: pl.DataFrame
    generation: int
    ends: Mapping[int, int]  # Of the query's history in each shard, as of that commit.


class Changed(NamedTuple):
    """One worker's part of a query's changes: frame after frame, each with its entry and its height."""

    answer: Answer
    starts: Mapping[int, int]
    frames: list[tuple[Entry, int]]


@dataclass(frozen=True)
class _View:
    term: Term
    engine: Engine
    runs: Mapping[Node, tuple[pl.DataFrame, ...]]
    extents: Mapping[str, Extents]

    def ends(self, query: Query) -> dict[int, int]:
        return {shard: extent.end for shard, extent in self.extents[query.name].items()}


class Readers:
    def __init__(self, store: Store, clock: Clock) -> None:
        self.publishing = asyncio.Lock()  # Held from a commit's store write until it shows, so that the two agree.
        self.reason = "The worker is starting"
        self.incarnation, self.peers = "", list[str]()  # Of the last term, also while there is none.
        self._store, self._clock = store, clock
        self._view: _View | None = None
        self._replaced = asyncio.Event()
        self._scans, self._lookups = ThreadPoolExecutor(4, "tidemill-scan"), ThreadPoolExecutor(1, "tidemill-lookup")

    @property
    def term(self) -> Term:
        return self._current().term

    def show(self, term: Term, engine: Engine) -> None:
        self.incarnation, self.peers = term.incarnation, [url for url, _ in term.peers]
        runs = {node: tables[MAIN].runs for node, tables in engine.tables.items()}
        self._replace(_View(term, engine, runs, {name: each.extents for name, each in engine.histories.of.items()}))

    def withdraw(self, reason: str) -> None:
        self.reason = reason
        self._replace(None)

    def watch(self, query: Query) -> None:
        self._current().engine.histories.watch(query.name)

    async def news(self, query: Query, ends: Mapping[int, int], seconds: float) -> None:
        """Return once the query's history has other ends than these, or the time is up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._current().ends(query) == ends:
                    await self._replaced.wait()

    async def read(self, selection: Selection, exact: bool = False) -> Answer:
        """A lookup may find a row on disk that a later commit wrote than its answer names, unless it is `exact`."""
        view = self._view
        answer = await self.scan(selection, selection.candidates)
        if exact and selection.keys is not None and (self._view is not view or self.publishing.locked()):
            async with self.publishing:
                return await self.read(selection.afresh())
        return answer

    async def scan(self, selection: Selection, digest: Callable[[Iterator[pl.DataFrame]], pl.DataFrame]) -> Answer:
        """`digest` gets the rows of one commit a part at a time, so they need not fit in memory."""
        if selection.keys is not None:  # It need not wait for a commit's write.
            view = self._current()
            parts = _looked_up(view, selection.query, selection.keys)
            # One key takes less time than handing it to a thread and back, unless a function of the job is in the way.
            is_quick = selection.keys.height == 1 and len(selection.query.view) == 1
            rows = digest(parts) if is_quick else await _run(self._lookups, digest, parts)
            return Answer(rows, view.term.generation, view.ends(selection.query))
        view, snapshot = await self._open()
        abandoned = threading.Event()
        wanted = takewhile(lambda _: not abandoned.is_set(), _scanned(view, snapshot, selection, self._clock()))
        try:
            return Answer(await _run(self._scans, digest, wanted), view.term.generation, view.ends(selection.query))
        finally:
            abandoned.set()

    async def changes(self, query: Query, starts: Sequence[int] | None, ends: Sequence[int] | None) -> Changed:
        """The first changes from `starts` on, or with none, the first rows that a stream serves."""
        view, snapshot = await self._open()
        histories, extents, now = view.engine.histories, view.extents[query.name], self._clock()
        history, heads = histories.of[query.name], view.ends(query)

        def read() -> Changed:
            if starts is not None:
                first = {shard: starts[shard] for shard in extents}
            else:
                first = history.start(snapshot, extents, now) if histories.stated[query.name].milliseconds else heads
            part = history.since(snapshot, extents, now, first, ends)
            rows = pl.DataFrame() if not part else pl.concat(rows for _, rows in part) if query.view else with_ids(part)
            return Changed(Answer(rows, view.term.generation, heads), first, [(at, len(rows)) for at, rows in part])

        is_news = starts is None or any(starts[shard] != end for shard, end in heads.items())
        return await _run(self._scans, read) if is_news else read()

    def close(self) -> None:
        self.withdraw("The worker has stopped")
        for threads in (self._scans, self._lookups):
            threads.shutdown(cancel_futures=True)

    def _current(self) -> _View:
        """A worker that has no commit to show, or may have lost its shards, says so."""
        if self._view is None:
            raise Unavailable(self.reason)
        if not self._view.term.is_current:
            raise Unavailable("The worker is rejoining its group")
        return self._view

    async def _open(self) -> tuple[_View, Snapshot]:
        async with self.publishing:
            return self._current(), self._store.snapshot()

    def _replace(self, view: _View | None) -> None:
        self._view = view
        self._replaced.set()
        self._replaced = asyncio.Event()


def _run(threads: ThreadPoolExecutor, function: Callable[..., Any], *arguments: Any) -> asyncio.Future[Any]:
    return asyncio.get_running_loop().run_in_executor(threads, function, *arguments)


def _looked_up(view: _View, query: Query, keys: pl.DataFrame) -> Iterator[pl.DataFrame]:
    table, shards = view.engine.tables[query.view[0]][MAIN], view.engine.shards
    keys = keys.clone()
    keys.columns = list(table.keys)
    keys = with_hash(keys.hstack([encode_keys(keys, table.keys).alias(ENCODED)]), table.keys)
    if not table.whole:
        keys = keys.filter(pl.Series(np.isin(shards.of(keys[HASH]), list(shards.owned))))
    if keys.height:
        yield table_rows(query, table.lookup(view.runs[query.view[0]], keys))


def _scanned(view: _View, snapshot: Snapshot, selection: Selection, now: int) -> Iterator[pl.DataFrame]:
    query, engine = selection.query, view.engine
    if query.view:
        wanted = replace(selection.range)
        if query.sort_key != query.table_key and AFTER in dict(selection.parameters):
            wanted.start = wanted.start[:-_PAST_COPY]  # Equal rows are stored as one, and a page may end among them.
        for stored in engine.tables[query.view[0]][MAIN].scan(view.runs[query.view[0]], snapshot, wanted):
            yield table_rows(query, stored)
            wanted.end = selection.range.end
    elif engine.histories.stated[query.name].milliseconds:
        yield from engine.histories.of[query.name].scan(snapshot, view.extents[query.name], now, selection.range)
