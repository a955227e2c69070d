"""A snapshot, then every committed change.

A subscriber is only its cursor: it pulls what follows from the history, so a slow one holds nothing back and costs
one page of memory. Those that stand at the same cursor share one read, and with the same filters, one encoding.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Hashable
from functools import partial
from typing import Any, TypeVar

import polars as pl

from tidemill.batch import WEIGHT, consolidate
from tidemill.encoding import encode_keys
from tidemill.service.cursor import Cursor
from tidemill.service.events import Events
from tidemill.service.gateway import EVENT, QUIET_SECONDS, Changes, Gateway, Page
from tidemill.state.history import Expired
from tidemill.stream.awaiting import patiently
from tidemill.stream.plan import Query
from tidemill.stream.selection import AFTER, SORT, Selection

SNAPSHOT_ROWS = 10_000  # In one event.
PATIENCE_SECONDS = 15.0  # Longer than a killed worker stays in its group.
_SECONDS_PER_SUBSCRIBER = 0.0003  # Between turns, which keeps the writing to about a tenth of a core.
_KEEP_ALIVE = b": waiting\n\n"

Result = TypeVar("Result")


class Subscriptions:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._shared: dict[Hashable, asyncio.Future[Any]] = {}

    async def follow(self, events: Events, cursor: Cursor | None) -> AsyncGenerator[bytes]:
        """Never ends, unless the job is unavailable for long."""
        selection = events.selection
        is_window = selection.limit is not None
        told, told_at = cursor, time.monotonic()
        while True:
            try:
                async for text, reached in (self._window if is_window else self._all)(events, cursor):
                    if not text and time.monotonic() - told_at > QUIET_SECONDS / 2:
                        # A cursor expires also if no change since has passed the filters.
                        text = _KEEP_ALIVE if reached == told else events.of_rows(pl.DataFrame(), reached)
                    if text:
                        yield text
                        told, told_at = reached, time.monotonic()
            except Expired:
                cursor = None

    def close(self) -> None:
        for task in self._shared.values():
            task.cancel()

    async def _all(self, events: Events, cursor: Cursor | None) -> AsyncIterator[tuple[bytes, Cursor]]:
        query = events.selection.query
        if cursor is None or cursor.after is not None:
            async for text, reached in (self._table if query.view else self._stream)(events, cursor):
                yield text, (cursor := reached)
        assert cursor
        while True:
            text, cursor = await self._once((events.identity, cursor), partial(self._next_events, events, cursor))
            yield text, cursor

    async def _table(self, events: Events, cursor: Cursor | None) -> AsyncIterator[tuple[bytes, Cursor]]:
        """Each page is read at a later commit than the last, so the rows sent so far are brought up to that first."""
        selection = events.selection
        query, filters = selection.query, selection.without("order", AFTER)
        while cursor is None or cursor.after is not None:
            # Even an empty start makes a query with an order of its own go by key.
            after = [(AFTER, cursor.after.hex())] if cursor and cursor.after else [(AFTER, "")] * bool(query.order)
            page = await self._read(Selection(query, [*filters, *after], SNAPSHOT_ROWS))
            while cursor and cursor[:2] != page.cursor[:2]:
                changes = await self._changes(query, cursor, page.cursor)
                rows = selection.matching(changes.rows)
                rows = rows.filter(pl.lit(encode_keys(rows, query.sort_key)) <= cursor.after)
                cursors = [each._replace(after=cursor.after) for each in changes.cursors]
                yield await asyncio.to_thread(events.of_changes, rows, cursors), (cursor := cursors[-1])
            reached = page.cursor._replace(after=page.rows[SORT][-1] if page.following else None)
            rows = selection.in_order(page.rows)
            yield await asyncio.to_thread(events.of_rows, rows, reached, cursor is None), (cursor := reached)

    async def _stream(self, events: Events, cursor: Cursor | None) -> AsyncIterator[tuple[bytes, Cursor]]:
        selection = events.selection
        while cursor is None or cursor.after is not None:
            changes = await self._changes(selection.query, cursor)
            rows = selection.matching(changes.rows) if changes.cursors else changes.rows
            reached = changes.cursor._replace(after=None if changes.is_current else b"")
            yield await asyncio.to_thread(events.of_rows, rows, reached, cursor is None), (cursor := reached)

    async def _next_events(self, events: Events, cursor: Cursor) -> tuple[bytes, Cursor]:
        query = events.selection.query
        changes = await self._once((query.name, cursor), partial(self._next_changes, query, cursor))
        if not changes.cursors:
            return b"", cursor
        encoded = asyncio.to_thread(lambda: events.of_changes(events.selection.matching(changes.rows), changes.cursors))
        return await encoded, changes.cursor

    async def _next_changes(self, query: Query, cursor: Cursor) -> Changes:
        await self._news(query, cursor)
        return await self._changes(query, cursor)

    async def _window(self, events: Events, cursor: Cursor | None) -> AsyncIterator[tuple[bytes, Cursor]]:
        """A row can enter the first so many without changing, so they are read again, and compared."""
        page = await self._read(events.selection)
        yield b"" if page.cursor == cursor else events.of_rows(page.rows, page.cursor, reset=True), page.cursor
        while True:
            key = events.identity, page.cursor
            text, page = await self._once(key, partial(self._next_window, events, page))
            yield text, page.cursor

    async def _next_window(self, events: Events, before: Page) -> tuple[bytes, Page]:
        await self._news(events.selection.query, before.cursor)
        began = time.monotonic()
        page = await self._read(events.selection)
        if (seconds := time.monotonic() - began) > 0.02:
            await asyncio.sleep(4 * seconds)  # Such a read scans the table, and must leave the job its share.
        weighed = [rows.with_columns(pl.lit(sign).alias(WEIGHT)) for rows, sign in ((page.rows, 1), (before.rows, -1))]
        rows = consolidate(weighed, page.rows.columns).with_columns(pl.lit(0).alias(EVENT))
        return events.of_changes(rows, [page.cursor]), page

    async def _news(self, query: Query, cursor: Cursor) -> None:
        async def attempt() -> None:
            if not self._gateway.is_own(cursor, query):
                raise Expired
            await self._gateway.news(query, cursor)

        await asyncio.sleep(self._gateway.peers.own.subscribers * _SECONDS_PER_SUBSCRIBER)
        await patiently(attempt, PATIENCE_SECONDS)

    async def _read(self, selection: Selection) -> Page:
        return await self._gateway.read(selection, PATIENCE_SECONDS, watch=True)

    async def _changes(self, query: Query, since: Cursor | None, until: Cursor | None = None) -> Changes:
        return await patiently(partial(self._gateway.changes, query, since, until), PATIENCE_SECONDS)

    def _once(self, key: Hashable, work: Callable[[], Awaitable[Result]]) -> Awaitable[Result]:
        """Those who ask for the same while it is under way get the one result."""
        if key not in self._shared or self._shared[key].done():
            self._shared[key] = asyncio.ensure_future(work())
            self._shared[key].add_done_callback(partial(self._forget, key))
        return asyncio.shield(self._shared[key])

    def _forget(self, key: Hashable, done: asyncio.Future[Any]) -> None:
        if not done.cancelled():
            done.exception()  # All who asked may have gone.
        if self._shared.get(key) is done:
            del self._shared[key]
