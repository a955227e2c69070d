"""Load at a fixed rate. Nothing waits for an earlier answer, so a pause delays all that fell due in it."""

import asyncio
import gc
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

_TIMER_SECONDS = 0.001  # The event loop's timers may be this late.

Result = TypeVar("Result")


async def at_rate(per_second: float, count: int, act: Callable[[int, float], Awaitable[Result]]) -> list[Result]:
    """Start `act(number, due)` so many times. `due` is a time of `perf_counter`."""
    gc.disable()  # Its pauses would be charged to the engine.
    start, tasks = time.perf_counter(), []
    try:
        async with asyncio.TaskGroup() as group:
            for number in range(count):
                due = start + number / per_second
                while (wait := due - time.perf_counter()) > 0:
                    await asyncio.sleep(max(wait - _TIMER_SECONDS, 0))
                tasks.append(group.create_task(act(number, due)))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    finally:
        gc.enable()
    return [task.result() for task in tasks]
