"""`tm.start`: a job inside an asyncio application. The worker has a thread and a loop of its own."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeAlias

import uvloop

from tidemill.client import AsyncClient
from tidemill.connection import Connection
from tidemill.errors import SetupError
from tidemill.service.server import Endpoint, serving
from tidemill.stream.awaiting import while_running
from tidemill.stream.job import Job
from tidemill.stream.options import Options, Setup, memory_size, set_up
from tidemill.stream.worker import Worker

PathLike: TypeAlias = str | os.PathLike[str]


@asynccontextmanager
async def start(
    job: Job,
    *,
    kafka: str | None = None,
    source: Mapping[str, PathLike] | None = None,
    sink: Mapping[str, str] | None = None,
    state: PathLike | None = None,
    listen: str | None = None,
    shards: int | None = None,
    memory: str = "1GB",
    replication: int | None = None,
    token: str | None = None,
    advertise: str | None = None,
    tls_cert: PathLike | None = None,
    tls_key: PathLike | None = None,
    tls_ca: PathLike | None = None,
) -> AsyncIterator[AsyncClient]:
    """Run one worker for as long as the block lasts, with the options of `tidemill run`, and give a client of it.

    Without `listen`, an embedded job opens no port. What stops the job is raised by the next call, or at the end.
    """
    if not isinstance(job, Job):
        raise SetupError(f"tm.start takes a tm.Job, not {type(job).__name__}.")
    sources = {name: os.fspath(location) for name, location in (source or {}).items()}
    options = Options(
        kafka, sources, sink or {}, _path(state), shards=shards, memory=memory_size(memory), replication=replication
    )
    listen = listen or (kafka and "127.0.0.1:0")
    endpoint = Endpoint(listen, token, advertise, *map(_path, (tls_cert, tls_key, tls_ca))) if listen else None
    ready: Future[None] = Future()
    stopped: Future[None] = Future()
    with tempfile.TemporaryDirectory(prefix="tidemill-") as folder:
        socket, loop = Path(folder, "socket"), asyncio.get_running_loop()
        setup = await asyncio.to_thread(lambda: set_up(job.plan(), options))
        thread = ThreadPoolExecutor(1, "tidemill")
        running = thread.submit(uvloop.run, _serve(setup, endpoint, socket, loop, ready, stopped))
        thread.shutdown(wait=False)
        ended = asyncio.wrap_future(running)
        client = AsyncClient()
        client.connection = Connection("http://localhost", token, socket=str(socket))
        client.connection.on_fault = lambda: running.result() if running.done() else None
        try:
            await asyncio.wait([asyncio.wrap_future(ready), ended], return_when=asyncio.FIRST_COMPLETED)
            if not ended.done():
                yield client
        finally:
            stopped.cancel()
            await client.close()
            await asyncio.shield(ended)


async def _serve(
    setup: Setup,
    endpoint: Endpoint | None,
    socket: Path,
    users_loop: asyncio.AbstractEventLoop,
    ready: Future[None],
    stopped: Future[None],
) -> None:
    async def until_stopped(worker: Worker) -> None:
        stopping = asyncio.wrap_future(stopped)
        while not (worker.is_ready or stopping.done()):
            await asyncio.wait([stopping], timeout=0.01)
        ready.set_result(None)
        await asyncio.wait([stopping])

    async with serving(setup, endpoint, socket, users_loop) as gateway:
        await while_running(gateway.worker, until_stopped(gateway.worker))


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)
