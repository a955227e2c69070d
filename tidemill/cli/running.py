"""`tidemill run`: serve until stopped, or with `--once`, read to the end and show the results."""

import asyncio
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from functools import partial
from itertools import chain

import polars as pl

from tidemill.cli.process import more_workers, stop_on_signals, tune_memory
from tidemill.cli.terminal import counted, print_lines, print_table, show_progress
from tidemill.connectors.formats.json import to_json
from tidemill.errors import SetupError
from tidemill.service.peers import Peers
from tidemill.service.server import Endpoint, serving
from tidemill.stream.options import Options
from tidemill.stream.plan import REJECTED, Plan, Query
from tidemill.stream.selection import Selection
from tidemill.stream.worker import Worker, patiently, while_running

SHOWN_ROWS = 20
_PRINTED_ROWS = 50_000


async def run(plan: Plan, options: Options, endpoint: Endpoint | None, others: Sequence[Sequence[str]]) -> None:
    """`others` are the commands of the further workers."""
    async with serving(plan, options, endpoint) as (worker, peers):
        tune_memory()
        stop_on_signals(worker.stop, with_parent=options.worker > 0)
        # What the job's own code prints must not mix with the rows.
        with redirect_stdout(sys.stderr if options.printed else sys.stdout):
            async with more_workers(others, worker.stop, worker.opened):
                if options.worker or not options.once:
                    await worker.run()
                    return
                finished = await while_running(worker, _to_the_end(worker, peers, options))
    if not finished:
        raise SetupError("Stopped before the end of the input, so there are no results.")


async def _to_the_end(worker: Worker, peers: Peers, options: Options) -> bool:
    began = time.monotonic()
    progress = asyncio.create_task(show_progress(worker))
    try:
        await peers.sync()
    finally:
        progress.cancel()
        await asyncio.wait([progress])
    seconds = time.monotonic() - began

    for name, query in worker.plan.queries.items():
        if name == options.printed:
            await patiently(partial(_print, worker, peers, Selection(query), options.memory // 8))
        elif not options.printed or name == REJECTED:
            await _show(peers, query)
    totals = await peers.totals()
    read = counted(totals.read.total(), "record")
    print(f"{read} read, {totals.rejected.total():,} rejected, in {seconds:.1f} s.", file=sys.stderr)
    return True


async def _show(peers: Peers, query: Query) -> None:
    rows, _, following = await peers.read(Selection(query, page=SHOWN_ROWS), None)
    if rows.height or query.name != REJECTED:
        more = f"The first {SHOWN_ROWS} rows. For all, add --print {query.name}"
        footer = more if following else counted(rows.height, "row")
        print_table(query.name, query.columns, rows[list(query.columns)].rows(), sys.stdout, footer)


async def _print(worker: Worker, peers: Peers, selection: Selection, memory: int) -> None:
    def write(parts: Iterator[pl.DataFrame]) -> pl.DataFrame:
        """In key order if the rows fit in memory, and otherwise as they are stored."""
        held: list[pl.DataFrame] = []
        size = 0.0
        while size <= memory and (part := next(parts, None)) is not None:
            held.append(part)
            size += part.estimated_size()
        for rows in chain(held, parts) if size > memory else [selection.candidates(held)]:
            for each in rows.iter_slices(_PRINTED_ROWS):
                print_lines(to_json(each, selection.query.columns).cast(pl.Binary).to_list())
        return pl.DataFrame()

    if worker.readers.term.peers:
        await asyncio.to_thread(write, iter([(await peers.read(selection, None)).rows]))
    else:
        await worker.readers.scan(selection, write)
