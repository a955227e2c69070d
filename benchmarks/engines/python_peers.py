"""Bytewax, Pathway and Quix Streams. Each has a virtual environment of its own; its settings are in its job."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.engines.run import Run
from tests.broker import jars

PACKAGES = {
    "bytewax": ["bytewax==0.21.1", "confluent-kafka==2.16.2", "msgspec==0.23.0"],
    "pathway": ["pathway==0.33.0", "opentelemetry-sdk==1.38.0"],
    "quix": ["quixstreams==3.28.1", "confluent-kafka==2.12.2"],
}


@contextmanager
def prepare(run: Run, peer: str) -> Iterator[list[str]]:
    job = run.workload.job_file(f".{peer}.py")
    # Variables could turn on Pathway's telemetry or licence check, or point Quix Streams at its cloud.
    no_variables = ["env", "--ignore-environment", f"--chdir={run.directory}"]
    yield [*no_variables, str(_python(peer)), str(job), run.servers, run.source, run.sink]


def _python(peer: str) -> Path:
    def install(folder: Path) -> None:
        jars.run(sys.executable, "-m", "venv", folder)
        jars.run(folder / "bin/python", "-m", "pip", "install", *PACKAGES[peer])

    contents = hashlib.sha256(repr((sys.version, PACKAGES[peer])).encode()).hexdigest()[:12]
    return jars.cached(f"{peer}-{contents}", install) / "bin/python"
