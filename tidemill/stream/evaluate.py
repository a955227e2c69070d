"""A batch run: the real worker, on temporary state, to the end of its input."""

import asyncio
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import polars as pl

from tidemill.errors import SetupError
from tidemill.objects import inferred
from tidemill.rows import detached
from tidemill.stream.awaiting import patiently, while_running
from tidemill.stream.directory import open_store
from tidemill.stream.node import Source
from tidemill.stream.options import Options, set_up
from tidemill.stream.plan import Plan
from tidemill.stream.selection import Selection
from tidemill.stream.worker import Worker


def evaluate(plan: Plan, inputs: Mapping[str, Any]) -> dict[str, pl.DataFrame]:
    plan = plan.without_sinks()
    for name, node in plan.sources.items():
        if name not in inputs and isinstance(node.operator, Source) and node.operator.location is None:
            raise SetupError(f"The source {name!r} has nothing to read. Pass it, as in evaluate({name}=rows).")
    options = Options(sources={name: _location(name, given) for name, given in inputs.items()}, once=True)
    interrupted: Future[None] = Future()
    # The caller may be in an event loop already, as in a notebook.
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(asyncio.run, _run(plan, options, interrupted)).result()
        finally:
            interrupted.cancel()


def _location(name: str, given: Any) -> Any:
    if isinstance(given, os.PathLike):
        return os.fspath(given)
    if isinstance(given, pl.LazyFrame):
        return given.collect()
    if isinstance(given, Mapping | bytes) or not isinstance(given, Iterable | pl.DataFrame):
        raise SetupError(f"{name}= takes a path, a Polars frame or a list of dicts, not {type(given).__name__}.")
    return given if isinstance(given, str | pl.DataFrame) else map(detached, given)


async def _run(plan: Plan, options: Options, interrupted: Future[None]) -> dict[str, pl.DataFrame]:
    setup = set_up(plan, options)
    with open_store(plan.name, options) as store:
        worker = Worker(setup, store)
        asyncio.wrap_future(interrupted).add_done_callback(lambda _: worker.stop())
        return await while_running(worker, _results(worker)) or {}


async def _results(worker: Worker) -> dict[str, pl.DataFrame]:
    await patiently(lambda: worker.catch_up(inboxes=False))
    queries = worker.plan.queries.items()
    return {
        name: inferred((await worker.readers.read(Selection(query))).rows[list(query.columns)])
        for name, query in queries
    }
