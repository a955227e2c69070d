"""Runs one worker with its HTTP server."""

import asyncio
import errno
import logging
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from tidemill.errors import SetupError
from tidemill.service.gateway import Gateway
from tidemill.service.guard import is_loopback
from tidemill.service.peers import Peers
from tidemill.service.routes import application
from tidemill.stream.directory import open_store
from tidemill.stream.options import Setup
from tidemill.stream.worker import Worker

MAX_LINE = 256 << 10  # Of a request or a header, which may hold a key.

logger = logging.getLogger("tidemill")
# aiohttp would log a traceback for each malformed request, with its headers, and so perhaps the token.
_requests = logging.getLogger("tidemill.http")
_MALFORMED = (HttpProcessingError, web.RequestPayloadError)
_requests.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], _MALFORMED)))


@dataclass(frozen=True)
class Endpoint:
    listen: str
    token: str | None = field(default=None, repr=False)
    advertise: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None  # Unless it is in the certificate's file.
    tls_ca: Path | None = None  # The issuer of the other workers' certificates.

    @property
    def on_loopback(self) -> bool:
        return is_loopback(_split_address(self.listen, "--listen")[0])

    def bind(self) -> tuple[socket.socket, str]:
        """The socket, and the URL at which other workers find it."""
        host, port = _split_address(self.listen, "--listen")
        if not self.on_loopback and not self.token:
            raise SetupError(
                f"Other machines can reach {self.listen}, so it needs a secret. Set --token or TIDEMILL_TOKEN."
            )
        if self.token and not (self.token.isascii() and self.token.isprintable() and self.token == self.token.strip()):
            raise SetupError("A token is printable ASCII, with no space or line break at its ends. Check --token.")
        try:
            server = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
            raise SetupError(f"The address {self.listen} {cause}. Choose another with --listen HOST:PORT.") from None
        host, port = _split_address(self.advertise, "--advertise") if self.advertise else (host, 0)
        host = socket.getfqdn() if host in ("0.0.0.0", "::") else host
        scheme = "https" if self.tls_cert else "http"
        return server, str(URL.build(scheme=scheme, host=host, port=port or server.getsockname()[1]))

    def tls(self) -> tuple[ssl.SSLContext | None, ssl.SSLContext | bool]:
        """For serving, and for asking other workers, who may have this one's own certificate."""
        if not self.tls_cert:
            if self.tls_key:
                raise SetupError("--tls-key needs its certificate. Give --tls-cert too.")
            return None, True
        try:
            serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            serving.load_cert_chain(self.tls_cert, self.tls_key, password="")
            asking = ssl.create_default_context(cafile=self.tls_ca)
            asking.load_verify_locations(self.tls_cert)
        except OSError as error:
            raise SetupError(
                f"TLS cannot be set up with {self.tls_cert}: {error.strerror}. Give --tls-cert a certificate, "
                "--tls-key its unencrypted key, and --tls-ca, if any, its issuer, all in PEM."
            ) from None
        asking.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return serving, asking


def _split_address(address: str, option: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise SetupError(f"{option} takes HOST:PORT, such as 127.0.0.1:7070, not {address!r}.")
    return host.strip("[]") or "127.0.0.1", int(port)


@asynccontextmanager
async def serving(
    setup: Setup,
    endpoint: Endpoint | None,
    private: Path | None = None,
    users_loop: asyncio.AbstractEventLoop | None = None,
) -> AsyncIterator[Gateway]:
    """A worker that is ready to run. It serves at the endpoint, and on a `private` Unix socket, if it is given them."""
    token = (endpoint and endpoint.token) or None
    serving_tls, asking_tls = endpoint.tls() if endpoint else (None, True)
    async with AsyncExitStack() as held:
        store = held.enter_context(open_store(setup.plan.name, setup.options))
        server, url = endpoint.bind() if endpoint else (None, "")
        if server:
            held.enter_context(server)
        worker = Worker(setup, store, url, users_loop)
        session = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=aiohttp.ClientTimeout(sock_connect=5),
            connector=aiohttp.TCPConnector(limit=0, ssl=asking_tls),
        )
        gateway = Gateway(worker, Peers(worker, await held.enter_async_context(session)))
        held.callback(gateway.close)
        runner = web.AppRunner(
            application(gateway, token, endpoint is None or endpoint.on_loopback),
            access_log=None,
            auto_decompress=False,  # It takes a gzip body that is cut short for a whole one.
            logger=_requests,
            handler_cancellation=True,
            shutdown_timeout=0.2,
            max_line_size=MAX_LINE,
            max_field_size=MAX_LINE,
        )
        await runner.setup()
        held.push_async_callback(runner.cleanup)
        if private:
            await web.UnixSite(runner, private).start()
        if server:
            await web.SockSite(runner, server, ssl_context=serving_tls, backlog=4096).start()
            held.callback(asyncio.create_task(_announce(worker)).cancel)
        yield gateway


async def _announce(worker: Worker) -> None:
    await worker.opened.wait()
    queries = ", ".join(worker.plan.queries)
    logger.info("The job %r serves on %s, with the queries %s.", worker.plan.name, worker.address, queries)
