"""Shows results to people. Users' text is never taken for markup or control codes."""

import asyncio
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from tidemill.errors import SetupError, Unavailable
from tidemill.stream.worker import Worker

_CELL = 200


def print_table(title: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], file: Any, footer: str = "") -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, name in enumerate(columns):
        numeric = any(type(row[index]) in (int, float) for row in rows)
        table.add_column(Text(printable(name)), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    console = Console(file=file, width=None if file.isatty() else 200)
    console.print(Text(title, "bold"), table)
    console.print(Text(f"{footer}\n" if footer else "", "dim"))


def print_lines(lines: Iterable[bytes]) -> None:
    """To the process's real standard output, wherever `print` goes meanwhile."""
    try:
        with open(1, "wb", closefd=False) as output:
            output.write(b"\n".join([*lines, b""]))
    except BrokenPipeError:  # The reader, such as `head`, has enough.
        pass
    except OSError as error:
        raise SetupError(f"The rows cannot be written: {error.strerror}. Send standard output elsewhere.") from None


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


async def show_progress(worker: Worker) -> None:
    """Until cancelled: a bar on a terminal, and otherwise a line now and then."""
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Starting", total=None)
        while True:
            await asyncio.sleep(0.2 if console.is_terminal else 5)
            with suppress(Unavailable):
                done, known = worker.readers.term.progress()
                read = f"{counted(worker.vitals.totals.read.total(), 'record')} so far"
                bar.update(task, description=read, completed=done, total=known or None, refresh=True)
                if not console.is_terminal:
                    print(f"{read} ({done / known:.0%})" if known else read, file=sys.stderr)


def _cell(value: Any) -> Text:
    if value is None:
        return Text("null", "dim")
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    text = f"{value:.10g}" if isinstance(value, float) else str(value)
    return Text(printable(text if len(text) <= _CELL else text[:_CELL] + "…"))
