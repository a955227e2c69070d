"""`tidemill watch`: a live table on a terminal, and the events themselves in a pipe."""

import asyncio
import os
import select
import signal
import threading
import time
from collections.abc import Hashable
from contextlib import aclosing, suppress
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from tidemill.batch import ID
from tidemill.cli.asking import Asked
from tidemill.cli.terminal import counted, print_lines, printable, table_of
from tidemill.client import AsyncClient, Change, Row

# More than a screen holds. One size for all lets the job answer every watcher of a query with one read.
FOLLOWED_ROWS = 200
MARK_SECONDS = 2.0
_FRAME_SECONDS = 0.1
_OTHER_LINES = 4  # The title, the header with its rule, and the footer.
_STOPPING = (signal.SIGINT, signal.SIGTERM)


async def print_events(client: AsyncClient, asked: Asked) -> None:
    # Nothing is buffered, so it can just end. The loop would not get its turn while a full pipe blocks a write.
    for number in _STOPPING:
        signal.signal(number, lambda *_: os._exit(0))
    threading.Thread(target=_end_with_the_pipe, daemon=True).start()
    async with aclosing(client.connection.events(asked.query.path("/changes", asked.filters()), None)) as events:
        async for _, data in events:
            if not print_lines([data]):
                return


def _end_with_the_pipe() -> None:
    """A write would tell that the reader has gone, but a quiet query may never give one."""
    output = select.poll()
    output.register(1, select.POLLERR)
    if not output.poll()[0][1] & select.POLLNVAL:
        os._exit(0)


async def show_live(client: AsyncClient, asked: Asked) -> None:
    screen, console = _Screen(asked), Console()
    following = asyncio.create_task(_follow(client, asked, screen))
    for number in _STOPPING:
        asyncio.get_running_loop().add_signal_handler(number, following.cancel)
    with Live(console=console, auto_refresh=False, vertical_overflow="crop") as live:
        drawn = None
        while not (await asyncio.wait([following], timeout=_FRAME_SECONDS))[0]:
            if screen.changes and drawn != (drawn := (screen.looks(), console.size)):
                live.update(screen.draw(console.height - 1), refresh=True)
    with suppress(asyncio.CancelledError):
        await following


class _Lost(Exception):
    """The subscription broke off."""


async def _follow(client: AsyncClient, asked: Asked, screen: "_Screen") -> None:
    """It subscribes anew after a fault, since a resumed subscription says nothing until a row changes."""

    def on_fault() -> None:
        if screen.is_live:
            raise _Lost

    client.connection.on_fault = on_fault
    filters = asked.filters(order=",".join(screen.order), limit=screen.limit)
    while True:
        with suppress(_Lost):
            async with aclosing(asked.query.subscribe(filters)) as changes:
                async for change in changes:
                    screen.apply(change)
        screen.is_live = False


class _Screen:
    """A copy of the query's first rows, and when each last changed."""

    def __init__(self, asked: Asked) -> None:
        described = asked.described
        self._name, self._key, self._is_stream = asked.query.name, described["key"], described["kind"] == "stream"
        self._columns = [name for name in described["columns"] if name != ID] or [ID]
        self._title = " ".join(f"{name}={test}" for name, test in asked.conditions)
        self._is_newest_first = self._is_stream and not asked.order
        own_order = [f"{ID}.desc"] if self._is_stream else described["order"]
        self.order: list[str] = asked.order.split(",") if asked.order else own_order
        self.limit = asked.limit or FOLLOWED_ROWS
        self.is_live, self.changes = False, 0
        self._rows: dict[Hashable, Row] = {}
        self._marked_until: dict[Hashable, float] = {}

    def apply(self, change: Change) -> None:
        before = self._rows
        self._rows = {} if change.reset else dict(before)
        for row in change.deletes:
            self._rows.pop(self._key_of(row), None)
        for row in change.upserts:
            self._rows[key := self._key_of(row)] = row
            if self.changes and repr(before.get(key)) != repr(row):  # NaN is not equal to itself.
                self._marked_until[key] = time.monotonic() + MARK_SECONDS
        self.is_live, self.changes = True, self.changes + 1

    def looks(self) -> Hashable:
        """What changes whenever it must be drawn again."""
        self._marked_until = {key: end for key, end in self._marked_until.items() if end > time.monotonic()}
        return self.changes, self.is_live, len(self._marked_until)

    def draw(self, height: int) -> Group:
        rows = self._sorted()[: max(1, height - _OTHER_LINES)]
        marks = [self._key_of(row) in self._marked_until for row in rows]
        cells = [["*" if mark else " ", *map(row.get, self._columns)] for row, mark in zip(rows, marks, strict=True)]
        table = table_of(["", *self._columns], cells, fold=False)
        table.columns[0].no_wrap = True
        for row, mark in zip(table.rows, marks, strict=True):
            row.style = "dim" if not self.is_live else "bold green" if mark else None
        state = ("live", "green") if self.is_live else ("reconnecting…", "bold yellow")
        title = Text.assemble((self._name, "bold"), "  ", state, "  ", (printable(self._title), "dim"))
        shown = counted(len(rows), "row")
        if len(rows) < len(self._rows) or len(rows) == self.limit:
            shown = f"The {'newest' if self._is_newest_first else 'first'} {shown}"
        footer = Text(f"{shown}. * marks a change. Ctrl-C ends.", "dim")
        for line in (title, footer):
            line.no_wrap, line.overflow = True, "ellipsis"
        return Group(title, table, footer)

    def _key_of(self, row: Row) -> tuple[Any, ...]:
        return _comparable([row[name] for name in self._key])

    def _sorted(self) -> list[Row]:
        """As the job sorts: nulls last either way, and ties by key."""
        rows = sorted(self._rows.values(), key=self._key_of)
        for part in reversed(self.order):
            name = part.removesuffix(".desc").removesuffix(".asc")
            rows.sort(key=lambda row: _comparable(row.get(name)), reverse=part.endswith(".desc"))
            rows.sort(key=lambda row: row.get(name) is None)
        return rows


def _comparable(value: Any) -> tuple[Any, ...]:
    if isinstance(value, dict | list):
        return 0, *map(_comparable, value.values() if isinstance(value, dict) else value)
    return (2,) if value is None else (1,) if value != value else (0, value)
