"""Reads of a large table: while it is quiet, and while a backlog updates every row."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Container

import numpy as np

from benchmarks import BenchmarkError
from benchmarks.backlog import FIRST_ID, Backlog
from benchmarks.harness import Bench, say
from benchmarks.jobs.many_keys import scrambled
from benchmarks.serving.findings import Finding, latencies
from benchmarks.serving.load import at_rate
from benchmarks.serving.server import Server, serving

READS_PER_SECOND = 100
RANGE_ROWS = 100
QUIET_TARGET_MS, BUSY_TARGET_MS = 5, 50

_LATER_RANGES = 200
_LOAD_SECONDS = 900
_IDLE_SHARE = 0.1  # Of the engine's core.


async def measure(bench: Bench, keys: int, seconds: float) -> AsyncIterator[Finding]:
    kafka, backlog = bench.kafka, Backlog(keys=1_000, events=keys)  # The job keys it by id.
    async with kafka.scratch_topic() as topic:
        say(f"Building a table of {keys:,} keys")
        await kafka.append(topic, backlog.batches())
        async with serving(bench, "many_keys", topic) as server:
            table = _Table(server, keys)
            await _until_quiet(server, keys)

            say("Reading it while it is quiet")
            waits = [wait for _, wait in await table.read_points(seconds, counts={1})]
            yield latencies(f"point read, quiet, {keys:,} keys", waits, _describe(waits), QUIET_TARGET_MS)
            first, *later = await table.read_ranges(seconds)
            yield Finding(f"range of {RANGE_ROWS} rows, quiet, first read", f"{first * 1000:,.1f} ms")
            yield latencies(f"range of {RANGE_ROWS} rows, quiet, later reads", later, f"{len(later)} reads in turn")

            say("Reading it under a backlog")
            await kafka.append(topic, backlog.batches())
            yield await _read_under_backlog(table, keys, seconds)


async def _until_quiet(server: Server, records: int) -> None:
    async def has_read() -> bool:
        await asyncio.sleep(0.5)
        return await server.records() >= records

    async def is_idle() -> bool:
        before = server.process.cpu_seconds()
        await asyncio.sleep(1)
        return server.process.cpu_seconds() - before < _IDLE_SHARE

    await server.until("read its input", has_read, _LOAD_SECONDS)
    await server.until("come to rest", is_idle, _LOAD_SECONDS)
    await asyncio.to_thread(os.sync)


async def _read_under_backlog(table: "_Table", keys: int, seconds: float) -> Finding:
    """Only reads that fell due before the job was last seen with a backlog count."""
    seen = [(time.perf_counter(), await table.server.records())]

    async def note_progress(*_: float) -> None:
        asked = time.perf_counter()
        if (records := await table.server.records()) < 2 * keys:
            seen.append((asked, records))

    reads, _ = await asyncio.gather(
        table.read_points(seconds, counts={1, 2}), at_rate(1, int(seconds) + 1, note_progress)
    )
    (start, before), (end, after) = min(seen), max(seen)
    what, waits = "point read, under a backlog", [wait for due, wait in reads if due < end]
    if len(waits) < 2 * READS_PER_SECOND:
        return Finding(what, "", notes="TOO SHORT to judge. Give more --keys or --seconds.")
    notes = f"{_describe(waits)}; the job took {(after - before) / (end - start) / 1e3:,.0f} k events/s"
    return latencies(what, waits, notes, BUSY_TARGET_MS)


def _describe(waits: list[float]) -> str:
    return f"{len(waits):,} reads at {READS_PER_SECOND}/s, rows correct"


class _Table:
    """Reads at random keys, and checks every row."""

    def __init__(self, server: Server, keys: int) -> None:
        self.server = server
        ids = FIRST_ID + np.arange(keys)
        self._ids = ids[scrambled(ids).argsort()]  # In key order.
        self._random = np.random.default_rng(1)

    async def read_points(self, seconds: float, counts: Container[int]) -> list[tuple[float, float]]:
        """Return when each read was due, and how long after that it was answered."""
        ids = self._random.choice(self._ids, round(seconds * READS_PER_SECOND)).tolist()

        async def read(number: int, due: float) -> tuple[float, float]:
            return due, await self._read(f"key=eq.{scrambled(ids[number])}", [ids[number]], counts) - due

        return await at_rate(READS_PER_SECOND, len(ids), read)

    async def read_ranges(self, seconds: float) -> list[float]:
        waits = []
        for first in self._random.integers(len(self._ids) - RANGE_ROWS, size=1 + _LATER_RANGES):
            ids, start = self._ids[first : first + RANGE_ROWS].tolist(), time.perf_counter()
            if sum(waits[1:]) > seconds:
                break
            waits.append(
                await self._read(f"key=gte.{scrambled(ids[0])}&key=lte.{scrambled(ids[-1])}", ids, {1}) - start
            )
        return waits

    async def _read(self, filters: str, ids: list[int], counts: Container[int]) -> float:
        """Return the time of the answer."""
        rows = await self.server.rows("totals", filters)
        answered = time.perf_counter()
        if len(rows) != len(ids) or not all(
            row["n"] in counts and (row["key"], row["total"]) == (str(scrambled(each)), row["n"] * each)
            for row, each in zip(rows, ids, strict=True)
        ):
            raise BenchmarkError(f"WRONG ROWS for {filters}: {len(rows)} of {len(ids)}, starting with {rows[:3]}")
        return answered
