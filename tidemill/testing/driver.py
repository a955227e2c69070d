"""The real worker on a real store, with no broker, no server and no sleeps."""

import asyncio
import os
import tempfile
from collections.abc import Awaitable
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self, TypeVar

import polars as pl

from tidemill.blocking import Background
from tidemill.client import UNFILTERED, Filters, Row, Rows
from tidemill.clock import now
from tidemill.connectors.formats.values import records_in
from tidemill.durations import milliseconds
from tidemill.errors import SetupError, Unavailable, named
from tidemill.objects import inferred
from tidemill.rows import to_dicts
from tidemill.stream.awaiting import patiently
from tidemill.stream.directory import open_store
from tidemill.stream.job import Job
from tidemill.stream.options import Options, memory_size, set_up
from tidemill.stream.post_queue import Post
from tidemill.stream.selection import BadSelection, Selection
from tidemill.stream.worker import Worker

Result = TypeVar("Result")


class Driver:
    """Every source takes what `send` gives it, whatever its location, and sinks are left out.

    The clock stands still, unless `advance` moves it. What stops the job is raised by the call that caused it.
    """

    def __init__(
        self,
        job: Job,
        *,
        start: datetime | None = None,
        state: str | os.PathLike[str] | None = None,
        shards: int | None = None,
        memory: str | int = "1GB",
    ) -> None:
        self._plan, self._state = job.plan().without_sinks(), state
        self._now = now() if start is None else int(start.replace(tzinfo=start.tzinfo or UTC).timestamp() * 1000)
        size = memory_size(memory) if isinstance(memory, str) else memory
        posted = dict.fromkeys(self._plan.sources)
        self._options = Options(sources=posted, shards=shards, memory=size, clock=lambda: self._now)
        self._held, self._run = ExitStack(), ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as held:
            folder = self._state or held.enter_context(tempfile.TemporaryDirectory(prefix="tidemill-"))
            self._setup = set_up(self._plan, replace(self._options, state=Path(folder)))
            self._background = Background("tidemill-driver")
            held.callback(self._background.close, self._background.loop.shutdown_default_executor)
            held.enter_context(self._run)
            self.restart()
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=self._now)

    def send(self, source: str, rows: Rows) -> None:
        """Add records, and return once they show in every query. Bytes go as they are, in the source's format."""
        input = named("source", source, self._setup.inputs)
        values = [value for part in records_in(input.format, rows, input.field_names) for value in part]
        self._call(self.worker.post(Post(source, values)))
        self._settle()

    def advance(self, duration: str | timedelta) -> None:
        """Move the clock on, and return once all that was due has happened."""
        end = self._now + milliseconds(duration)
        while self._now < end:
            self._now = min(end, max(self._now + 1, self.worker.due or end))
            self._settle()

    def restart(self) -> None:
        """Drop all that the worker has in memory, and go on from its store."""
        self._run.close()
        self.store = self._run.enter_context(open_store(self._plan.name, self._setup.options))
        self._background.run(self._start())
        self._run.callback(lambda: self._background.run(self._stop()))
        self._settle()

    def frame(self, query: str, filters: Filters = UNFILTERED, /, **more: Any) -> pl.DataFrame:
        """In the order in which they are served. Filters are given as over HTTP, such as `n="gte.10"`."""
        return inferred(self._read(query, {**filters, **more}))

    def rows(self, query: str, filters: Filters = UNFILTERED, /, **more: Any) -> list[Row]:
        return to_dicts(self._read(query, {**filters, **more}))

    def _read(self, query: str, filters: Filters) -> pl.DataFrame:
        served = named("query", query, self._plan.queries)
        try:
            selection = Selection(served, [(name, str(value)) for name, value in filters.items()])
        except BadSelection as error:
            raise SetupError(str(error)) from None
        rows, _ = selection.page(self._call(self.worker.readers.read(selection)).rows)
        return rows[[name for name in selection.columns if name in served.columns]]

    async def _start(self) -> None:
        self.worker = Worker(self._setup, self.store)
        self._running = asyncio.create_task(self.worker.run())

    async def _stop(self) -> None:
        self.worker.stop()
        await asyncio.gather(self._running, return_exceptions=True)

    def _settle(self) -> None:
        self._call(patiently(lambda: self.worker.catch_up(inboxes=False)))

    def _call(self, work: Awaitable[Result]) -> Result:
        async def race() -> Result:
            working = asyncio.ensure_future(work)
            await asyncio.wait([working, self._running], return_when=asyncio.FIRST_COMPLETED)
            if not working.done() or isinstance(working.exception(), Unavailable):
                working.cancel()
                await self._running
            return working.result()

        return self._background.run(race())
