"""`tidemill run`: serve until stopped, or with `--once`, read to the end and show the results."""

import asyncio
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout, suppress
from functools import partial
from itertools import chain

import polars as pl
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from tidemill.cli import logs
from tidemill.cli.counters import tell_counters
from tidemill.cli.process import Stopping, allow_many_connections, more_workers, tune_interpreter
from tidemill.cli.terminal import STDERR, counted, print_lines, print_table
from tidemill.connectors.formats import Json
from tidemill.errors import SetupError, Unavailable
from tidemill.objects import inferred
from tidemill.service.gateway import Gateway
from tidemill.service.server import Endpoint, serving
from tidemill.service.status import totals_of
from tidemill.stream.awaiting import patiently, while_running
from tidemill.stream.options import Options, Setup
from tidemill.stream.plan import REJECTED, Query
from tidemill.stream.selection import Selection
from tidemill.stream.worker import Worker

SHOWN_ROWS = 20
_PRINTED_ROWS = 50_000


async def run(setup: Setup, endpoint: Endpoint | None, others: Sequence[Sequence[str]], timeout: float | None) -> None:
    """`others` are the commands of the further workers."""
    options = setup.options
    async with serving(setup, endpoint) as gateway:
        worker = gateway.worker
        tune_interpreter()
        allow_many_connections()
        stopping = Stopping(worker.stop, options.worker > 0, None if options.worker else timeout)
        # What the job's own code prints must not mix with the rows.
        with redirect_stdout(sys.stderr if options.printed else sys.stdout):
            async with more_workers(others, worker.stop, worker.opened):
                if options.worker or not options.once:
                    await worker.run()
                    return
                finished = await while_running(worker, _to_the_end(worker, gateway, options))
    if not finished and stopping.timed_out:
        raise SetupError("The job timed out before the end of the input, so there are no results. Raise --timeout.")
    if not finished:
        raise SetupError("Stopped before the end of the input, so there are no results.")


async def _to_the_end(worker: Worker, gateway: Gateway, options: Options) -> bool:
    began = time.monotonic()
    progress = asyncio.create_task(_show_progress(worker))
    try:
        await gateway.sync()
    finally:
        progress.cancel()
        await asyncio.wait([progress])
    seconds = time.monotonic() - began

    for name, query in worker.plan.queries.items():
        if name == options.printed:
            await patiently(partial(_print, worker, gateway, Selection(query), options.memory // 8))
        elif not options.printed or name == REJECTED:
            await _show(gateway, query)
    totals = totals_of(await gateway.statuses())
    read = counted(totals.read.total(), "record")
    logs.tell(f"{read} read, {totals.rejected.total():,} rejected, in {seconds:.1f} s.")
    tell_counters(totals.counters)
    return True


async def _show_progress(worker: Worker) -> None:
    """Until cancelled: a bar on a terminal, and otherwise a line now and then."""
    as_bar = STDERR.is_terminal and not logs.are_json()
    columns = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=STDERR, transient=True, auto_refresh=False, disable=not as_bar) as bar:
        task = bar.add_task("Starting", total=None)
        while True:
            await asyncio.sleep(0.2 if as_bar else 5)
            with suppress(Unavailable):
                done, known = worker.readers.term.progress()
                read = f"{counted(worker.vitals.totals.read.total(), 'record')} so far"
                bar.update(task, description=read, completed=done, total=known or None, refresh=True)
                if not as_bar:
                    logs.tell(f"{read} ({done / known:.0%})" if known else read)


async def _show(gateway: Gateway, query: Query) -> None:
    rows, _, following = await gateway.read(Selection(query, page=SHOWN_ROWS), None)
    if rows.height or query.name != REJECTED:
        more = f"The first {SHOWN_ROWS} rows. For all, add --print {query.name}"
        footer = more if following else counted(rows.height, "row")
        print_table(query.name, query.columns, inferred(rows[list(query.columns)]).rows(), footer)


async def _print(worker: Worker, gateway: Gateway, selection: Selection, memory: int) -> None:
    def write(parts: Iterator[pl.DataFrame]) -> pl.DataFrame:
        """In key order if the rows fit in memory, and otherwise as they are stored."""
        held: list[pl.DataFrame] = []
        size = 0.0
        while size <= memory and (part := next(parts, None)) is not None:
            held.append(part)
            size += part.estimated_size()
        for rows in chain(held, parts) if size > memory else [selection.candidates(held)]:
            for each in rows.iter_slices(_PRINTED_ROWS):
                print_lines(Json().encode(each[list(selection.query.columns)]))
        return pl.DataFrame()

    if worker.readers.term.peers:
        await asyncio.to_thread(write, iter([(await gateway.read(selection, None)).rows]))
    else:
        await worker.readers.scan(selection, write)
