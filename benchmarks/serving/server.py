"""A running job, reached by plain HTTP. Unlike Tidemill's own client, this never retries, so no fault goes unseen."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import msgspec

from benchmarks.engines.tidemill import prepare_job
from benchmarks.harness import Bench
from benchmarks.process import Process
from benchmarks.workloads import JOBS
from tests.broker import HOST, free_ports

_POLL_SECONDS = 0.05
_LONGEST_LINE = 1 << 20


@dataclass(frozen=True)
class Server:
    process: Process
    port: int
    http: aiohttp.ClientSession

    async def get(self, path: str) -> dict:
        async with self.http.get(path) as response:
            return msgspec.json.decode(await response.read())

    async def rows(self, query: str, filters: str = "") -> list[dict]:
        return (await self.get(f"/v1/queries/{query}?{filters}"))["rows"]

    async def records(self) -> int:
        """How many the job has committed."""
        return (await self.get("/v1/status"))["records"]

    async def is_ready(self) -> bool:
        with suppress(aiohttp.ClientConnectorError):
            async with self.http.get("/readyz", raise_for_status=False) as response:
                return response.ok
        return False

    async def until(self, what: str, holds: Callable[[], Awaitable[bool]], seconds: float = 60) -> None:
        deadline = time.monotonic() + seconds
        while not await holds():
            self.process.require_running()
            if time.monotonic() > deadline:
                raise self.process.failure(f"did not {what} within {seconds:g} s")
            await asyncio.sleep(_POLL_SECONDS)


@asynccontextmanager
async def serving(bench: Bench, job: str, source: str, sink: str | None = None) -> AsyncIterator[Server]:
    (port,) = free_ports(1)
    with (
        tempfile.TemporaryDirectory(dir=bench.scratch) as directory,
        prepare_job(JOBS / f"{job}.py", bench.kafka.servers, Path(directory), port, source, sink) as command,
        Process(command, bench.engine_cpu, Path(directory, "engine.log")) as process,
    ):
        async with aiohttp.ClientSession(
            f"http://{HOST}:{port}",
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_read=120),
            raise_for_status=True,
            read_bufsize=_LONGEST_LINE,
        ) as http:
            server = Server(process, port, http)
            try:
                await server.until("start serving", server.is_ready)
                yield server
            except aiohttp.ClientError as error:
                raise process.failure(f"failed a request ({error!r})") from error
