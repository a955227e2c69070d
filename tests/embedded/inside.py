"""A serving job inside the test's own process, so that a test can shrink its limits and set its clock."""

import asyncio
import json
from contextlib import AsyncExitStack
from pathlib import Path

import httpx
import pytest

from tests.broker import free_ports
from tests.kafka.waiting import until
from tidemill.blocking import Background
from tidemill.service.server import Endpoint, serving
from tidemill.stream.options import Options, set_up


class Inside:
    def __init__(self, job, **options):
        self._setup = set_up(job.plan(), Options(state=Path("state"), **options))
        self.address = f"127.0.0.1:{free_ports(1)[0]}"
        self.url = f"http://{self.address}"
        self._background, self._held = Background("inside"), AsyncExitStack()
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60, verify=False)
        self.restart()

    def restart(self):
        self._background.run(self._held.aclose())
        self._background.run(self._start())
        until(lambda: self.worker.is_ready, "the job to start")

    def close(self):
        self.http.close()
        self._background.run(self._held.aclose())
        self._background.close(self._background.loop.shutdown_default_executor)

    def post(self, records, key=None, source="events"):
        body = "\n".join(map(json.dumps, records))
        return self.http.post(f"/v1/sources/{source}", content=body, headers={"Idempotency-Key": key} if key else {})

    def page(self, path):
        return self.http.get(f"/v1/queries/{path}").raise_for_status().json()

    def rows(self, path):
        return self.page(path)["rows"]

    @property
    def status(self):
        return self.http.get("/v1/status").json()["workers"][0]

    async def _start(self):
        self.worker = (await self._held.enter_async_context(serving(self._setup, Endpoint(self.address)))).worker
        running = asyncio.create_task(self.worker.run())
        self._held.push_async_callback(lambda: running)
        self._held.callback(self.worker.stop)


@pytest.fixture
def inside():
    started = []

    def start(job, **options):
        started.append(Inside(job, **options))
        return started[-1]

    yield start
    for each in started:
        each.close()
