"""The command line: fill each backlog, run each engine on it, and print the table."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import click
from rich.console import Console

from benchmarks import report
from benchmarks.engines import ENGINES, Engine
from benchmarks.harness import Bench, events_option, kafka_option, names_option, run_on_bench, say
from benchmarks.measure import Result, measure
from benchmarks.workloads import WORKLOADS, Workload


@click.command()
@names_option("--workloads", list(WORKLOADS))
@names_option("--engines", list(ENGINES))
@events_option("--events", "Size of each backlog")
@click.option(
    "--seconds", type=click.FloatRange(min=1), help="The longest timed run.  [default: 70; 25 for Python peers]"
)
@kafka_option
@click.option("--verbose", is_flag=True, help="Show the rate from each commit to the next.")
def main(
    workloads: list[str],
    engines: list[str],
    events: int | None,
    seconds: float | None,
    servers: str | None,
    verbose: bool,
) -> None:
    """Run Tidemill and its peers on the same backlogs, one core each, and compare their rates.

    A peer runs only for the workloads that are compared with it.
    """
    runs = list(plan(workloads, engines, events))
    if not runs:
        raise click.UsageError("None of these workloads is compared with these engines. Leave out --engines.")
    results: dict[tuple[str, str], Result] = {}

    async def measure_all(bench: Bench) -> None:
        for workload, engine in runs:
            await bench.make_ready(workload.backlog)
            say(f"Running {engine.name} on {workload.name}")
            result = await measure(bench, engine, workload, seconds or engine.seconds)
            results[workload.name, engine.name] = result
            if verbose:
                show_commits(result)

    try:
        run_on_bench(servers, measure_all)
    finally:
        if results:
            Console(width=200).print(report.table(results))


def plan(workloads: list[str], engines: list[str], events: int | None) -> Iterator[tuple[Workload, Engine]]:
    """Yield each run once. Runs on one backlog come together, while it is still in the page cache."""
    wanted = {
        (WORKLOADS[workload].peers_run.get(family) if (family := ENGINES[engine].family) else workload, engine)
        for workload in workloads
        for engine in engines
    }
    for workload in WORKLOADS.values():
        backlog = replace(workload.backlog, events=events or workload.backlog.events)
        for engine in ENGINES.values():
            if (workload.name, engine.name) in wanted:
                yield replace(workload, backlog=backlog), engine


def show_commits(result: Result) -> None:
    for before, commit in pairwise(result.commits):
        rate = (commit.events - before.events) / max(commit.time - before.time, 0.001)
        say(f"{commit.time:8.2f} s {commit.events:14,} events {rate / 1e3:8,.0f} k/s")


if __name__ == "__main__":
    main()
