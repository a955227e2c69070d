"""What the benchmarks' commands share: two cores, a broker, a scratch folder, and backlogs."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import click
from aiokafka.errors import KafkaError

from benchmarks import BenchmarkError
from benchmarks.backlog import EVENTS_PER_ROUND, Backlog
from benchmarks.kafka import Kafka, connect
from tests.broker import Broker
from tests.broker.jars import CACHE

kafka_option = click.option(
    "--kafka",
    "servers",
    metavar="SERVERS",
    help="Use a running broker, such as `python -m tests.broker --cpu 0`. Backlogs stay on it for the next run.",
)


def names_option(flag: str, known: Sequence[str]):
    def parse(context: click.Context, parameter: click.Parameter, text: str) -> list[str]:
        return [click.Choice(known).convert(name, parameter, context) for name in text.split(",")]

    return click.option(flag, default=",".join(known), callback=parse, metavar="NAME,...", show_default=True)


def events_option(flag: str, meaning: str, default: int | None = None):
    return click.option(
        flag,
        type=click.IntRange(min=EVENTS_PER_ROUND),
        default=default,
        show_default=True,
        callback=lambda context, parameter, events: events and events - events % EVENTS_PER_ROUND,
        help=f"{meaning}, rounded down to a multiple of {EVENTS_PER_ROUND:,}. An event takes 130 bytes of disk.",
    )


@dataclass(frozen=True)
class Bench:
    kafka: Kafka
    scratch: Path
    broker_cpu: int  # This process shares it.
    engine_cpu: int

    async def make_ready(self, backlog: Backlog) -> None:
        """Put the backlog on the broker, and in the page cache."""
        os.sched_setaffinity(0, {self.engine_cpu})  # Idle until the engine starts.
        await self._fill(backlog)
        # A first read can cost the reader's core far more than a second, which would favour later engines.
        await self.kafka.read_through(backlog.topic)
        os.sched_setaffinity(0, {self.broker_cpu})

    async def _fill(self, backlog: Backlog) -> None:
        kafka, topic = self.kafka, backlog.topic
        if topic in await kafka.topics():
            if sum(await kafka.ends(topic)) == backlog.events:
                return
            await kafka.delete(topic)
        say(f"Writing {backlog.events:,} events to {topic}")
        await kafka.create(topic)
        await kafka.append(topic, backlog.batches())
        os.sync()  # Or the disk would still be busy with the backlog during the first run.


def run_on_bench(servers: str | None, work: Callable[[Bench], Awaitable[None]]) -> None:
    """Without `servers`, a broker is started for the time of the work."""
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        raise click.ClickException("This needs two cores: one for the engine, and one for the broker.")
    broker_cpu, engine_cpu = cpus[0], cpus[-1]

    async def connected(servers: str, scratch: Path) -> None:
        os.sched_setaffinity(0, {broker_cpu})
        async with connect(servers) as kafka:
            await work(Bench(kafka, scratch, broker_cpu, engine_cpu))

    # SIGTERM unwinds as Ctrl-C does, which asyncio handles in good order, so that no child outlives this process.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    CACHE.mkdir(exist_ok=True)
    try:
        with ExitStack() as cleanup:
            # Not the system's temporary folder, which may be in memory.
            scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=CACHE, prefix="benchmark-")))
            servers = servers or cleanup.enter_context(Broker(directory=scratch / "kafka", cpu=broker_cpu)).servers
            asyncio.run(connected(servers, scratch))
    except (BenchmarkError, KafkaError, RuntimeError) as error:
        raise click.ClickException(str(error)) from error


def say(progress: str) -> None:
    click.echo(progress, err=True)
