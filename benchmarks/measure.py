"""One run of one engine on one workload."""

import asyncio
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.engines import Engine
from benchmarks.engines.run import Run
from benchmarks.harness import Bench
from benchmarks.kafka import Kafka
from benchmarks.output import Commit, Observer, check_totals, rate_over
from benchmarks.process import Process
from benchmarks.workloads import Workload

MEASURED_SHARE = 0.6
_POLL_SECONDS = 0.25
_QUIET_SECONDS = 2
_STALL_SECONDS = 120


@dataclass(frozen=True)
class Result:
    commits: list[Commit]  # Those of the timed run, in seconds since the launch.
    peak_resident_bytes: int
    busy: float  # The share of its core that the engine used. Much under 1 means that it waited for something.
    checked: bool

    @property
    def seconds(self) -> float:
        return self.commits[-1].time if self.commits else 0

    @property
    def rate(self) -> float | None:
        """Events per second, from commit to commit; None if too few commits fell in the measured part."""
        return rate_over([commit for commit in self.commits if commit.time >= (1 - MEASURED_SHARE) * self.seconds])


async def measure(bench: Bench, engine: Engine, workload: Workload, seconds: float) -> Result:
    kafka = bench.kafka
    async with kafka.scratch_topic() as sink:
        with tempfile.TemporaryDirectory(dir=bench.scratch) as directory:
            run = Run(workload, kafka.servers, sink, Path(directory))
            with engine.prepare(run) as command, Process(command, bench.engine_cpu, run.log) as process:
                result = await _watch(kafka, engine, process, run, seconds)
        if result.checked:
            await check_totals(kafka, sink, workload.backlog.totals(), engine.transactional)
        return result


async def _watch(kafka: Kafka, engine: Engine, process: Process, run: Run, seconds: float) -> Result:
    observer, backlog = Observer(kafka, run.sink, engine.transactional), run.workload.backlog.events
    to_the_end, progressed = engine.family is None, 0.0
    while observer.events < backlog and (to_the_end or process.age < seconds):
        await asyncio.sleep(_POLL_SECONDS)
        before = observer.events
        await observer.catch_up()
        process.require_running()
        if observer.events > before:
            progressed = process.age
        elif process.age - progressed > _STALL_SECONDS:
            raise process.failure(f"has been stuck at {before:,} of {backlog:,} events for {_STALL_SECONDS} s")
    if not observer.commits:
        raise process.failure(f"committed nothing in {seconds:g} s")
    busy = process.cpu_seconds() / process.age
    if finished := observer.events >= backlog:
        await _wait_until_quiet(kafka, run.sink)
        process.require_running()
    commits = [Commit(time - process.started, events) for time, events in observer.commits]
    # The commit that ends the backlog is left out: the engine may have idled before it.
    timed = [commit for commit in commits if commit.time <= seconds and commit.events < backlog]
    return Result(timed, process.peak_resident_bytes(), busy, checked=finished)


async def _wait_until_quiet(kafka: Kafka, topic: str) -> None:
    """Other keys' last results may come a commit after the marker's."""
    before = None
    while (ends := await kafka.ends(topic)) != before:
        before = ends
        await asyncio.sleep(_QUIET_SECONDS)
