"""The HTTP interface. Every refusal is JSON, with its cause under "error"."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict
from typing import TypeVar
from urllib.parse import urlencode

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from tidemill.connectors.formats import MEDIA_TYPES
from tidemill.connectors.formats.json import to_json
from tidemill.errors import DataError, PlanError, SetupError, TidemillError, Unavailable
from tidemill.service.guard import guard, refusal
from tidemill.service.metrics import registry_of
from tidemill.service.peers import PART_ROUTE, Peers, Rows
from tidemill.stream.outputs import served_schema
from tidemill.stream.posts import Posts
from tidemill.stream.selection import BadSelection, Selection
from tidemill.stream.worker import Worker, patiently

PAGE_ROWS = 100_000
MAX_BODY = 64 << 20
PATIENCE_SECONDS = 3.0  # Most rebalances take less, and then a reader never knows of them.

Named = TypeVar("Named")


def application(worker: Worker, peers: Peers, token: str | None) -> web.Application:
    routes = _Routes(worker, peers)
    app = web.Application(middlewares=[guard(token), _explain_refusals], client_max_size=MAX_BODY)
    app.add_routes(
        [
            web.get("/v1/queries", routes.queries),
            web.get("/v1/queries/{name}", routes.rows),
            web.get("/v1/sources", routes.sources),
            web.post("/v1/sources/{name}", routes.post),
            web.post("/v1/sync", routes.sync),
            web.post(PART_ROUTE, routes.part),
            web.get("/healthz", routes.health),
            web.get("/readyz", routes.readiness),
            web.get("/metrics", make_aiohttp_handler(registry_of(worker))),
        ]
    )
    return app


class _Routes:
    def __init__(self, worker: Worker, peers: Peers) -> None:
        self._worker, self._peers = worker, peers

    async def queries(self, request: web.Request) -> web.Response:
        described = [
            {
                "name": name,
                "columns": {c: str(dtype) for c, dtype in served_schema(query).items()},
                "key": query.served_key,
            }
            for name, query in self._worker.plan.queries.items()
        ]
        return web.json_response({"queries": described})

    async def rows(self, request: web.Request) -> web.Response:
        selection = Selection(
            _named("query", request, self._worker.plan.queries), list(request.query.items()), PAGE_ROWS
        )
        page = await self._peers.read(selection, PATIENCE_SECONDS)
        return web.Response(text=await asyncio.to_thread(_as_json, page, request.path), content_type="application/json")

    async def sources(self, request: web.Request) -> web.Response:
        described = [
            {"name": name, "format": each.format.name, "options": asdict(each.format), "columns": each.field_names}
            for name, each in self._worker.inputs.items()
        ]
        return web.json_response({"sources": described})

    async def post(self, request: web.Request) -> web.Response:
        input = _named("source", request, self._worker.inputs)
        if (request.content_length or 0) > MAX_BODY:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY, request.content_length or 0)
        before = request.query.get("lines_before", "")[:18]
        place = request.query.get("file", "post"), int(before) if before.isdecimal() else 0
        posts = Posts(input, MEDIA_TYPES.get(request.content_type), *place)
        values = await asyncio.to_thread(posts.take, await request.read(), True)
        await patiently(self._require_ready, PATIENCE_SECONDS)
        await self._worker.append(input.source.name, values)  # Never repeated here: a failure's outcome is unknown.
        return web.json_response({"records": len(values)})

    async def sync(self, request: web.Request) -> web.Response:
        await self._peers.sync()
        return web.json_response({"synced": True})

    async def part(self, request: web.Request) -> web.Response:
        return web.Response(body=await self._peers.answer(await request.read()))

    async def health(self, request: web.Request) -> web.Response:
        return web.json_response({"alive": True})

    async def readiness(self, request: web.Request) -> web.Response:
        await self._require_ready()
        return web.json_response({"ready": True})

    async def _require_ready(self) -> None:
        if reason := self._worker.status:
            raise Unavailable(reason)


def _named(kind: str, request: web.Request, known: Mapping[str, Named]) -> Named:
    name = request.match_info["name"]
    if name not in known:
        raise web.HTTPNotFound(text=f"The job has no {kind} {name!r}. It has: {', '.join(known)}.")
    return known[name]


def _as_json(page: Rows, path: str) -> str:
    rows = to_json(page.rows, page.rows.columns).str.join(",").item()
    following = page.following and f"{path}?{urlencode(page.following)}"
    return f'{{"rows":[{rows}],"cursor":{json.dumps(page.cursor)},"next":{json.dumps(following)}}}'


@web.middleware
async def _explain_refusals(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPRequestEntityTooLarge:
        return refusal(
            413, f"A post holds up to {MAX_BODY >> 20} MB. Send the records in parts, as `tidemill send` does."
        )
    except web.HTTPError as error:
        return refusal(error.status, error.text or error.reason)
    except (BadSelection, DataError, PlanError, SetupError) as error:
        return refusal(400, str(error))
    except Unavailable as error:
        return refusal(503, f"{error}. Try again shortly.")
    except TidemillError as error:
        return refusal(500, str(error))
