"""Shows results to people. Users' text is never taken for markup or control codes."""

import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tidemill.errors import SetupError

STDERR = Console(stderr=True)  # Logs and the progress bar share it, so that neither draws over the other.
_CELL = 200


def table_of(columns: Sequence[str], rows: Sequence[Sequence[Any]], fold: bool = True) -> Table:
    """Without `fold`, each row takes one line, and what does not fit is cut."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, name in enumerate(columns):
        numeric = any(type(row[index]) in (int, float, Decimal, Figure) for row in rows)
        table.add_column(_cell(name, fold), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_cell(value, fold) for value in row))
    return table


class Figure(str):
    """A number that is written out already."""


def print_table(title: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], footer: str = "") -> None:
    console = Console(width=None if sys.stdout.isatty() else 200)
    console.print(Text(title, "bold"), table_of(columns, rows))
    console.print(Text(f"{footer}\n" if footer else "", "dim"))


def print_lines(lines: Iterable[bytes]) -> bool:
    """To the process's real standard output, wherever `print` goes meanwhile. Tell if it takes more."""
    try:
        with open(1, "wb", closefd=False) as output:
            output.write(b"\n".join([*lines, b""]))
    except BrokenPipeError:  # The reader, such as `head`, has enough.
        return False
    except OSError as error:
        raise SetupError(f"The rows cannot be written: {error.strerror}. Send standard output elsewhere.") from None
    return True


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _cell(value: Any, fold: bool) -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    text = "null" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)
    text = printable(text if len(text) <= _CELL else text[:_CELL] + "…")
    return Text(text, "dim" if value is None else "", no_wrap=not fold, overflow="fold" if fold else "ellipsis")
