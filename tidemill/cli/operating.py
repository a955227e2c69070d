"""The commands that work on a job's state: `run` and `reset`."""

import re
import sys
from pathlib import Path
from typing import Any

import click
import uvloop

from tidemill.cli import logs, running
from tidemill.cli.loading import load_job
from tidemill.cli.options import (
    DEFAULT_LISTEN,
    file_option,
    kafka_option,
    option,
    sink_option,
    source_option,
    state_option,
    token_option,
)
from tidemill.durations import milliseconds
from tidemill.errors import SetupError, named
from tidemill.service.server import Endpoint
from tidemill.stream.directory import job_folder
from tidemill.stream.options import MAX_SHARDS, Options, memory_size, set_up


def _seconds(given: str) -> float:
    plain = re.fullmatch(r"(\d+(?:\.\d+)?)s?", given)
    if not (seconds := float(plain[1]) if plain else milliseconds(given) / 1000):
        raise click.BadParameter("give a time above zero, such as 90s or 2h.")
    return seconds


@click.command(short_help="Run a job, and serve its queries.")
@click.argument("job")
@kafka_option
@source_option
@sink_option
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
@option(
    "--timeout",
    metavar="DURATION",
    callback=lambda context, parameter, given: given and _seconds(given),
    help="Commit and stop after so long, such as 90s or 2h. With --once, that is a failure.",
)
@option("--print", "printed", metavar="QUERY", help="With --once, write this query's rows as JSON lines.")
@option(
    "--replication",
    type=click.IntRange(1),
    metavar="N",
    help="Of the topics that the job creates. [default: the broker's]",
)
@token_option
@option("--advertise", metavar="HOST:PORT", help="Where other workers reach this one, if not at --listen.")
@file_option("--tls-cert", "Serve HTTPS with this certificate.")
@file_option("--tls-key", "Its key, unless it is in the same file.")
@file_option("--tls-ca", "The issuer of other workers' certificates.")
@option(
    "--log-format",
    type=click.Choice(logs.FORMATS),
    default="text",
    is_eager=True,  # So that it holds for the faults of the other options.
    expose_value=False,
    callback=lambda context, parameter, given: logs.use_format(given),
    help="With json, each line of standard error is one object.",
)
@option(
    "--log-level",
    type=click.Choice(logs.LEVELS, case_sensitive=False),
    help="The least that is logged. [default: info; with --once, warning]",
)
@click.option("--worker", type=int, default=0, hidden=True)
def run(
    job: str,
    listen: str | None,
    workers: int,
    token: str | None,
    advertise: str | None,
    log_level: str | None,
    timeout: float | None,
    **given: Any,
) -> None:
    """Run the job in the Python file JOB, and serve its queries. Write FILE:VARIABLE if the file makes several.

    \b
    Examples:
      tidemill run wordcount.py --source lines=book.txt --once
      tidemill run wordcount.py --kafka localhost:9092 --workers 3
    """
    if given["worker"]:  # It has the first worker's arguments, but a port of its own, and runs until that one stops it.
        listen, advertise = (each and f"{each.rpartition(':')[0]}:0" for each in (listen or DEFAULT_LISTEN, advertise))
        workers = 1
    tls = {name: given.pop(name) for name in ("tls_cert", "tls_key", "tls_ca")}
    options = Options(**given)
    logs.start(log_level or ("warning" if options.once else "info"), options.worker)
    plan = load_job(job).plan()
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
    # Variables are inherited, so a token that came in one shows on no command line.
    others = [[sys.executable, "-m", "tidemill", *sys.argv[1:], f"--worker={number}"] for number in range(1, workers)]
    uvloop.run(
        running.run(
            set_up(plan, options), Endpoint(listen, token, advertise, **tls) if listen else None, others, timeout
        )
    )


@click.command(short_help="Delete a job's state and internal topics.")
@click.argument("job")
@kafka_option
@state_option
@option("--yes", "-y", is_flag=True, help="Do not ask.")
def reset(job: str, kafka: str | None, state: Path | None, yes: bool) -> None:
    """Delete the job's state and internal topics, so that it starts again from the beginning of its input.

    \b
    Example:
      tidemill reset wordcount.py --kafka localhost:9092
    """
    from tidemill.stream import reset as resetting  # An embedded run need not wait for aiokafka to load.

    name, options = load_job(job).name, Options(kafka=kafka, state=state)
    place = f"{job_folder(name, options)}{f' and on {kafka}' if kafka else ''}"
    if not yes:
        click.confirm(
            f"Delete the state of {name!r} in {place}? Posted records that only it holds are lost", abort=True, err=True
        )
    uvloop.run(resetting.reset(name, options))
    logs.tell(f"The job {name!r} has no state in {place} now.")
