"""The command line: fill each backlog, run each engine on it, and print the table."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import click
from aiokafka.errors import KafkaError
from rich.console import Console

from benchmarks import BenchmarkError, report
from benchmarks.backlog import EVENTS_PER_ROUND, Backlog
from benchmarks.engines import ENGINES, Engine
from benchmarks.kafka import Kafka, connect
from benchmarks.measure import Bench, Result
from benchmarks.workloads import WORKLOADS, Workload
from tests.broker import Broker
from tests.broker.jars import CACHE


def names_option(flag: str, known: Sequence[str]):
    def parse(context: click.Context, parameter: click.Parameter, text: str) -> list[str]:
        return [click.Choice(known).convert(name, parameter, context) for name in text.split(",")]

    return click.option(flag, default=",".join(known), callback=parse, metavar="NAME,...", show_default=True)


@click.command()
@names_option("--workloads", list(WORKLOADS))
@names_option("--engines", list(ENGINES))
@click.option(
    "--events",
    type=click.IntRange(min=EVENTS_PER_ROUND),
    help=f"Size of each backlog, rounded down to a multiple of {EVENTS_PER_ROUND:,}. An event takes 130 bytes of disk.",
)
@click.option("--seconds", type=click.FloatRange(min=1), default=70, show_default=True, help="The longest timed run.")
@click.option(
    "--kafka",
    "servers",
    metavar="SERVERS",
    help="Use a running broker, such as `python -m tests.broker --cpu 0`. Backlogs stay on it for the next run.",
)
@click.option("--verbose", is_flag=True, help="Show the rate from each commit to the next.")
def main(
    workloads: list[str], engines: list[str], events: int | None, seconds: float, servers: str | None, verbose: bool
) -> None:
    """Run Tidemill and its peers on the same backlogs, one core each, and compare their rates."""
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        raise click.ClickException("This needs two cores: one for the engine, and one for the broker.")
    broker_cpu, engine_cpu = cpus[0], cpus[-1]
    results: dict[tuple[str, str], Result] = {}

    async def measure_all(servers: str, scratch: Path) -> None:
        async with connect(servers) as kafka:
            bench = Bench(kafka, scratch, engine_cpu, seconds)
            for workload, engine in plan(workloads, engines, events):
                os.sched_setaffinity(0, {engine_cpu})  # Idle until the engine starts.
                await fill(kafka, workload.backlog)
                # A first read can cost the reader's core far more than a second, which would favour later engines.
                await kafka.read_through(workload.backlog.topic)
                os.sched_setaffinity(0, {broker_cpu})
                click.echo(f"Running {engine.name} on {workload.name}", err=True)
                result = results[workload.name, engine.name] = await bench.measure(engine, workload)
                if verbose:
                    show_commits(result)

    # SIGTERM unwinds as Ctrl-C does, which asyncio handles in good order, so that no child outlives this process.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    CACHE.mkdir(exist_ok=True)
    try:
        with ExitStack() as cleanup:
            # Not the system's temporary folder, which may be in memory.
            scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=CACHE, prefix="benchmark-")))
            servers = servers or cleanup.enter_context(Broker(directory=scratch / "kafka", cpu=broker_cpu)).servers
            asyncio.run(measure_all(servers, scratch))
    except (BenchmarkError, KafkaError, RuntimeError) as error:
        raise click.ClickException(str(error)) from error
    finally:
        if results:
            Console(width=160).print(report.table(results))


def plan(workloads: list[str], engines: list[str], events: int | None) -> Iterator[tuple[Workload, Engine]]:
    """Yield each run once. Runs on one backlog come together, while it is still in the page cache."""
    wanted = {
        ((ENGINES[engine].is_peer and WORKLOADS[workload].peers_run) or workload, engine)
        for workload in workloads
        for engine in engines
    }
    for workload in WORKLOADS.values():
        backlog = replace(workload.backlog, events=events - events % EVENTS_PER_ROUND) if events else workload.backlog
        for engine in ENGINES.values():
            if (workload.name, engine.name) in wanted:
                yield replace(workload, backlog=backlog), engine


async def fill(kafka: Kafka, backlog: Backlog) -> None:
    topic = backlog.topic
    if await kafka.exists(topic):
        if sum(await kafka.ends(topic)) == backlog.events:
            return
        await kafka.delete(topic)
    click.echo(f"Writing {backlog.events:,} events to {topic}", err=True)
    await kafka.create(topic)
    await kafka.append(topic, backlog.batches())
    os.sync()  # Or the disk would still be busy with the backlog during the first run.


def show_commits(result: Result) -> None:
    for before, commit in pairwise(result.commits):
        rate = (commit.events - before.events) / max(commit.time - before.time, 0.001)
        click.echo(f"{commit.time:8.2f} s {commit.events:14,} events {rate / 1e3:8,.0f} k/s", err=True)


if __name__ == "__main__":
    main()
