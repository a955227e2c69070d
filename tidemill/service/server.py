"""Runs one worker with its HTTP server."""

import asyncio
import errno
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

from tidemill.errors import SetupError
from tidemill.service.guard import is_loopback
from tidemill.service.peers import Peers
from tidemill.service.routes import application
from tidemill.stream.directory import open_store
from tidemill.stream.options import Options, inputs_of, sinks_of
from tidemill.stream.plan import Plan
from tidemill.stream.worker import Worker

logger = logging.getLogger("tidemill")


@dataclass(frozen=True)
class Endpoint:
    listen: str
    token: str | None = None
    advertise: str | None = None

    def bind(self) -> tuple[socket.socket, str]:
        """The socket, and the address at which other workers find it."""
        host, port = _split_address(self.listen, "--listen")
        if not is_loopback(host) and not self.token:
            raise SetupError(
                f"Other machines can reach {self.listen}, so it needs a secret. Set --token or TIDEMILL_TOKEN."
            )
        try:
            server = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
            raise SetupError(f"The address {self.listen} {cause}. Choose another with --listen HOST:PORT.") from None
        host, port = _split_address(self.advertise, "--advertise") if self.advertise else (host, 0)
        host = socket.getfqdn() if host in ("0.0.0.0", "::") else host
        return server, URL.build(host=host, port=port or server.getsockname()[1]).raw_authority


def _split_address(address: str, option: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise SetupError(f"{option} takes HOST:PORT, such as 127.0.0.1:7070, not {address!r}.")
    return host.strip("[]") or "127.0.0.1", int(port)


@asynccontextmanager
async def serving(plan: Plan, options: Options, endpoint: Endpoint | None) -> AsyncIterator[tuple[Worker, Peers]]:
    """A worker that is ready to run. With no endpoint it has no server."""
    inputs_of(plan, options)  # Wrong options leave no state directory behind.
    sinks_of(plan, options)
    async with AsyncExitStack() as held:
        store = held.enter_context(open_store(plan.name, options))
        server, address = endpoint.bind() if endpoint else (None, "")
        if server:
            held.enter_context(server)
        worker = Worker(plan, options, store, address)
        headers = {"Authorization": f"Bearer {endpoint.token}"} if endpoint and endpoint.token else {}
        timeout, connector = aiohttp.ClientTimeout(sock_connect=5), aiohttp.TCPConnector(limit=0)
        session = await held.enter_async_context(
            aiohttp.ClientSession(headers=headers, timeout=timeout, connector=connector)
        )
        peers = Peers(worker, session)
        if server and endpoint:
            app = application(worker, peers, endpoint.token or None)
            runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.2)
            await runner.setup()
            held.push_async_callback(runner.cleanup)
            await web.SockSite(runner, server).start()
            held.callback(asyncio.create_task(_announce(worker, address)).cancel)
        yield worker, peers


async def _announce(worker: Worker, address: str) -> None:
    await worker.opened.wait()
    queries = ", ".join(worker.plan.queries)
    logger.info("The job %r serves on http://%s, with the queries %s.", worker.plan.name, address, queries)
