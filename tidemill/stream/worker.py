"""The loop: read, step, commit, publish. Any passing fault drops the step and recovers."""

import asyncio
import logging
import math
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import get_ident
from typing import Any, TypeVar

from tidemill.connectors.reporter import Supervisor, supervisor
from tidemill.errors import SetupError, Unavailable
from tidemill.operators.calling import await_all
from tidemill.state.receipts import receipt_shard
from tidemill.state.store import Store
from tidemill.stream import vitals
from tidemill.stream.awaiting import await_on
from tidemill.stream.embedded import EmbeddedLog
from tidemill.stream.engine import Engine
from tidemill.stream.failures import users_line
from tidemill.stream.log import Log, Mark, Step, Term
from tidemill.stream.lowering.scripts import has_scripts
from tidemill.stream.options import Setup
from tidemill.stream.pace import SHORTEST_STEP, Pace, ScriptPace
from tidemill.stream.post_queue import Post, PostQueue
from tidemill.stream.posts import with_kafka_keys
from tidemill.stream.readers import Readers
from tidemill.stream.vitals import Health, Vitals

_LONGEST_PAUSE = 2.0
_IDLE_SECONDS = 2.0

logger = logging.getLogger("tidemill")
Result = TypeVar("Result")


class Worker:
    """Steps run on a thread of their own, so that a long one starves neither heartbeats nor HTTP."""

    def __init__(
        self, setup: Setup, store: Store, address: str = "", users_loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        """The job's `async` functions run on `users_loop`, or else on the worker's own."""
        self.setup, self.plan, self.address, self._store = setup, setup.plan, address, store
        self.vitals = Vitals()
        self.log: Log
        if setup.options.kafka:
            from tidemill.stream.kafka_log import KafkaLog  # An embedded job starts sooner without aiokafka.

            self.log = KafkaLog(setup, store, address, self.vitals)
        else:
            self.log = EmbeddedLog(setup, store)
        self.readers = Readers(store, setup.options.clock)
        self.opened = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        awaiter = partial(await_on, users_loop or self._loop)
        self._thread = ThreadPoolExecutor(1, "tidemill-step", await_all.set, (awaiter,))
        self._scripts = Supervisor()
        self._thread.submit(supervisor.set, self._scripts)
        self._thread_id = self._thread.submit(get_ident).result()
        self._waiting: dict[asyncio.Future[None], tuple[Mark, int]] = {}
        self._posts = PostQueue()
        self.due: int | None = None  # When the next timer is.
        self._awaited = asyncio.Event()  # Someone waits for a commit, which cuts the pause between two short.
        self._stopping = self._stepping = False
        self._task: asyncio.Task[None] | None = None
        self._pace = (ScriptPace if has_scripts(self.plan.steps) else Pace)(setup.options.memory)
        self._step_began, self._committed = 0.0, -_IDLE_SECONDS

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
        """A step under way is committed first, unless a script holds it up."""
        self._stopping = True
        self._scripts.stopping.set()
        if self._task and not self._stepping:
            self._task.cancel()

    @property
    def is_ready(self) -> bool:
        with suppress(Unavailable):
            return bool(self.readers.term)
        return False

    @property
    def health(self) -> Health:
        stalled = self.vitals.stalled_seconds
        try:
            term = self.readers.term
        except Unavailable as fault:
            reason = f"{fault}; now {self.vitals.activity}"
            if stalled > vitals.STUCK_SECONDS:
                return Health("stuck", f"{reason}, with no progress for {stalled:.0f} s")
            return Health("waiting" if self.vitals.restore_left is None else "restoring", reason)
        if self._stepping and stalled > vitals.STUCK_SECONDS:
            line = users_line(sys._current_frames()[self._thread_id])
            return Health("stuck", f"One step has run for {stalled:.0f} s{f', and is at {line}' if line else ''}")
        if lag := sum(each.lag for each in term.partitions()):
            return Health("working", f"{lag:,} records behind its input")
        if time.monotonic() - self._committed < _IDLE_SECONDS or (self._stepping and stalled > _IDLE_SECONDS):
            return Health("working", "Keeping up with its input")
        return Health("idle", "Caught up, and waiting for input")

    async def catch_up(self, inboxes: bool) -> int:
        """Return the generation, once what this worker's inputs or inboxes hold now shows in queries and sinks."""
        term = self.readers.term
        passed = await term.mark(inboxes)
        if self.readers.term is not term:
            raise Unavailable("The worker has recovered meanwhile")
        future = self._loop.create_future()
        self._waiting[future] = passed, self.setup.options.clock()
        try:
            await self._after_a_step(future)
        finally:
            del self._waiting[future]
        await term.settle()
        return term.generation

    async def post(self, post: Post) -> bool:
        """Return once the records are durable, and tell whether they are new."""
        input = self.setup.inputs[post.source]
        if self.setup.options.kafka and input.source.key:  # A post from another worker comes as bare values.
            post = post._replace(values=await asyncio.to_thread(with_kafka_keys, input, post.values))
        location, shards = input.location, self.readers.term.shards
        if location is not None and not self.setup.options.kafka:
            raise SetupError(
                f"The source {post.source!r} reads {location}, so it takes no posts. "
                "Add the records there, or run the job without a location for it."
            )
        if not shards.owned or (post.key and receipt_shard(post.key, shards.count) not in shards.owned):
            raise Unavailable("The group is rebalancing")
        return await self._after_a_step(self._posts.add(post))

    async def _after_a_step(self, future: asyncio.Future[Result]) -> Result:
        self.log.arrived.set()
        self._awaited.set()
        return await future

    async def _run_terms(self) -> None:
        pause = 0.0
        while not self._stopping:
            committed = self._committed
            try:
                async with self.log.recover() as term:
                    await self._run_term(term)
            except Unavailable as fault:
                if str(fault) != self.readers.reason:
                    logger.warning("%s%s.", fault, "" if self._stopping else "; recovering")
                self._withdraw(str(fault))
                self.vitals.recoveries += 1
                self._pace.after_fault()
                pause = 0.05 if self._committed > committed else min(_LONGEST_PAUSE, 0.05 + pause * 1.5)
                await asyncio.sleep(0 if self._stopping else pause)

    async def _run_term(self, term: Term) -> None:
        self.vitals.restoring(0)
        self._scripts.take_counts()  # Those of a step that was dropped.
        try:
            engine = await self._compute(Engine, self.setup, self._store, term.shards, term.topic_ids)
            if engine.has_work:
                await self._step(term, engine)
            self._show(term, engine)
            self.vitals.restore_left = None
            if term.generation:
                owned, count = len(term.shards.owned), term.shards.count
                logger.info("Owns %d of %d shards, as one of %d workers.", owned, count, len(term.peers) + 1)
            while not self._stopping:
                await self._step(term, engine)
                until_due = math.inf if self.due is None else (self.due - self.setup.options.clock()) / 1000
                if term.caught_up and until_due > 0 and not (self._stopping or self._posts):
                    await _wait(self.log.arrived, min(until_due, term.poll_seconds or _IDLE_SECONDS))
                    await _wait(self._awaited, self._step_began + SHORTEST_STEP - time.monotonic())
        finally:
            self.readers.withdraw("The worker is recovering")
            self.vitals.waiting_for("its next term")
            self._stepping = False

    async def _step(self, term: Term, engine: Engine) -> None:
        self._stepping, self._step_began = True, time.monotonic()
        self.vitals.progress()
        self._awaited.clear()
        under_backlog = await self._read(term, engine)
        if engine.due != 0:
            self._posts.take()
        now = self.setup.options.clock()
        receipts = await self._compute(self._posts.apply, term, engine, now) if self._posts.taken else []
        for name, intake in engine.intakes.items():
            if intake.in_doubt:
                await self._compute(intake.settle_doubt, await term.sample(name))
        step, tally = await self._compute(engine.finish_step, term.positions)
        if step:
            await self._commit(step, term, engine)
            tally.counters = self._scripts.take_counts()
            self.vitals.totals.add(tally)
        self._stepping = False
        self._posts.answer(receipts)
        self.due = engine.due
        for future, (passed, asked) in self._waiting.items():
            if not future.done() and passed() and (self.due is None or self.due > asked):
                future.set_result(None)
        if under_backlog:
            self._pace.after_step_under_backlog(time.monotonic() - self._step_began)

    async def _read(self, term: Term, engine: Engine) -> bool:
        """Take input until caught up or full, or else return True when the time is up."""
        while True:
            self.log.arrived.clear()
            arrivals = await term.read(0 if engine.due == 0 else self._pace.records)
            if arrived := bool(arrivals.envelopes or arrivals.records):
                began = time.monotonic()
                records, size = await self._compute(engine.take, arrivals)
                if records:
                    self._pace.after_read(records, time.monotonic() - began, size)
            left = self._step_began + self._pace.reading_seconds - time.monotonic()
            if term.caught_up or engine.is_full or engine.due == 0 or self._stopping or left <= 0:
                return left <= 0
            if not arrived:
                await _wait(self.log.arrived, min(left, term.poll_seconds or left))

    async def _commit(self, step: Step, term: Term, engine: Engine) -> None:
        began = time.monotonic()
        try:
            await term.commit(step)  # From here a crash rolls forward.
        except SetupError as refusal:
            if not self._posts.taken:
                raise
            self._posts.fail(refusal, waiting_too=False)  # If they were not the cause, it comes again without them.
            raise Unavailable("Kafka refused a commit that held posts") from None
        async with self.readers.publishing:
            await self._compute(self._store.write, step.writes)
            self._show(term, engine)
        self._committed = time.monotonic()
        self.vitals.committed(self._committed - began)

    def _show(self, term: Term, engine: Engine) -> None:
        self.readers.show(term, engine)
        self.vitals.table_bytes, self.vitals.disk_bytes = engine.table_bytes, self._store.size

    def _withdraw(self, reason: str) -> None:
        self.readers.withdraw(reason)
        self._posts.fail(Unavailable(reason), waiting_too=True)
        for future in self._waiting:
            if not future.done():
                future.set_exception(Unavailable(reason))

    def _compute(self, function: Callable[..., Result], *arguments: Any) -> Awaitable[Result]:
        return self._loop.run_in_executor(self._thread, function, *arguments)


async def _wait(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
