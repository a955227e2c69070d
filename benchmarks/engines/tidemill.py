"""Tidemill, through its command line and with its default settings."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.engines.run import Run
from tests.broker import HOST, free_ports, jars


@contextmanager
def prepare(run: Run) -> Iterator[list[str]]:
    def command(verb: str, *options: str) -> list[str]:
        job, state = str(run.workload.job_file(".py")), str(run.directory / "state")
        return [sys.executable, "-m", "tidemill", verb, job, "--kafka", run.servers, "--state", state, *options]

    # On a reused broker, the job would resume from what an interrupted run left behind.
    jars.run(*command("reset", "--yes"))
    yield command(
        "run",
        *("--source", f"events=kafka:{run.source}"),
        *("--sink", f"totals=kafka:{run.sink}"),
        *("--listen", f"{HOST}:{free_ports(1)[0]}"),
    )
    # Or the broker would compact the changelog during the next engine's run.
    jars.run(*command("reset", "--yes"))
