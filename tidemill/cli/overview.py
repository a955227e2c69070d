"""`tidemill status` for people."""

from collections.abc import Sequence
from datetime import timedelta
from itertools import groupby
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.text import Text

from tidemill.cli.terminal import Figure, counted, printable, table_of

SHOWN_PARTITIONS = 50
_COLOURS = {"idle": "green", "working": "green", "caught up": "green", "stuck": "red", "unreachable": "red"}


def print_status(status: dict[str, Any]) -> None:
    console = Console()

    def section(columns: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            cells = [[Figure(f"{cell:,}") if isinstance(cell, int) else cell for cell in row] for row in rows]
            console.print("", table_of(columns.split(", "), cells), sep="\n")

    def listed(name: str, *fields: str) -> list[list[Any]]:
        return [[each[field] for field in fields] for each in status[name]]

    console.print(Text.assemble((status["job"], "bold"), f" ({status['mode']}) is ", _health(status)))
    read = f"{counted(status['records'], 'record')} read, {status['lag']:,} to go, "
    way_on = ": see `tidemill get _rejected`" if status["rejected"] else "."
    console.print(
        Text.assemble(read, (f"{status['rejected']:,} rejected", "yellow" * bool(status["rejected"])), way_on)
    )

    section("worker, state, shards, up, memory, disk", list(map(_worker, status["workers"])))
    for worker in status["workers"]:
        if not worker["ready"] and worker["reason"] != status["reason"]:
            console.print(Text.assemble(f" {printable(worker['url'])} is ", _health(worker)))
    section("source, records, rejected, lag", listed("sources", "name", "records", "rejected", "lag"))

    partitions = status["partitions"]
    shown = sorted(partitions, key=lambda each: -each["lag"]) if len(partitions) > SHOWN_PARTITIONS else partitions
    section("source, partition, reads, state, records, lag", list(map(_partition, shown[:SHOWN_PARTITIONS])))
    if len(partitions) > SHOWN_PARTITIONS:
        console.print(Text(f" The {SHOWN_PARTITIONS} of {len(partitions):,} that lag most. --json has all.", "dim"))

    section("query, changes", listed("queries", "name", "changes"))
    steps = listed("steps", "id", "name", "site", "rows_in", "rows_out", "seconds")
    section("step, does, at, rows in, rows out, time", [[*cells, Figure(f"{took:,.3f} s")] for *cells, took in steps])


def _state(state: str) -> Text:
    return Text(printable(state), _COLOURS.get(state, "yellow"))


def _health(of: dict[str, Any]) -> Text:
    return Text.assemble(_state(of["state"]), f". {printable(of['reason']).rstrip('.')}.")


def _worker(worker: dict[str, Any]) -> list[Any]:
    if "shards" not in worker:  # It did not answer.
        return [worker["url"], _state(worker["state"]), "", "", "", ""]
    sizes = (Figure(decimal(worker[name])) for name in ("memory_bytes", "disk_bytes"))
    up = timedelta(seconds=int(worker["uptime_seconds"]))
    return [worker["url"], _state(worker["state"]), _ranges(worker["shards"]), up, *sizes]


def _partition(each: dict[str, Any]) -> list[Any]:
    return [each["source"], each["partition"], each["name"], _state(each["state"]), each["records"], each["lag"]]


def _ranges(numbers: Sequence[int]) -> str:
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs) or "none"
