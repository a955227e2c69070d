"""What a worker does with a process of its own: signals, memory, and the other workers that it starts."""

import asyncio
import ctypes
import gc
import logging
import os
import resource
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from tidemill.errors import SetupError

STOP_SECONDS = 9
_TIMED_OUT_SECONDS = 4
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8

logger = logging.getLogger("tidemill")


def tune_interpreter() -> None:
    sys.setswitchinterval(0.0002)  # A reader takes the interpreter from the step a dozen times for one answer.
    gc.freeze()  # Modules and the plan live for good, so no collection need look at them.
    gc.set_threshold(50_000)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        # glibc would map each fetch's buffer anew, and fault in every page of it.
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)
        mallopt(_M_ARENA_MAX, 1)  # Or each thread would keep what it has freed to itself.


def allow_many_connections() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # Some systems refuse their own hard limit.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class Stopping:
    """Stops a worker on a signal or a timeout, and ends the process if its step will not end.

    A worker that another started stops too when its standard input closes, which outlasts even a kill.
    """

    def __init__(self, stop: Callable[[], None], with_parent: bool, timeout: float | None) -> None:
        self.timed_out = False
        self._stop, self._with_parent, self._loop = stop, with_parent, asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(number, self._begin, STOP_SECONDS)
        if with_parent:
            self._loop.add_reader(0, self._begin, STOP_SECONDS)
        if timeout is not None:
            self._loop.call_later(timeout, self._time_out, timeout)

    def _time_out(self, seconds: float) -> None:
        self.timed_out = True
        logger.warning("The --timeout of %g s is up, so the job stops.", seconds)
        self._begin(_TIMED_OUT_SECONDS)

    def _begin(self, seconds: float) -> None:
        def give_up() -> None:
            logger.error("The step did not end within %d s, and is dropped. The next start does it again.", seconds)
            os._exit(1)

        if self._with_parent:
            self._loop.remove_reader(0)
        deadline = threading.Timer(seconds, give_up)
        deadline.daemon = True
        deadline.start()
        self._stop()


@asynccontextmanager
async def more_workers(
    commands: Sequence[Sequence[str]], stop: Callable[[], None], go: asyncio.Event
) -> AsyncIterator[None]:
    """They start at `go`, so that a wrong option is reported once. If one of them ends, so do all."""
    children: list[asyncio.subprocess.Process] = []

    async def supervise(command: Sequence[str]) -> None:
        await go.wait()
        children.append(
            child := await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.PIPE, stdout=2)
        )
        await child.wait()
        stop()

    supervisors = [asyncio.create_task(supervise(command)) for command in commands]
    try:
        yield
    finally:
        for supervisor in supervisors:
            supervisor.cancel()
        for child in children:
            with suppress(ProcessLookupError):
                child.terminate()
        codes = [await child.wait() for child in children]
    for code in set(codes) - {0, -signal.SIGTERM, -signal.SIGINT}:
        raise SetupError(
            f"One of the workers ended with code {code}, so all have stopped. Any message of its own is above."
        )
