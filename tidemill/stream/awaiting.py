"""Ways to wait: for a job's `async` functions, for a passing fault to pass, and for work beside a running worker."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeVar

from tidemill.errors import Unavailable

CONCURRENT_CALLS = 64  # Of one `async` function.

Result = TypeVar("Result")


class Running(Protocol):
    async def run(self) -> None: ...

    def stop(self) -> None: ...


def await_on(loop: asyncio.AbstractEventLoop, calls: Sequence[Awaitable[Any]]) -> list[Any]:
    """From another thread: each call's result or exception, in order."""

    async def bounded() -> list[Any]:
        results: list[Any] = [None] * len(calls)
        turns = enumerate(calls)

        async def take_turns() -> None:
            for index, call in turns:
                (results[index],) = await asyncio.gather(call, return_exceptions=True)

        await asyncio.gather(*(take_turns() for _ in range(min(CONCURRENT_CALLS, len(calls)))))
        return results

    return asyncio.run_coroutine_threadsafe(bounded(), loop).result()


async def while_running(worker: Running, work: Awaitable[Result]) -> Result | None:
    """Run the worker until `work` is done. None means that it was stopped before."""
    running, working = asyncio.ensure_future(worker.run()), asyncio.ensure_future(work)
    try:
        await asyncio.wait([running, working], return_when=asyncio.FIRST_COMPLETED)
        finished = working.done()
    finally:
        working.cancel()
        worker.stop()
        await asyncio.gather(working, return_exceptions=True)
        await running
    return working.result() if finished else None


async def patiently(attempt: Callable[[], Awaitable[Result]], seconds: float | None = None) -> Result:
    """Try until no passing fault is in the way, or the time is up."""
    deadline = time.monotonic() + (seconds if seconds is not None else float("inf"))
    pause = 0.005
    while True:
        try:
            return await attempt()
        except Unavailable:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(pause := min(0.2, pause * 2))
