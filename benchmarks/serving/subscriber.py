"""A reader of server-sent events."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Self

import msgspec

from benchmarks import BenchmarkError
from benchmarks.serving.server import Server

OnRows = Callable[[list[dict]], None]


class Subscriber:
    """Follows a query of counts that only grow, and keeps a copy of it."""

    def __init__(self, server: Server, query: str, key: str, on_rows: OnRows | None = None):
        self.copy: dict[str, dict] = {}
        self.events = 0
        self._task = asyncio.create_task(self._follow(server, query, key, on_rows))

    @property
    def counted(self) -> int:
        return sum(row["n"] for row in self.copy.values())

    def require_following(self) -> None:
        if self._task.done():
            self._task.result()
            raise BenchmarkError("The engine ended a subscription.")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    async def _follow(self, server: Server, query: str, key: str, on_rows: OnRows | None) -> None:
        async with server.http.get(f"/v1/queries/{query}/changes") as response:
            async for line in response.content:
                if line.startswith(b"data:"):
                    change = msgspec.json.decode(line.removeprefix(b"data:"))
                    if change["deletes"] or (change["reset"] and self.events):
                        raise BenchmarkError(f"A subscriber was told to drop rows that still hold: {line[:200]!r}")
                    if on_rows:
                        on_rows(change["upserts"])
                    self.copy.update((row[key], row) for row in change["upserts"])
                    self.events += 1


async def until_all_have(server: Server, subscribers: Sequence[Subscriber], counted: int) -> None:
    """Wait until each has its snapshot, and counts that add up to so many."""

    async def all_have() -> bool:
        for each in subscribers:
            each.require_following()
        return all(each.events and each.counted >= counted for each in subscribers)

    await server.until("bring every subscriber up to date", all_have)
