"""The loop: read, step, commit, publish. Any passing fault drops the step and recovers."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from tidemill.errors import Unavailable
from tidemill.operators.python import await_all
from tidemill.state.store import Store
from tidemill.stream.embedded import EmbeddedLog
from tidemill.stream.engine import Engine, Tally
from tidemill.stream.log import Log, Mark, Step, Term
from tidemill.stream.options import Options, inputs_of, sinks_of
from tidemill.stream.pace import SHORTEST_STEP, Pace
from tidemill.stream.plan import Plan
from tidemill.stream.readers import Readers

CONCURRENT_CALLS = 64  # Of one `async` function.
_LONGEST_PAUSE = 2.0

logger = logging.getLogger("tidemill")
Result = TypeVar("Result")


class Worker:
    """Steps run on a thread of their own, so that a long one starves neither heartbeats nor HTTP."""

    def __init__(self, plan: Plan, options: Options, store: Store, address: str = "") -> None:
        self.plan, self.inputs, self._sinks = plan, inputs_of(plan, options), sinks_of(plan, options)
        self._options, self._store = options, store
        self.log: Log
        if options.kafka:
            from tidemill.stream.kafka_log import KafkaLog  # An embedded job starts sooner without aiokafka.

            self.log = KafkaLog(plan, self.inputs, self._sinks, options, store, address)
        else:
            self.log = EmbeddedLog(self.inputs, options, store)
        self.readers = Readers(store)
        self.opened = asyncio.Event()
        self.totals = Tally()  # Of committed steps, so a replay is not counted twice.
        self.commits, self.commit_seconds, self.recoveries = 0, 0.0, 0
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "tidemill-step", await_all.set, (self._await_all,))
        self._waiting: dict[asyncio.Future[None], Mark] = {}
        self._stopping = self._stepping = False
        self._task: asyncio.Task[None] | None = None
        self._pace = Pace(options.memory)
        self._step_began = 0.0

    async def run(self) -> None:
        """Return once stopped, or raise what someone must act on."""
        try:
            async with self.log.open():
                self.opened.set()
                self._task = asyncio.create_task(self._run_terms())
                with suppress(asyncio.CancelledError):
                    await self._task
        finally:
            self._withdraw("The worker has stopped")
            await asyncio.to_thread(self._thread.shutdown)
            self.readers.close()

    def stop(self) -> None:
        """A step under way is committed first."""
        self._stopping = True
        if self._task and not self._stepping:
            self._task.cancel()

    @property
    def status(self) -> str | None:
        """Why the worker is not ready, if it is not."""
        try:
            _ = self.readers.term
        except Unavailable as reason:
            return f"{reason}; now {self.log.activity}"
        return None

    async def catch_up(self, inboxes: bool) -> int:
        """Return the generation, once what this worker's inputs or inboxes hold now shows in queries and sinks."""
        term = self.readers.term
        passed = await term.mark(inboxes)
        if self.readers.term is not term:
            raise Unavailable("The worker has recovered meanwhile")
        await self._published(passed)
        await term.settle()
        return term.generation

    async def append(self, source: str, values: Sequence[Any]) -> None:
        """Return once the records are durable."""
        _ = self.readers.term
        if passed := await self.log.append(source, values):
            await self._published(passed)

    async def _published(self, passed: Mark) -> None:
        future = self._loop.create_future()
        self._waiting[future] = passed
        self.log.arrived.set()
        try:
            await future
        finally:
            del self._waiting[future]

    async def _run_terms(self) -> None:
        pause = 0.0
        while not self._stopping:
            commits = self.commits
            try:
                async with self.log.recover() as term:
                    await self._run_term(term)
            except Unavailable as fault:
                if str(fault) != self.readers.reason:
                    logger.warning("%s; recovering.", fault)
                self._withdraw(str(fault))
                self.recoveries += 1
                self._pace.after_fault()
                pause = 0.05 if self.commits > commits else min(_LONGEST_PAUSE, 0.05 + pause * 1.5)
                await asyncio.sleep(0 if self._stopping else pause)

    async def _run_term(self, term: Term) -> None:
        try:
            engine = await self._compute(
                Engine, self.plan, self.inputs, self._sinks, self._options, self._store, term.shards, term.topic_ids
            )
            if engine.has_work:
                await self._step(term, engine)
            self.readers.show(term, engine)
            if term.generation:
                owned, count = len(term.shards.owned), term.shards.count
                logger.info("Owns %d of %d shards, as one of %d workers.", owned, count, len(term.peers) + 1)
            while not self._stopping:
                await self._step(term, engine)
                if term.caught_up and not self._stopping:
                    await self._arrival(term.poll_seconds)
                    await asyncio.sleep(self._step_began + SHORTEST_STEP - time.monotonic())
        finally:
            self.readers.withdraw("The worker is recovering")

    async def _step(self, term: Term, engine: Engine) -> None:
        self._stepping, self._step_began = True, time.monotonic()
        try:
            under_backlog = await self._read(term, engine)
            for name, intake in engine.intakes.items():
                if intake.in_doubt:
                    await self._compute(intake.settle_doubt, await term.sample(name))
            step, tally = await self._compute(engine.finish_step, term.positions)
            if step:
                await self._commit(step, term, engine)
        finally:
            self._stepping = False
        self.totals.read.update(tally.read)
        self.totals.rejected.update(tally.rejected)
        for future, passed in self._waiting.items():
            if not future.done() and passed():
                future.set_result(None)
        if under_backlog:
            self._pace.after_step_under_backlog(time.monotonic() - self._step_began)

    async def _read(self, term: Term, engine: Engine) -> bool:
        """Take input until caught up or full, or else return True when the time is up."""
        while True:
            self.log.arrived.clear()
            arrivals = await term.read(self._pace.records)
            if arrived := bool(arrivals.envelopes or arrivals.records):
                began = time.monotonic()
                records, size = await self._compute(engine.take, arrivals)
                if records:
                    self._pace.after_read(records, time.monotonic() - began, size)
            left = self._step_began + self._pace.reading_seconds - time.monotonic()
            if term.caught_up or engine.is_full or self._stopping or left <= 0:
                return left <= 0
            if not arrived:
                await self._arrival(min(left, term.poll_seconds or left))

    async def _commit(self, step: Step, term: Term, engine: Engine) -> None:
        began = time.monotonic()
        await term.commit(step)  # From here a crash rolls forward.
        async with self.readers.publishing:
            await self._compute(self._store.write, step.writes)
            self.readers.show(term, engine)
        self.commits += 1
        self.commit_seconds += time.monotonic() - began

    async def _arrival(self, seconds: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.log.arrived.wait()

    def _withdraw(self, reason: str) -> None:
        self.readers.withdraw(reason)
        for future in self._waiting:
            if not future.done():
                future.set_exception(Unavailable(reason))

    def _compute(self, function: Callable[..., Result], *arguments: Any) -> Awaitable[Result]:
        return self._loop.run_in_executor(self._thread, function, *arguments)

    def _await_all(self, calls: Sequence[Awaitable[Any]]) -> list[Any]:
        async def bounded() -> list[Any]:
            turns = asyncio.Semaphore(CONCURRENT_CALLS)

            async def in_turn(call: Awaitable[Any]) -> Any:
                async with turns:
                    return await call

            return await asyncio.gather(*map(in_turn, calls), return_exceptions=True)

        return asyncio.run_coroutine_threadsafe(bounded(), self._loop).result()


async def while_running(worker: Worker, work: Awaitable[Result]) -> Result | None:
    """Run the worker until `work` is done. None means that it was stopped before."""
    running, working = asyncio.ensure_future(worker.run()), asyncio.ensure_future(work)
    try:
        await asyncio.wait([running, working], return_when=asyncio.FIRST_COMPLETED)
        finished = working.done()
    finally:
        working.cancel()
        worker.stop()
        await asyncio.wait([working])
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
