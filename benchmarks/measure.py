"""One run of one engine on one workload."""

import asyncio
import tempfile
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from aiokafka.errors import KafkaError

from benchmarks.engines import Engine
from benchmarks.engines.run import Run
from benchmarks.kafka import Kafka
from benchmarks.output import Commit, Observer, check_totals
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
        measured = [commit for commit in self.commits if commit.time >= (1 - MEASURED_SHARE) * self.seconds]
        if len(measured) < 2:
            return None
        first, last = measured[0], measured[-1]
        return (last.events - first.events) / (last.time - first.time)


@dataclass(frozen=True)
class Bench:
    kafka: Kafka
    scratch: Path
    engine_cpu: int
    seconds: float

    async def measure(self, engine: Engine, workload: Workload) -> Result:
        sink = f"bench-totals-{uuid.uuid4().hex[:8]}"
        await self.kafka.create(sink)
        try:
            with tempfile.TemporaryDirectory(dir=self.scratch) as directory:
                run = Run(workload, self.kafka.servers, sink, Path(directory))
                with engine.prepare(run) as command, Process(command, self.engine_cpu, run.log) as process:
                    result = await self._watch(process, run, to_the_end=not engine.is_peer)
            if result.checked:
                await check_totals(self.kafka, sink, workload.backlog.totals())
            return result
        finally:
            with suppress(KafkaError):  # If the broker is gone, the first error is the one to show.
                await self.kafka.delete(sink)

    async def _watch(self, process: Process, run: Run, to_the_end: bool) -> Result:
        observer, backlog = Observer(self.kafka, run.sink), run.workload.backlog.events
        progressed = 0.0
        while observer.events < backlog and (to_the_end or process.age < self.seconds):
            await asyncio.sleep(_POLL_SECONDS)
            before = observer.events
            await observer.catch_up()
            process.require_running()
            if observer.events > before:
                progressed = process.age
            elif process.age - progressed > _STALL_SECONDS:
                raise process.failure(f"has been stuck at {before:,} of {backlog:,} events for {_STALL_SECONDS} s")
        if not observer.commits:
            raise process.failure(f"committed nothing in {self.seconds:g} s")
        busy = process.cpu_seconds() / process.age
        if finished := observer.events >= backlog:
            await self._wait_until_quiet(run.sink)
            process.require_running()
        commits = [Commit(time - process.started, events) for time, events in observer.commits]
        # The commit that ends the backlog is left out: the engine may have idled before it.
        timed = [commit for commit in commits if commit.time <= self.seconds and commit.events < backlog]
        return Result(timed, process.peak_resident_bytes(), busy, checked=finished)

    async def _wait_until_quiet(self, topic: str) -> None:
        """Other keys' last results may come a commit after the marker's."""
        before = None
        while (ends := await self.kafka.ends(topic)) != before:
            before = ends
            await asyncio.sleep(_QUIET_SECONDS)
