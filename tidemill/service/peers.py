"""Asks workers for their parts. A whole is made only of parts of one generation."""

import asyncio
from collections.abc import Mapping
from typing import Any

import aiohttp
import msgpack
import polars as pl

from tidemill.batch import from_arrow, to_arrow
from tidemill.errors import SetupError, Unavailable
from tidemill.service.parts import Part, Parts
from tidemill.state.history import Expired
from tidemill.stream.post_queue import KeyReused
from tidemill.stream.selection import Selection
from tidemill.stream.worker import Worker

PART_ROUTE = "/v1/part"
_QUESTIONS = ("rows", "changes", "news", "watch", "sync", "post", "status")
_REFUSALS = {kind.__name__: kind for kind in (Expired, KeyReused, SetupError, Unavailable)}
_WATCH_SECONDS = 0.2
_FRAME = 1


class Peers:
    def __init__(self, worker: Worker, session: aiohttp.ClientSession) -> None:
        self._worker, self._session, self.own = worker, session, Parts(worker)

    async def ask_all(self, question: str, **arguments: Any) -> dict[str | None, Part]:
        """Each worker's part, by its address. This one's is under None."""
        term = self._worker.readers.term
        if not term.peers:
            parts: dict[str | None, Part] = {None: await self.ask(None, question, **arguments)}
        else:
            parts = await self.ask_each([None, *(url for url, _ in term.peers)], question, **arguments)
        if any(part["generation"] != term.generation for part in parts.values()):
            raise Unavailable("The group is rebalancing")
        return parts

    async def ask_each(self, urls: list[str | None], question: str, **arguments: Any) -> dict[str | None, Part]:
        term = self._worker.readers.term
        if len({url or self._worker.address for url in urls}) < len(urls):
            raise SetupError("Two workers have the same address. Give each its own, with --listen or --advertise.")
        tasks = {url: asyncio.ensure_future(self.ask(url, question, **arguments)) for url in urls}
        try:
            # A frozen peer never answers, but its eviction ends the term.
            while (await asyncio.wait(tasks.values(), timeout=_WATCH_SECONDS, return_when=asyncio.FIRST_EXCEPTION))[1]:
                for task in tasks.values():
                    if task.done():
                        task.result()
                if self._worker.readers.term is not term:
                    raise Unavailable("The group is rebalancing")
            return {url: task.result() for url, task in tasks.items()}
        finally:
            for task in tasks.values():
                task.cancel()
            await asyncio.gather(*tasks.values(), return_exceptions=True)

    async def ask(self, url: str | None, question: str, **arguments: Any) -> Part:
        if url is None:
            return dict(await getattr(self.own, question)(**arguments))
        body = _pack([self._worker.readers.incarnation, url, question, arguments])
        try:
            async with self._session.post(url + PART_ROUTE, data=body) as response:
                if response.status in (401, 403):
                    raise SetupError(f"The worker at {url} refuses this one. Give all workers the same --token.")
                if response.status != 200:
                    raise Unavailable(f"The worker at {url} is not ready")
                part: Part = _unpack(await response.read())
        except aiohttp.ClientSSLError as error:
            way_out = "Give each worker a certificate for its --advertise address, and --tls-ca for its issuer"
            raise SetupError(f"The worker at {url} cannot be trusted: {error.__cause__}. {way_out}.") from None
        except aiohttp.ClientError:
            raise Unavailable(f"The worker at {url} does not answer") from None
        if refusal := part.get("refusal"):
            raise _REFUSALS[refusal[0]](refusal[1])
        return part

    async def answer(self, body: bytes) -> bytes:
        """This worker's part, for another that asks."""
        try:
            incarnation, url, question, arguments = _unpack(body)
        except (ValueError, TypeError):
            raise SetupError("This route is for the job's own workers.") from None
        try:
            if question not in _QUESTIONS or url != self._worker.address:
                raise Unavailable(f"Another worker than the one that is meant answers at {url}")
            if self._worker.readers.incarnation not in (incarnation, ""):
                raise Unavailable(f"The worker at {url} runs another job")
            part = await self.ask(None, question, **arguments)
        except tuple(_REFUSALS.values()) as error:
            kind = next(name for name, kind in _REFUSALS.items() if isinstance(error, kind))
            part = {"refusal": [kind, str(error)]}
        return await asyncio.to_thread(_pack, part) if len(part.get("rows", ())) > 1000 else _pack(part)


def _pack(value: list[Any] | Mapping[str, Any]) -> bytes:
    def plain(given: pl.DataFrame | Selection) -> Any:
        if isinstance(given, Selection):
            return given.parameters, given.page_size
        return msgpack.ExtType(_FRAME, to_arrow(given))

    return bytes(msgpack.packb(value, default=plain))


def _unpack(body: bytes) -> Any:
    return msgpack.unpackb(body, ext_hook=lambda _, data: from_arrow(data), strict_map_key=False)
