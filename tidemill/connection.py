"""Requests to a running job. Passing faults are waited out, so every request must be safe to repeat."""

import asyncio
import json
import os
import ssl
import time
import weakref
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from io import BytesIO
from itertools import cycle
from typing import Any

import aiohttp
from yarl import URL

from tidemill.errors import DataError, SetupError, StateError, UnknownName, Unreachable

CLOSED = "This client is closed. Use it inside its `with` block, or make another."
_SILENT_SECONDS = 45  # A subscription that is alive says so several times as often.
_FIRST_CONTACT_SECONDS = 3.0  # For a job that was started a moment ago. After that, the address is likely wrong.
_PASSING = (408, 429, 502, 503, 504)
_MAX_HEADER = 1 << 20


class Connection:
    def __init__(
        self,
        url: str | Sequence[str],
        token: str | None = None,
        tls_ca: str | os.PathLike[str] | None = None,
        patience: float = 30.0,
        socket: str | None = None,
    ) -> None:
        """With several URLs, the next is tried when one fails."""
        self._urls = [_checked(each.strip()) for each in (url.split(",") if isinstance(url, str) else url)]
        self._next_urls = cycle(self._urls)
        self.url = next(self._next_urls)
        if token and not (token.isascii() and token.isprintable()):
            raise SetupError("A token is printable ASCII, with no line break at its end. Check --token.")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            self._tls: ssl.SSLContext | bool = ssl.create_default_context(cafile=tls_ca) if tls_ca else True
        except OSError as error:
            raise SetupError(f"{tls_ca} cannot be used: {error.strerror}. Give a certificate in PEM.") from None
        self._patience, self._socket = patience, socket
        self._session: aiohttp.ClientSession | None = None
        self._responses: weakref.WeakSet[aiohttp.ClientResponse] = weakref.WeakSet()
        self._has_answered = self._is_closed = False
        self.on_fault: Callable[[], None] = lambda: None  # May raise, to end the waiting.

    async def close(self) -> None:
        """Subscriptions end, and other requests fail."""
        self._is_closed = True
        for response in list(self._responses):  # Closing the session would leave their readers waiting.
            response.close()
        if self._session:
            await self._session.close()

    async def json(self, path: str) -> Any:
        return json.loads(await self.request("GET", path))

    async def request(self, method: str, path: str, body: bytes | None = None, **headers: str) -> bytes:
        async def exchange() -> AsyncGenerator[bytes]:
            async with self._open(method, path, body, headers, None) as response:
                await self._check(response)
                yield await response.read()

        async with aclosing(self._persevering(exchange, self._patience)) as answers:
            async for answer in answers:
                return bytes(answer)
        raise SetupError(CLOSED)

    async def events(self, path: str, cursor: str | None, **headers: str) -> AsyncGenerator[tuple[str, bytes]]:
        """Each event's id and data. Once the job has answered, this reconnects for as long as it takes."""

        async def exchange() -> AsyncGenerator[tuple[str, bytes]]:
            nonlocal cursor
            resume = {"Last-Event-ID": cursor} if cursor else {}
            async with self._open("GET", path, None, {**headers, **resume}, _SILENT_SECONDS) as response:
                await self._check(response)
                unread = bytearray()
                async for piece in response.content.iter_any():
                    searched = max(0, len(unread) - 1)
                    unread += piece
                    while (end := unread.find(b"\n\n", searched)) >= 0:
                        first, _, data = bytes(unread[:end]).partition(b"\ndata: ")
                        del unread[: end + 2]
                        searched = 0
                        if data:
                            yield (cursor := first.removeprefix(b"id: ").decode()), data
            raise aiohttp.ServerDisconnectedError

        async with aclosing(self._persevering(exchange, float("inf"))) as events:
            async for event in events:
                yield event

    async def _persevering(self, exchange: Callable[[], AsyncGenerator[Any]], patience: float) -> AsyncGenerator[Any]:
        failing_since, pause = None, 0.02
        while not self._is_closed:
            try:
                async with aclosing(exchange()) as results:
                    async for result in results:
                        failing_since, pause = None, 0.02
                        yield result
            except RuntimeError:  # As aiohttp reports a read on a session that was closed meanwhile.
                if not self._is_closed:
                    raise
            except aiohttp.ClientSSLError as error:
                way_out = "Check the URL's host and scheme, and give the certificate's issuer as --tls-ca"
                raise SetupError(f"{self.url} cannot be trusted: {error.__cause__}. {way_out}.") from None
            except (aiohttp.ClientError, TimeoutError, Unreachable) as error:
                self.on_fault()
                if self._is_closed:
                    return
                failing_since = failing_since or time.monotonic()
                limit = patience if self._has_answered else min(self._patience, _FIRST_CONTACT_SECONDS)
                if time.monotonic() - failing_since >= limit:
                    raise error if isinstance(error, Unreachable) else self._no_answer() from None
            self.url = next(self._next_urls)
            await asyncio.sleep(pause := min(1.0, pause * 1.5))

    def _open(self, method: str, path: str, body: bytes | None, headers: Mapping[str, str], silent: int | None) -> Any:
        if self._session is None:
            connector = (
                aiohttp.UnixConnector(self._socket, limit=0)
                if self._socket
                else aiohttp.TCPConnector(limit=0, ssl=self._tls)
            )
            self._session = aiohttp.ClientSession(
                connector=connector, headers=self._headers, max_field_size=_MAX_HEADER
            )
        return self._session.request(
            method,
            URL(self.url + path, encoded=True),
            data=None if body is None else BytesIO(body),
            headers={name.replace("_", "-"): value for name, value in headers.items()},
            timeout=aiohttp.ClientTimeout(sock_connect=5, sock_read=silent),
            allow_redirects=False,
        )

    async def _check(self, response: aiohttp.ClientResponse) -> None:
        self._responses.add(response)
        if response.status == 200 and response.content_type != "text/html":
            self._has_answered = True
            return
        body = await response.json() if response.content_type == "application/json" else {}
        message = isinstance(body, dict) and body.get("error")
        if response.status in _PASSING:
            self._has_answered = True
            raise Unreachable(message or f"{self.url} answers {response.status}. Check that the job runs.")
        if not message:
            raise SetupError(
                f"The server at {self.url} answers {response.status}, as no Tidemill job does. Check --url."
            )
        is_post = response.method == "POST" and response.status in (400, 413, 422)
        raise (DataError if is_post else {404: UnknownName, 500: StateError}.get(response.status, SetupError))(message)

    def _no_answer(self) -> Unreachable:
        urls = " or ".join(self._urls)
        if self._has_answered:
            return Unreachable(f"The job at {urls} has stopped answering. Its own output says why.")
        return Unreachable(f"No job answers at {urls}. Start one with `tidemill run`, or give its --url.")


def _checked(text: str) -> str:
    try:
        url = URL(text if "://" in text else f"http://{text}")
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.user or url.query_string:
        raise SetupError("A job's URL is such as http://127.0.0.1:7070, with no password or query. Check --url.")
    return str(url).rstrip("/")
