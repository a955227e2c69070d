"""The HTTP interface. Every refusal is JSON, with its cause under "error"."""

from collections.abc import Awaitable, Callable
from dataclasses import asdict

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler
from yarl import URL

from tidemill.errors import DataError, PlanError, SetupError, TidemillError, Unavailable, UnknownName
from tidemill.service.gateway import Gateway
from tidemill.service.guard import add_safety_headers, guard, refusal
from tidemill.service.metrics import registry_of
from tidemill.service.page import page
from tidemill.service.peers import PART_ROUTE
from tidemill.service.posting import MAX_BODY, Posting
from tidemill.service.reading import Reading
from tidemill.service.status import job_status
from tidemill.stream.drawing import describe_plan, describe_query
from tidemill.stream.post_queue import KeyReused
from tidemill.stream.selection import BadSelection

_STATUSES: dict[type[Exception], int] = {
    UnknownName: 404,
    KeyReused: 422,
    **dict.fromkeys((BadSelection, DataError, PlanError, SetupError), 400),
    TidemillError: 500,
}


def application(gateway: Gateway, token: str | None, on_loopback: bool) -> web.Application:
    about, reading = _About(gateway), Reading(gateway)
    # A post that is passed on to another worker may have grown, by its conversion and its framing.
    app = web.Application(middlewares=[guard(token, on_loopback), _explain_refusals], client_max_size=8 * MAX_BODY)
    app.on_response_prepare.append(add_safety_headers)
    app.on_shutdown.append(reading.close)
    app.add_routes(
        [
            web.get("/", about.page),
            web.get("/v1/queries", about.queries),
            web.get("/v1/queries/{name}", reading.rows),
            web.get("/v1/queries/{name}/changes", reading.changes, allow_head=False),
            web.get("/v1/queries/{name}/history", reading.versions),
            web.get("/v1/sources", about.sources),
            web.post("/v1/sources/{name}", Posting(gateway).post),
            web.post("/v1/sync", about.sync),
            web.get("/v1/status", about.status),
            web.get("/v1/plan", about.plan),
            web.get("/v1/targets", about.targets),
            web.post(PART_ROUTE, about.part),
            web.get("/healthz", about.health),
            web.get("/readyz", about.readiness),
            web.get("/metrics", make_aiohttp_handler(registry_of(gateway))),
        ]
    )
    return app


class _About:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._worker = gateway, gateway.worker

    async def page(self, request: web.Request) -> web.Response:
        return page()

    async def queries(self, request: web.Request) -> web.Response:
        return web.json_response({"queries": list(map(describe_query, self._worker.plan.queries.values()))})

    async def sources(self, request: web.Request) -> web.Response:
        described = [
            {"name": name, "format": each.format.name, "options": asdict(each.format), "columns": each.field_names}
            for name, each in self._worker.setup.inputs.items()
        ]
        return web.json_response({"sources": described})

    async def sync(self, request: web.Request) -> web.Response:
        await self._gateway.sync()
        return web.json_response({"synced": True})

    async def status(self, request: web.Request) -> web.Response:
        return web.json_response(job_status(self._worker.setup, await self._gateway.statuses()))

    async def plan(self, request: web.Request) -> web.Response:
        return web.json_response(describe_plan(self._worker.plan))

    async def targets(self, request: web.Request) -> web.Response:
        """For Prometheus's HTTP service discovery."""
        urls = map(URL, sorted({self._worker.address, *self._worker.readers.peers}))
        labels = {"tidemill_job": self._worker.plan.name}
        groups = [{"targets": [url.raw_authority], "labels": {**labels, "__scheme__": url.scheme}} for url in urls]
        return web.json_response(groups)

    async def part(self, request: web.Request) -> web.Response:
        return web.Response(body=await self._gateway.peers.answer(await request.read()))

    async def health(self, request: web.Request) -> web.Response:
        return web.json_response({"alive": True, **self._worker.health._asdict()})

    async def readiness(self, request: web.Request) -> web.Response:
        health = self._worker.health
        if self._worker.is_ready:
            return web.json_response({"ready": True, **health._asdict()})
        return web.json_response({"ready": False, **health._asdict(), "error": health.reason}, status=503)


@web.middleware
async def _explain_refusals(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPRequestEntityTooLarge:
        way_out = "Send the records in parts, as `tidemill send` does"
        return refusal(413, f"A post holds up to {MAX_BODY >> 20} MB. {way_out}.")
    except web.HTTPError as error:
        return refusal(error.status, error.text or error.reason)
    except Unavailable as error:
        return refusal(503, f"{error}. Try again shortly.")
    except tuple(_STATUSES) as error:
        return refusal(next(status for kind, status in _STATUSES.items() if isinstance(error, kind)), str(error))
