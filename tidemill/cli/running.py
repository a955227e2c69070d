"""`tidemill run`: serve until stopped, or with `--once`, read to the end and show the results."""

import asyncio
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout

import polars as pl

from tidemill.cli.process import more_workers, stop_on_signals, tune_memory
from tidemill.cli.terminal import counted, print_lines, print_table, show_progress
from tidemill.connectors.formats.json import to_json
from tidemill.errors import SetupError
from tidemill.service.peers import Peers
from tidemill.service.server import Endpoint, serving
from tidemill.stream.options import Options
from tidemill.stream.plan import REJECTED, Plan
from tidemill.stream.selection import Selection
from tidemill.stream.worker import Worker, while_running

SHOWN_ROWS = 20


async def run(plan: Plan, options: Options, endpoint: Endpoint | None, others: Sequence[Sequence[str]]) -> None:
    """`others` are the commands of the further workers."""
    async with serving(plan, options, endpoint) as (worker, peers):
        tune_memory()
        stop_on_signals(worker.stop, with_parent=options.worker > 0)
        async with more_workers(others, worker.stop, worker.opened):
            if options.worker or not options.once:
                await worker.run()
                return
            # What the job's own code prints must not mix with the rows.
            with redirect_stdout(sys.stderr if options.printed else sys.stdout):
                rows = await while_running(worker, _to_the_end(worker, peers, options.printed))
    if rows is None:
        raise SetupError("Stopped before the end of the input, so there are no results.")
    for part in rows.iter_slices(50_000):
        print_lines(to_json(part, part.columns).cast(pl.Binary).to_list())


async def _to_the_end(worker: Worker, peers: Peers, printed: str | None) -> pl.DataFrame:
    """Show the results, and return the rows to print."""
    began = time.monotonic()
    progress = asyncio.create_task(show_progress(worker))
    try:
        await peers.sync()
    finally:
        progress.cancel()
        await asyncio.wait([progress])
    seconds = time.monotonic() - began

    for name, query in worker.plan.queries.items():
        if name != printed and (not printed or name == REJECTED):
            rows, _, following = await peers.read(Selection(query, page=SHOWN_ROWS), None)
            if rows.height or name != REJECTED:
                footer = (
                    f"The first {SHOWN_ROWS} rows. For all, add --print {name}"
                    if following
                    else counted(rows.height, "row")
                )
                print_table(name, query.columns, rows[list(query.columns)].rows(), sys.stdout, footer)
    totals = await peers.totals()
    print(
        f"{counted(totals.read.total(), 'record')} read, {totals.rejected.total():,} rejected, in {seconds:.1f} s.",
        file=sys.stderr,
    )
    if not printed:
        return pl.DataFrame()
    query = worker.plan.queries[printed]
    return (await peers.read(Selection(query), None)).rows[list(query.columns)]
