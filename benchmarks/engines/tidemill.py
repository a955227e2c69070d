"""Tidemill, through its command line and with its default settings."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from benchmarks.engines.run import Run
from tests.broker import HOST, free_ports, jars


def prepare(run: Run) -> AbstractContextManager[list[str]]:
    return prepare_job(run.workload.job_file(".py"), run.servers, run.directory, free_ports(1)[0], run.source, run.sink)


@contextmanager
def prepare_job(
    job: Path, servers: str, directory: Path, port: int, source: str, sink: str | None
) -> Iterator[list[str]]:
    def command(verb: str, *options: str) -> list[str]:
        state = str(directory / "state")
        return [sys.executable, "-m", "tidemill", verb, str(job), "--kafka", servers, "--state", state, *options]

    # On a reused broker, the job would resume from what an interrupted run left behind.
    jars.run(*command("reset", "--yes"))
    yield command(
        "run",
        *("--source", f"events=kafka:{source}"),
        *(("--sink", f"totals=kafka:{sink}") if sink else ()),
        *("--listen", f"{HOST}:{port}"),
    )
    # Or the broker would compact the changelog during the next engine's run.
    jars.run(*command("reset", "--yes"))
