"""The commands that read a running job. Each shows a table on a terminal, and JSON in a pipe."""

import json
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import click
import msgspec
import uvloop
from rich.text import Text

from tidemill.cli import logs
from tidemill.cli.asking import TAKING_ANY_KEY, Asked, ask, selection_options
from tidemill.cli.options import client_options, option
from tidemill.cli.overview import print_status
from tidemill.cli.terminal import counted, print_lines, print_table
from tidemill.cli.watching import print_events, show_live
from tidemill.client import AsyncClient
from tidemill.errors import SetupError

TERMINAL_ROWS = 1000


@click.command(short_help="Show a query's rows.", context_settings=TAKING_ANY_KEY)
@selection_options
@option("--versions", is_flag=True, help="The key's past rows, newest first, if the query has versions=N.")
@client_options
def get(versions: bool, **given: Any) -> None:
    """Show a query's rows, or those of one KEY: a table on a terminal, JSON lines in a pipe.

    A key of several columns is several values, or the first of them. Put -- before a key that looks like an option.

    \b
    Examples:
      tidemill get counts tide
      tidemill get counts --where n=gte.10 --order n.desc --limit 5
    """

    async def show(client: AsyncClient, asked: Asked) -> None:
        if versions:
            found = await _show_versions(client, asked)
        else:
            found = await (_show_table(asked) if sys.stdout.isatty() else _print_rows(client, asked))
        if given["key"] and not found:
            logs.tell(f"{asked.query.name} has no row with that key.")

    _with_selection(show, **given)


@click.command(short_help="Follow a query as it changes.", context_settings=TAKING_ANY_KEY)
@selection_options
@client_options
def watch(**given: Any) -> None:
    """Follow a query, or one KEY of it, until Ctrl-C. It waits out restarts of the job.

    A terminal gets a live table, with a stream's newest rows first. A pipe gets a snapshot and then each change, as
    JSON lines with "reset", "upserts", "deletes" and "ready".

    \b
    Examples:
      tidemill watch counts --order n.desc
      tidemill watch orders --where city=eq.Oslo | jq -c '.upserts[]'
    """
    _with_selection(show_live if sys.stdout.isatty() else print_events, **given)


@click.command(short_help="Show health, workers, lag and steps.")
@option("--json", "as_json", is_flag=True, help="JSON also on a terminal.")
@client_options
def status(as_json: bool, **reach: Any) -> None:
    """Show the job's health, workers, lag, rejects and steps: tables on a terminal, JSON in a pipe.

    The exit code is 0 whenever the job answers, however it is doing.

    \b
    Examples:
      tidemill status
      tidemill status | jq .lag
    """
    answer = _with_client(AsyncClient.status, **reach)
    if sys.stdout.isatty() and not as_json:
        print_status(answer)
    else:
        print_lines([json.dumps(answer, indent=2 if sys.stdout.isatty() else None).encode()])


@click.command(short_help="Wait until all input so far shows.")
@client_options
def sync(**reach: Any) -> None:
    """Wait until all input so far shows in every query and sink.

    \b
    Example:
      tidemill sync && tidemill get counts
    """
    _with_client(AsyncClient.sync, **reach)


def _with_client(work: Callable[[AsyncClient], Awaitable[Any]], **reach: Any) -> Any:
    async def connected() -> Any:
        async with AsyncClient(**reach) as client:
            return await work(client)

    return uvloop.run(connected())


def _with_selection(
    work: Callable[[AsyncClient, Asked], Awaitable[None]], url: str, token: str | None, tls_ca: Any, **selection: Any
) -> None:
    async def selected(client: AsyncClient) -> None:
        await work(client, await ask(client, **selection))

    _with_client(selected, url=url, token=token, tls_ca=tls_ca)


class _Page(msgspec.Struct):
    rows: list[msgspec.Raw] = []
    versions: list[msgspec.Raw] = []
    next: str | None = None


async def _print_rows(client: AsyncClient, asked: Asked, route: str = "") -> int:
    path: str | None = asked.query.path(route, asked.filters())
    found, most = 0, asked.limit or sys.maxsize
    while path and found < most:
        page = msgspec.json.decode(await client.connection.request("GET", path), type=_Page)
        rows = (page.rows or page.versions)[: most - found]
        found += len(rows)
        path = page.next if print_lines(map(bytes, rows)) else None
    return found


async def _show_table(asked: Asked) -> int:
    most = asked.limit or TERMINAL_ROWS
    rows = await asked.query.frame(asked.filters(limit=asked.limit or most + 1))
    more = f"The first {most:,} rows. A pipe gets all."
    print_table(
        asked.query.name, rows.columns, rows[:most].rows(), more if len(rows) > most else counted(len(rows), "row")
    )
    return len(rows)


async def _show_versions(client: AsyncClient, asked: Asked) -> int:
    name, key = asked.query.name, asked.described["key"]
    if asked.described["versions"] and not set(key) <= set(asked.filters()):
        raise SetupError(f"Versions are those of one key. Give its ({', '.join(key)}) after {name}.")
    if not sys.stdout.isatty():
        return await _print_rows(client, asked, "/history")
    versions = (await client.connection.json(asked.query.path("/history", asked.filters())))["versions"]
    columns = list(asked.described["columns"])
    gone = [Text("deleted", "dim"), *[""] * (len(columns) - 1)]
    rows = [[each["time"], *(each["row"].values() if each["row"] else gone)] for each in versions]
    print_table(name, ["since", *columns], rows, counted(len(rows), "version"))
    return len(rows)
