"""The job's rate under a backlog with many subscribers, against its rate with none."""

import asyncio
import socket
import statistics
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import NamedTuple

from benchmarks import BenchmarkError
from benchmarks.backlog import Backlog
from benchmarks.harness import Bench, say
from benchmarks.output import Observer, rate_over
from benchmarks.serving.findings import Finding
from benchmarks.serving.server import Server, serving
from benchmarks.serving.subscriber import Subscriber, until_all_have
from tests.broker import HOST

TARGET_COST = 0.2
WARM_UP_SECONDS = 2

_QUERY, _KEY = "regions", "region"


class _Run(NamedTuple):
    rate: float
    commits: int
    fewest_changes: int  # That any subscriber got while the rate was taken.
    is_short: bool


async def measure(bench: Bench, events: int, subscribers: int, pairs: int, seconds: float) -> AsyncIterator[Finding]:
    backlog = Backlog(keys=1_000, events=events)
    await bench.make_ready(backlog)
    alone, followed = [], []
    for pair in range(pairs):
        # Each goes first in turn, so that a steady drift in the machine's speed favours neither.
        for runs, count in [(alone, 0), (followed, subscribers)][:: -1 if pair % 2 else 1]:
            say(f"Running the job with {count:,} subscribers")
            runs.append(await _run(bench, backlog, count, seconds))
    cost = statistics.median(1 - this.rate / that.rate for this, that in zip(followed, alone, strict=True))
    rates = ", ".join(
        f"{this.rate / 1e3:,.0f}/{that.rate / 1e3:,.0f}" for this, that in zip(followed, alone, strict=True)
    )
    changes, commits = sum(run.fewest_changes for run in followed), sum(run.commits for run in followed)
    notes = f"k events/s with/without: {rates}; each got at least {changes} changes in {commits} commits"
    if any(run.is_short for run in alone + followed):
        notes += "; TOO SHORT to be steady"
    yield Finding(
        f"cost of {subscribers:,} subscribers, one stalled",
        f"{cost:.1%} of the rate",
        f"under {TARGET_COST:.0%}",
        cost < TARGET_COST,
        notes,
    )


async def _run(bench: Bench, backlog: Backlog, count: int, seconds: float) -> _Run:
    async with AsyncExitStack() as held:
        sink = await held.enter_async_context(bench.kafka.scratch_topic())
        server = await held.enter_async_context(serving(bench, "regions", backlog.topic, sink))
        stalled = held.enter_context(_stalled_subscriber(server)) if count else None
        subscribers = [await held.enter_async_context(Subscriber(server, _QUERY, _KEY)) for _ in range(count - 1)]
        await until_all_have(server, subscribers, 1)
        await _until_current(server, subscribers)  # The cost of arriving is left out.
        await asyncio.sleep(WARM_UP_SECONDS)

        start, before = time.time(), [each.events for each in subscribers]
        await asyncio.sleep(seconds)
        end, changes = time.time(), [each.events - had for each, had in zip(subscribers, before, strict=True)]

        await _until_current(server, subscribers)
        _require_same_copies(subscribers)
        if stalled and b" 200 " not in stalled.recv(16):
            raise BenchmarkError("The stalled subscriber was refused.")
        observer = Observer(bench.kafka, sink)
        await observer.catch_up()
    # The commit that ends the backlog is left out: the engine may have idled before it.
    commits = [each for each in observer.commits if start <= each.time <= end and each.events < backlog.events]
    if not (rate := rate_over(commits)):
        raise BenchmarkError("Fewer than two commits fell in the timed part. Give more --events or --seconds.")
    return _Run(rate, len(commits), min(changes, default=0), commits[-1].time - commits[0].time < seconds / 2)


async def _until_current(server: Server, subscribers: list[Subscriber]) -> None:
    await until_all_have(server, subscribers, sum(row["n"] for row in await server.rows(_QUERY)))


def _require_same_copies(subscribers: list[Subscriber]) -> None:
    """Those that have counted equally far stand at the same commit."""
    copies = {}
    if any(copies.setdefault(each.counted, each.copy) != each.copy for each in subscribers):
        raise BenchmarkError("WRONG ROWS: subscribers disagree about one commit.")


@contextmanager
def _stalled_subscriber(server: Server) -> Iterator[socket.socket]:
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)  # The kernel raises this to its least.
        connection.settimeout(10)
        connection.connect((HOST, server.port))
        connection.sendall(f"GET /v1/queries/{_QUERY}/changes HTTP/1.1\r\nHost: {HOST}:{server.port}\r\n\r\n".encode())
        yield connection
