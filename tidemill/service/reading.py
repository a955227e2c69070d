"""The routes that give a query's rows, its changes and its versions."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from typing import Any
from urllib.parse import urlencode

import polars as pl
from aiohttp import web

from tidemill.connectors.formats.json import to_json
from tidemill.errors import SetupError, Unavailable, named
from tidemill.operators.versions import VERSIONS
from tidemill.service import encodings
from tidemill.service.cursor import Cursor
from tidemill.service.encodings import ARROW, CSV, JSON, MSGPACK, POLARS
from tidemill.service.events import Events
from tidemill.service.gateway import Gateway, Page
from tidemill.service.subscriptions import Subscriptions
from tidemill.stream.plan import Query
from tidemill.stream.selection import BadSelection, Selection

PAGE_ROWS = 100_000
MAX_SUBSCRIBERS = 5000
PATIENCE_SECONDS = 3.0  # Most rebalances take less, and then a reader never knows of them.
_WORTH_A_THREAD = 1000


class Reading:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._subscriptions = gateway, Subscriptions(gateway)

    async def close(self, app: web.Application) -> None:
        self._subscriptions.close()

    async def rows(self, request: web.Request) -> web.StreamResponse:
        selection = Selection(self._query(request), list(request.query.items()), PAGE_ROWS)
        media_type = encodings.negotiate(request.headers.get("Accept", ""))
        if media_type is None:
            raise web.HTTPNotAcceptable(text=f"Accept one of {JSON}, {CSV}, {ARROW} and {MSGPACK}.")
        is_paged = media_type in (JSON, MSGPACK)
        if not is_paged and (selection.is_ordered or selection.limit is not None):
            selection = Selection(selection.query, selection.parameters)
        page = await self._gateway.read(selection, PATIENCE_SECONDS)
        following = page.following and f"{request.path}?{urlencode(page.following)}"
        headers = {"Content-Type": media_type + "; charset=utf-8" * (media_type in (JSON, CSV)), "Vary": "Accept"}
        if is_paged:
            encode = encodings.as_json if media_type == JSON else encodings.as_msgpack
            body = await _encoded(encode, page.rows[selection.columns], str(page.cursor), following)
            return web.Response(body=body, headers=headers)
        headers["Tidemill-Cursor"] = str(page.cursor)
        if following and selection.limit is not None:
            headers["Link"] = f'<{following}>; rel="next"'
        return await _stream(request, headers, self._all_pages(selection, page, media_type))

    async def changes(self, request: web.Request) -> web.StreamResponse:
        query, parameters = self._query(request), list(request.query.items())
        # A column may be called `cursor` too, and a cursor has no dot.
        cursors = [pair for pair in parameters if pair[0] == "cursor" and "." not in pair[1]]
        selection = Selection(query, [pair for pair in parameters if pair not in cursors])
        selection.require_followable()
        given = request.headers.get("Last-Event-ID") or dict(cursors).get("cursor")
        cursor, own = Cursor.parse(given) if given else None, self._gateway.peers.own
        await self._gateway.watch(query, PATIENCE_SECONDS)
        if own.subscribers >= MAX_SUBSCRIBERS:
            raise web.HTTPTooManyRequests(text=f"A worker takes {MAX_SUBSCRIBERS:,} subscribers. Use another worker.")
        events = Events(selection, typed=POLARS in request.headers.get("Accept", ""))
        headers = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
        own.subscribers += 1
        try:
            return await _stream(request, headers, self._subscriptions.follow(events, cursor))
        finally:
            own.subscribers -= 1

    async def versions(self, request: web.Request) -> web.Response:
        query, parameters = self._query(request), list(request.query.items())
        if query.versions is None:
            raise BadSelection(f"The query {query.name!r} keeps no versions. Give it job.query(..., versions=10).")
        asked = Selection(query, parameters)
        if query.key and not asked.names_one_key:
            example = "&".join(f"{name}=eq.VALUE" for name in query.key)
            raise BadSelection(f"Versions are those of one key. Name it, as in ?{example}.")
        page = await self._gateway.read(Selection(query.versions, asked.without("limit")), PATIENCE_SECONDS)
        versions = page.rows.head(1).select(VERSIONS).explode(VERSIONS).unnest(VERSIONS).slice(0, asked.limit)
        if POLARS in request.headers.get("Accept", ""):
            return web.Response(
                body=encodings.as_arrow(versions, True, True) + encodings.ARROW_END, content_type=POLARS
            )
        listed = ",".join(to_json(versions, versions.columns))
        return web.Response(text=f'{{"versions":[{listed}]}}', content_type=JSON)

    async def _all_pages(self, selection: Selection, page: Page, media_type: str) -> AsyncGenerator[bytes]:
        """These formats have no place for a next page, so they hold all."""
        encode: Any = encodings.as_csv
        if media_type != CSV:
            encode = partial(encodings.as_arrow, own_types=media_type == POLARS)
        yield await _encoded(encode, page.rows[selection.columns], True)
        while page.following and selection.limit is None:
            page = await self._gateway.read(Selection(selection.query, page.following, PAGE_ROWS), PATIENCE_SECONDS)
            yield await _encoded(encode, page.rows[selection.columns], False)
        if media_type != CSV:
            yield encodings.ARROW_END

    def _query(self, request: web.Request) -> Query:
        return named("query", request.match_info["name"], self._gateway.worker.plan.queries)


async def _encoded(encode: Callable[..., bytes], rows: pl.DataFrame, *arguments: Any) -> bytes:
    if rows.height > _WORTH_A_THREAD:
        return await asyncio.to_thread(encode, rows, *arguments)
    return encode(rows, *arguments)


async def _stream(request: web.Request, headers: dict[str, str], parts: AsyncGenerator[bytes]) -> web.StreamResponse:
    """A failure halfway breaks the connection, so that no reader takes a part for the whole."""
    response = web.StreamResponse(headers=headers)
    async with aclosing(parts):
        try:
            await response.prepare(request)
            if request.method != "HEAD":
                async for part in parts:
                    await response.write(part)
        except (Unavailable, SetupError, ConnectionError):
            if request.transport:
                request.transport.close()
    return response
