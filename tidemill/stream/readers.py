"""What readers see: the tables and histories as of one commit. Reading runs beside the worker's steps."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import polars as pl

from tidemill.connectors.readers import now
from tidemill.errors import Unavailable
from tidemill.state.keys import with_hash
from tidemill.state.store import Snapshot, Store
from tidemill.stream.engine import Engine
from tidemill.stream.log import Term
from tidemill.stream.node import Node
from tidemill.stream.outputs import identified, table_rows
from tidemill.stream.selection import Selection

_PART_ROWS = 100_000


class Answer(NamedTuple):
    """One worker's part of a read."""

    rows: pl.DataFrame
    generation: int
    commits: Mapping[int, int]


@dataclass(frozen=True)
class _View:
    term: Term
    engine: Engine
    runs: Mapping[Node, tuple[pl.DataFrame, ...]]
    commits: Mapping[int, int]


class Readers:
    def __init__(self, store: Store) -> None:
        self.publishing = asyncio.Lock()  # Held from a commit's store write until it shows, so that the two agree.
        self.reason = "The worker is starting"
        self._store = store
        self._view: _View | None = None
        self._scans, self._lookups = ThreadPoolExecutor(4, "tidemill-scan"), ThreadPoolExecutor(1, "tidemill-lookup")

    @property
    def term(self) -> Term:
        """The term whose commits show. A worker that has none, or may have lost its shards, says so."""
        if self._view is None:
            raise Unavailable(self.reason)
        if not self._view.term.is_current:
            raise Unavailable("The worker is rejoining its group")
        return self._view.term

    def show(self, term: Term, engine: Engine) -> None:
        runs = {node: table.runs for node, table in engine.tables.items()}
        self._view = _View(term, engine, runs, dict(engine.commits))

    def withdraw(self, reason: str) -> None:
        self._view, self.reason = None, reason

    async def read(self, selection: Selection) -> Answer:
        return await self.scan(selection, selection.candidates)

    async def scan(self, selection: Selection, digest: Callable[[Iterator[pl.DataFrame]], pl.DataFrame]) -> Answer:
        """`digest` gets the rows of one commit a part at a time, so they need not fit in memory."""
        async with self.publishing:
            term, view = self.term, self._view
            assert view is not None
            parts = _parts(view, self._store.snapshot(), selection)
        abandoned = threading.Event()
        wanted = takewhile(lambda _: not abandoned.is_set(), parts)
        threads = self._lookups if selection.one_key else self._scans
        try:
            rows = await asyncio.get_running_loop().run_in_executor(threads, digest, wanted)
        finally:
            abandoned.set()
        return Answer(rows, term.generation, view.commits)

    def close(self) -> None:
        self.withdraw("The worker has stopped")
        for threads in (self._scans, self._lookups):
            threads.shutdown(cancel_futures=True)


def _parts(view: _View, snapshot: Snapshot, selection: Selection) -> Iterator[pl.DataFrame]:
    query, engine = selection.query, view.engine
    if not query.view:
        yield from engine.histories[query.name].scan(snapshot, now(), selection.range)
        return
    table, runs = engine.tables[query.view[0]], view.runs[query.view[0]]
    if values := selection.one_key:
        key = with_hash(pl.DataFrame(dict(zip(table.keys, values, strict=True))), table.keys)
        stored = iter([table.lookup(runs, key)] if engine.shards.split(key).keys() <= engine.shards.owned else [])
    else:
        stored = table.scan(runs, snapshot, selection.range)
    for part in (each for rows in stored for each in rows.iter_slices(_PART_ROWS)):
        yield identified(query, table_rows(query, part))
