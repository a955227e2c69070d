"""The command line: run each part, and print the table."""

import resource

import click
from rich.console import Console

from benchmarks.harness import Bench, events_option, kafka_option, names_option, run_on_bench
from benchmarks.serving import fan_out, findings, latency, reads


@click.command()
@names_option("--parts", ["latency", "reads", "subscribers"])
@click.option(
    "--seconds", type=click.FloatRange(min=1), help="Each timed run.  [default: 20; 10 for the part with subscribers]"
)
@events_option("--keys", "Size of the table that is read", 10_000_000)
@events_option("--events", "Size of the backlog for the subscribers", 60_000_000)
@click.option("--subscribers", type=click.IntRange(min=2), default=1000, show_default=True)
@click.option(
    "--pairs", type=click.IntRange(min=1), default=3, show_default=True, help="Runs with subscribers, and without."
)
@kafka_option
def main(
    parts: list[str], seconds: float | None, keys: int, events: int, subscribers: int, pairs: int, servers: str | None
) -> None:
    """Measure Tidemill's serving against its targets. It has one core; the broker and the load share another."""
    # Each subscriber takes a file, both here and in the engine, which inherits the limit.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    found = []

    async def measure_all(bench: Bench) -> None:
        measures = {
            "latency": latency.measure(bench, seconds or 20),
            "reads": reads.measure(bench, keys, seconds or 20),
            "subscribers": fan_out.measure(bench, events, subscribers, pairs, seconds or 10),
        }
        for part in dict.fromkeys(parts):
            async for finding in measures[part]:
                found.append(finding)  # One by one, so that a later failure loses none.

    try:
        run_on_bench(servers, measure_all)
    finally:
        if found:
            Console(width=220).print(findings.table(found))


if __name__ == "__main__":
    main()
