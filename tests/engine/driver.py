"""The real embedded worker on a real store, for tests that are not async. It runs only during a call."""

import asyncio
import json
from contextlib import ExitStack

from tidemill.batch import collect
from tidemill.stream import combiner
from tidemill.stream.directory import open_store
from tidemill.stream.options import Options
from tidemill.stream.selection import Selection
from tidemill.stream.worker import Worker, patiently


def merge_as_if_large(monkeypatch):
    """Large merges run on Polars's other engine."""
    monkeypatch.setattr(combiner, "collect", lambda rows, groups=0: collect(rows, groups << 20))


class Driver:
    def __init__(self, job, state, **options):
        self._plan, self._options = job.plan(), Options(state=state, **options)

    def __enter__(self):
        with ExitStack() as held:
            self._runner = held.enter_context(asyncio.Runner())
            self.store = held.enter_context(open_store(self._plan.name, self._options))
            self._runner.run(self._start())
            held.callback(lambda: self._runner.run(self._stop()))
            self._call(patiently(lambda: self.worker.catch_up(inboxes=False)))
            self._held = held.pop_all()
        return self

    def __exit__(self, *error):
        self._held.close()

    def restart(self):
        self.__exit__()
        self.__enter__()

    def send(self, source, records):
        """Return once they are committed. Dicts go as JSON."""
        values = [record if isinstance(record, bytes) else json.dumps(record).encode() for record in records]
        self._call(self.worker.append(source, values))

    def frame(self, name, **filters):
        query = self._plan.queries[name]
        answer = self._call(self.worker.readers.read(Selection(query, list(filters.items()))))
        return answer.rows[list(query.columns)]

    def rows(self, name, **filters):
        return self.frame(name, **filters).rows()

    async def _start(self):
        self.worker = Worker(self._plan, self._options, self.store)
        self._running = asyncio.create_task(self.worker.run())

    async def _stop(self):
        self.worker.stop()
        await asyncio.wait([self._running])

    def _call(self, work):
        """Raise what stopped the worker, if it stops first."""

        async def race():
            working = asyncio.create_task(work)
            await asyncio.wait([working, self._running], return_when=asyncio.FIRST_COMPLETED)
            if self._running.done() or working.exception():
                working.cancel()
                await asyncio.gather(working, return_exceptions=True)
                self.worker.stop()
                await self._running
            return working.result()

        return self._runner.run(race())
