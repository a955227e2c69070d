"""Pipes bytes through a process. One loop serves its three pipes, so a full one never blocks the others."""

import math
import os
import selectors
import signal
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, PIPE, Popen

from tidemill.connectors.reporter import Reporter, supervisor
from tidemill.errors import CodeError, Unavailable

_READ_BYTES = 1 << 20
_TICK, _EXIT_TICK = 0.1, 0.002  # Seconds between looks at the process, while its output is open and after.
# Leads the script's process group. Its input closes however this process ends, even by SIGKILL.
_GUARD = ("/bin/sh", "-c", "read _; kill -s KILL 0")


class Stalled(Exception):
    """The process took no input, gave no output and reported nothing for too long."""


class Abandoned(CodeError, Unavailable):
    """The supervisor is stopping. As a CodeError it is tried on no smaller batch, and as a fault it drops the step."""


@contextmanager
def started(arguments: Sequence[str], env: Mapping[str, str], folder: str | None) -> Iterator[Popen[bytes]]:
    """On leaving, the process is killed, with all that it has started."""
    with Popen(_GUARD, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0) as guard:
        pipes = Popen(arguments, 0, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env, cwd=folder, process_group=guard.pid)
        with pipes as process:
            try:
                yield process
            finally:
                os.killpg(guard.pid, signal.SIGKILL)
                process.kill()  # It may have left the group.


def exchange(
    process: Popen[bytes], blocks: Iterable[bytes], reporter: Reporter, timeout: float | None
) -> Iterator[bytes]:
    """Feed it, and yield its output until it has exited. Time that the caller takes is not held against it."""
    stdin, stdout, stderr = process.stdin, process.stdout, process.stderr
    assert stdin and stdout and stderr
    waiting, unsent, boss = filter(None, blocks), memoryview(b""), supervisor.get()
    progressed, abandon_at = time.monotonic(), math.inf
    with selectors.DefaultSelector() as selector:
        for pipe in (stdin, stdout, stderr):
            os.set_blocking(pipe.fileno(), False)
            selector.register(pipe, selectors.EVENT_WRITE if pipe is stdin else selectors.EVENT_READ)
        while not (process.poll() or (process.returncode == 0 and stdout.closed)):
            for ready, _ in selector.select(_EXIT_TICK if stdout.closed else _TICK):
                is_open = is_progress = True
                if ready.fileobj is stdin:
                    unsent = unsent or memoryview(next(waiting, b""))
                    is_open = bool(unsent)
                    try:
                        unsent = unsent[stdin.write(unsent) or 0 :]
                    except BrokenPipeError:  # It has read all that it wants, as `head` does.
                        is_open = False
                elif not (data := os.read(ready.fd, _READ_BYTES)):
                    is_open = False
                elif ready.fileobj is stdout:
                    yield data
                else:
                    is_progress = reporter.read(data)
                if not is_open:
                    selector.unregister(ready.fileobj)
                    ready.fileobj.close()  # type: ignore[union-attr]
                if is_progress:
                    progressed = time.monotonic()
            now = time.monotonic()
            if boss.stopping.is_set() and now >= (abandon_at := min(abandon_at, now + boss.grace)):
                raise Abandoned("A script was still running at the stop, so it was killed and its step dropped")
            if timeout and now - progressed > timeout:
                reporter.read(b"")
                raise Stalled
    with suppress(BlockingIOError, ValueError):  # Its last words may still be in the pipe.
        reporter.read(os.read(stderr.fileno(), _READ_BYTES))
    reporter.read(b"")
