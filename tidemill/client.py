"""Asks a running job over HTTP."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from typing import Any, Self
from urllib.parse import quote, urlencode

import aiohttp
import msgspec

from tidemill.errors import SetupError

_CONNECT_TRIES = 25  # A job that was started a moment ago is not listening yet.


class _Page(msgspec.Struct):
    rows: list[msgspec.Raw]
    next: str | None


class Connection:
    def __init__(self, url: str, token: str | None) -> None:
        self._url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(headers=self._headers, timeout=aiohttp.ClientTimeout(sock_connect=5))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def describe(self, what: str) -> dict[str, Any]:
        """The job's queries or sources, by name."""
        return {each["name"]: each for each in json.loads(await self._request("GET", f"/v1/{what}"))[what]}

    async def rows(self, query: str, parameters: Sequence[tuple[str, str]]) -> AsyncIterator[list[bytes]]:
        """Each page's rows, as JSON."""
        path: str | None = f"/v1/queries/{quote(query, safe='')}?{urlencode(parameters)}"
        while path:
            page = msgspec.json.decode(await self._request("GET", path), type=_Page)
            yield list(map(bytes, page.rows))
            path = page.next

    async def post(self, source: str, body: bytes, media_type: str, file: str, lines_before: int) -> int:
        """The last two say where the body comes from, for a refusal to name the place."""
        path = f"/v1/sources/{quote(source, safe='')}?{urlencode({'file': file, 'lines_before': lines_before})}"
        return int(
            json.loads(await self._request("POST", path, data=body, headers={"Content-Type": media_type}))["records"]
        )

    async def sync(self) -> None:
        await self._request("POST", "/v1/sync")

    async def _request(self, method: str, path: str, **arguments: Any) -> bytes:
        for _ in range(_CONNECT_TRIES):
            try:
                async with self._session.request(method, self._url + path, **arguments) as response:
                    if response.content_type != "application/json":
                        raise SetupError(f"The server at {self._url} is no Tidemill job. Check --url.")
                    if response.status != 200:
                        raise SetupError(
                            (await response.json()).get("error", f"{self._url} answered {response.status}.")
                        )
                    return await response.read()
            except aiohttp.ClientConnectorError:
                await asyncio.sleep(0.1)
            except aiohttp.InvalidURL:
                raise SetupError(f"--url takes an address such as http://127.0.0.1:7070, not {self._url!r}.") from None
            except (aiohttp.ClientError, TimeoutError):
                raise SetupError(
                    f"The job at {self._url} stopped before it answered. Its own output says why."
                ) from None
        raise SetupError(f"No job answers at {self._url}. Start one with `tidemill run`, or give its --url.")
