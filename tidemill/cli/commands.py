"""The commands and their options. Each option can also be set as a TIDEMILL_ variable."""

import json
import logging
import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import click
import msgspec
import uvloop
from click.core import ParameterSource

from tidemill.cli import running
from tidemill.cli.loading import load_job
from tidemill.cli.sending import NEW_TOPIC_PARTITIONS, send_to_job, send_to_topic
from tidemill.cli.terminal import counted, print_lines, print_table, printable
from tidemill.client import AsyncClient
from tidemill.errors import SetupError, TidemillError, named
from tidemill.service.server import Endpoint
from tidemill.stream.directory import job_folder
from tidemill.stream.job import Job
from tidemill.stream.options import MAX_SHARDS, Options, inputs_of, memory_size, set_up

DEFAULT_LISTEN = "127.0.0.1:7070"
TERMINAL_ROWS = 1000

Command = TypeVar("Command", bound=Callable[..., Any])


def option(flag: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    return click.option(flag, *names, envvar=f"TIDEMILL_{flag[2:].upper().replace('-', '_')}", **settings)


class _Pairs(click.types.StringParamType):
    def split_envvar_value(self, rv: str) -> Sequence[str]:
        return re.split(r"\s+(?=[\w.-]+=)", rv.strip())  # A path may have spaces.


def _pairs(context: click.Context, parameter: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for name, _, location in (each.partition("=") for each in given):
        if not location or name in pairs:
            raise click.BadParameter(
                f"give {parameter.metavar}, once for each name. For several files, use a quoted glob."
            )
        pairs[name] = os.path.expanduser(location)
    return pairs


def pairs_option(flag: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return option(flag, f"{flag[2:]}s", metavar=metavar, multiple=True, type=_Pairs(), callback=_pairs, help=help)


kafka_option = option("--kafka", metavar="HOST:PORT", help="Kafka's brokers. Without them the job runs embedded.")
state_option = option(
    "--state", type=click.Path(file_okay=False, path_type=Path), help="Where state is kept. [default: .tidemill]"
)
source_option = pairs_option("--source", "NAME=LOCATION", "A file, folder, glob, - or kafka:TOPIC.")
token_option = option("--token", help="The secret that HTTP requests must carry.")
url_option = option("--url", default=f"http://{DEFAULT_LISTEN}", show_default=True, help="Any worker of the job.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="tidemill")
def tidemill() -> None:
    """Continuous MapReduce: results that stay current as records arrive."""


@tidemill.command()
@click.argument("job")
@kafka_option
@source_option
@pairs_option("--sink", "QUERY=kafka:TOPIC", "Write a query's changes to a topic.")
@state_option
@option("--listen", metavar="HOST:PORT", help=f"Where to serve HTTP. [default: {DEFAULT_LISTEN}]")
@option(
    "--workers", type=click.IntRange(1, 256), metavar="N", default=1, help="Worker processes to start, under --kafka."
)
@option("--shards", type=click.IntRange(1, MAX_SHARDS), metavar="N", help="Set at the first run. [default: 16]")
@option(
    "--memory",
    default="1GB",
    metavar="SIZE",
    show_default=True,
    callback=lambda context, parameter, given: memory_size(given),
    help="For each worker's state and buffers.",
)
@option("--once", is_flag=True, help="Stop at the end of the input, and show the results.")
@option("--print", "printed", metavar="QUERY", help="With --once, write this query's rows as JSON lines.")
@option(
    "--replication",
    type=click.IntRange(1),
    metavar="N",
    help="Of the topics that the job creates. [default: the broker's]",
)
@token_option
@option("--advertise", metavar="HOST:PORT", help="Where other workers reach this one, if not at --listen.")
@option("--tls-cert", type=click.Path(path_type=Path), metavar="FILE", help="Serve HTTPS with this certificate.")
@option("--tls-key", type=click.Path(path_type=Path), metavar="FILE", help="Its key, unless it is in the same file.")
@option("--tls-ca", type=click.Path(path_type=Path), metavar="FILE", help="The issuer of other workers' certificates.")
@click.option("--worker", type=int, default=0, hidden=True)
def run(job: str, listen: str | None, workers: int, token: str | None, advertise: str | None, **given: Any) -> None:
    """Run the job in the Python file JOB."""
    if given["worker"]:  # It has the first worker's arguments, but a port of its own, and runs until that one stops it.
        listen, advertise = (each and f"{each.rpartition(':')[0]}:0" for each in (listen or DEFAULT_LISTEN, advertise))
        workers = 1
    tls = {name: given.pop(name) for name in ("tls_cert", "tls_key", "tls_ca")}
    options = Options(**given)
    logging.basicConfig(
        format=f"%(asctime)s {f'[worker {options.worker}] ' * bool(options.worker)}%(message)s", datefmt="%X"
    )
    logging.getLogger("tidemill").setLevel(logging.WARNING if options.once else logging.INFO)
    plan = _load(job).plan()
    if options.printed and not options.once:
        raise SetupError(
            "--print writes the final rows, so it needs --once. To read a running job, use `tidemill get`."
        )
    if options.printed:
        named("query", options.printed, plan.queries)
    if workers > 1 and not options.kafka:
        raise SetupError("Workers share their work through Kafka. Add --kafka HOST:PORT, or leave --workers out.")
    if listen is None and (options.kafka or not options.once):
        listen = "127.0.0.1:0" if options.once else DEFAULT_LISTEN
    others = [[sys.executable, "-m", "tidemill", *sys.argv[1:], f"--worker={number}"] for number in range(1, workers)]
    uvloop.run(
        running.run(set_up(plan, options), Endpoint(listen, token, advertise, **tls) if listen else None, others)
    )


@tidemill.command()
@click.argument("source")
@click.argument("file", type=click.File("rb"))
@url_option
@token_option
@option("--kafka", metavar="HOST:PORT", help="Write straight to the topic SOURCE, which is created if need be.")
@source_option
@option("--job", help="With --kafka: the job whose source this is, to put the records in its format.")
@option(
    "--partitions",
    type=click.IntRange(1),
    metavar="N",
    default=NEW_TOPIC_PARTITIONS,
    show_default=True,
    help="Of a new topic.",
)
def send(
    source: str,
    file: BinaryIO,
    url: str,
    token: str | None,
    kafka: str | None,
    job: str | None,
    partitions: int,
    sources: dict[str, str],
) -> None:
    """Add the records in FILE, or - for standard input, to a source."""

    async def to_job() -> int:
        async with AsyncClient(url, token) as client:
            return await send_to_job(client, source, file)

    # The more deliberate of the two wins: the command line, then a variable, then the default.
    context = click.get_current_context()
    rank = [ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT, ParameterSource.DEFAULT, None]
    if kafka and rank.index(context.get_parameter_source("kafka")) < rank.index(context.get_parameter_source("url")):
        inputs = inputs_of(_load(job).plan(), Options(kafka=kafka, sources=sources)) if job else {}
        topic = named("source", source, inputs).location if job else sources.get(source, source).removeprefix("kafka:")
        sent, is_new = uvloop.run(send_to_topic(kafka, topic, file, inputs.get(source), partitions))
        click.echo(f"Sent {counted(sent, 'record')} to the {'new ' * is_new}topic {topic!r}.", err=True)
    else:
        click.echo(f"Sent {counted(uvloop.run(to_job()), 'record')}.", err=True)


@tidemill.command(context_settings={"ignore_unknown_options": True})  # A key may be a negative number.
@click.argument("query")
@click.argument("key", nargs=-1)
@url_option
@token_option
def get(query: str, key: Sequence[str], url: str, token: str | None) -> None:
    """Show a query's rows, or those of one KEY: a table on a terminal, JSON lines in a pipe."""

    async def show() -> int:
        async with AsyncClient(url, token) as client:
            described = await client.describe("query", query)
            if len(key) > len(described["key"]):
                raise SetupError(
                    f"The key of {query!r} is ({', '.join(described['key'])}), so {key[-1]!r} is one value too many."
                )
            filters = [(name, f"eq.{value}") for name, value in zip(described["key"], key, strict=False)]
            on_terminal, found = sys.stdout.isatty(), 0
            async for rows in _pages(client, query, [*filters, *[("limit", str(TERMINAL_ROWS + 1))] * on_terminal]):
                found += len(rows)
                if not on_terminal:
                    print_lines(rows)
                    continue
                footer = (
                    f"The first {TERMINAL_ROWS:,} rows. A pipe gets all."
                    if found > TERMINAL_ROWS
                    else counted(found, "row")
                )
                values = [list(json.loads(row).values()) for row in rows[:TERMINAL_ROWS]]
                print_table(query, list(described["columns"]), values, sys.stdout, footer)
                break
            return found

    if not uvloop.run(show()) and key:
        click.echo(f"{query} has no row with that key.", err=True)


@tidemill.command()
@url_option
@token_option
def sync(url: str, token: str | None) -> None:
    """Wait until all input so far shows in every query."""

    async def wait() -> None:
        async with AsyncClient(url, token) as client:
            await client.sync()

    uvloop.run(wait())


@tidemill.command()
@click.argument("job")
@kafka_option
@state_option
@option("--yes", "-y", is_flag=True, help="Do not ask.")
def reset(job: str, kafka: str | None, state: Path | None, yes: bool) -> None:
    """Delete the job's state and internal topics, so that it starts again from the beginning of its input."""
    from tidemill.stream import reset as resetting  # Only this command and Kafka jobs wait for aiokafka to load.

    name, options = _load(job).name, Options(kafka=kafka, state=state)
    place = f"{job_folder(name, options)}{f' and on {kafka}' if kafka else ''}"
    if not yes:
        click.confirm(
            f"Delete the state of {name!r} in {place}? Posted records that only it holds are lost", abort=True, err=True
        )
    uvloop.run(resetting.reset(name, options))
    click.echo(f"The job {name!r} has no state in {place} now.", err=True)


class _Page(msgspec.Struct):
    rows: list[msgspec.Raw]
    next: str | None


async def _pages(client: AsyncClient, query: str, filters: Sequence[tuple[str, str]]) -> AsyncIterator[list[bytes]]:
    path: str | None = client[query].path("", dict(filters))
    while path:
        page = msgspec.json.decode(await client.connection.request("GET", path), type=_Page)
        yield list(map(bytes, page.rows))
        path = page.next


def _load(job: str) -> Job:
    with redirect_stdout(sys.stderr):
        return load_job(job)


def run_command() -> None:
    try:
        tidemill(prog_name="tidemill")
    except TidemillError as error:
        click.echo("Error: " + "\n".join(map(printable, str(error).split("\n"))), err=True)
        sys.exit(1)
