"""Any worker answers for the whole job: it asks every owner, and takes only answers of one generation."""

import asyncio
import base64
from collections import Counter
from collections.abc import Awaitable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import aiohttp
import msgpack
import polars as pl

from tidemill.batch import from_arrow, to_arrow
from tidemill.errors import SetupError, Unavailable
from tidemill.stream.engine import Tally
from tidemill.stream.log import Term
from tidemill.stream.selection import Selection
from tidemill.stream.worker import Worker, patiently

PART_ROUTE = "/v1/part"
_WATCH_SECONDS = 0.2


class Rows(NamedTuple):
    rows: pl.DataFrame
    cursor: str
    following: list[tuple[str, str]] | None


class Peers:
    def __init__(self, worker: Worker, session: aiohttp.ClientSession) -> None:
        self._worker, self._session = worker, session

    async def read(self, selection: Selection, seconds: float | None) -> Rows:
        question = {
            "ask": "rows",
            "query": selection.query.name,
            "parameters": selection.parameters,
            "page": selection.page_size,
        }
        term, parts = await patiently(partial(self._ask_all, question), seconds)
        frames = [
            part["rows"] if isinstance(part["rows"], pl.DataFrame) else from_arrow(part["rows"]) for part in parts
        ]
        merged = await asyncio.to_thread(selection.candidates, frames) if len(frames) > 1 else frames[0]
        commits = dict(pair for part in parts for pair in part["commits"])
        cursor = msgpack.packb([term.incarnation[:12], [commits[shard] for shard in sorted(commits)]])
        rows, following = selection.page(merged)
        return Rows(rows, base64.urlsafe_b64encode(cursor).decode().rstrip("="), following)

    async def sync(self) -> None:
        """First the inputs, then the inboxes once for each shuffle that a change may cross."""
        for inboxes in [False, *[True] * self._worker.plan.shuffles]:
            term, _ = await patiently(partial(self._ask_all, {"ask": "sync", "inboxes": inboxes}))
            if not term.peers:  # A lone worker emptied its inboxes when it recovered, and has shuffled in memory since.
                return

    async def totals(self) -> Tally:
        _, parts = await patiently(partial(self._ask_all, {"ask": "totals"}))
        return Tally(*(sum((Counter(part[kind]) for part in parts), Counter()) for kind in ("read", "rejected")))

    async def answer(self, question: bytes) -> bytes:
        """This worker's part, for another that asks."""
        part = await self._part(msgpack.unpackb(question))
        return bytes(await asyncio.to_thread(msgpack.packb, part, default=to_arrow))

    async def _part(self, question: Mapping[str, Any]) -> dict[str, Any]:
        worker = self._worker
        if question["incarnation"] != worker.readers.term.incarnation:
            raise Unavailable("The worker at a peer's address runs another job")
        if question["ask"] == "sync":
            return {"generation": await worker.catch_up(question["inboxes"])}
        if question["ask"] == "totals":
            return {
                "generation": worker.readers.term.generation,
                "read": worker.totals.read,
                "rejected": worker.totals.rejected,
            }
        selection = Selection(worker.plan.queries[question["query"]], question["parameters"], question["page"])
        rows, generation, commits = await worker.readers.read(selection)
        return {"generation": generation, "rows": rows, "commits": list(commits.items())}

    async def _ask_all(self, question: Mapping[str, Any]) -> tuple[Term, Sequence[dict[str, Any]]]:
        term = self._worker.readers.term
        question = {**question, "incarnation": term.incarnation}
        asks: list[Awaitable[dict[str, Any]]] = [
            self._part(question),
            *(self._ask(peer, question) for peer in term.peers),
        ]
        tasks = [asyncio.ensure_future(ask) for ask in asks]
        try:
            # A frozen peer never answers, but its eviction ends the term.
            while (await asyncio.wait(tasks, timeout=_WATCH_SECONDS, return_when=asyncio.FIRST_EXCEPTION))[1]:
                for task in tasks:
                    if task.done():
                        task.result()
                if self._worker.readers.term is not term:
                    raise Unavailable("The group is rebalancing")
            parts = [task.result() for task in tasks]
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if any(part["generation"] != term.generation for part in parts):
            raise Unavailable("The group is rebalancing")
        return term, parts

    async def _ask(self, peer: str, question: Mapping[str, Any]) -> dict[str, Any]:
        try:
            async with self._session.post(f"http://{peer}{PART_ROUTE}", data=msgpack.packb(question)) as response:
                if response.status in (401, 403):
                    raise SetupError(f"The worker at {peer} refuses this one. Give all workers the same --token.")
                if response.status != 200:
                    raise Unavailable(f"The worker at {peer} is not ready")
                return dict(msgpack.unpackb(await response.read()))
        except aiohttp.ClientError:
            raise Unavailable(f"The worker at {peer} does not answer") from None
