"""Flink SQL in one JVM, exactly-once, with the fastest settings known for these jobs."""

import hashlib
import os
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from string import Template

from benchmarks.engines.run import Run
from tests.broker import HOST, jars

VERSION = "2.3.0"
HEAP = {"state.backend.type": "hashmap"}
ROCKSDB = {
    "state.backend.type": "rocksdb",
    "execution.checkpointing.incremental": "true",
    # A local cluster would give RocksDB only 128 MB.
    "taskmanager.memory.managed.size": "1g",
}
_SETTINGS = {
    "parallelism.default": "1",
    "pipeline.object-reuse": "true",
    "execution.checkpointing.mode": "EXACTLY_ONCE",
    "execution.checkpointing.interval": "1s",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "1s",
    "table.exec.mini-batch.size": "1000000",
    "table.optimizer.agg-phase-strategy": "TWO_PHASE",
    # A failure must end the run, not pass for slowness.
    "restart-strategy.type": "none",
    "rest.bind-address": HOST,
    "jobmanager.bind-host": HOST,
    "taskmanager.bind-host": HOST,
}
_JVM_OPTIONS = ["-XX:+UseSerialGC", "-Xmx4g"]
# Starting with the whole heap is much faster on a million keys. On few keys it only inflates the memory figure.
_WHOLE_HEAP = ["-Xms4g", "-Xmn2g"]
_WHOLE_HEAP_FROM_KEYS = 100_000
_HERE = Path(__file__).parent


@contextmanager
def prepare(run: Run, state: Mapping[str, str]) -> Iterator[list[str]]:
    template = Template(run.workload.job_file(".flink.sql").read_text())
    script = template.substitute(servers=run.servers, source=run.source, sink=run.sink)
    settings = {**_SETTINGS, **state, "execution.checkpointing.dir": (run.directory / "checkpoints").as_uri()}
    yield [
        jars.program("java"),
        *_JVM_OPTIONS,
        *(_WHOLE_HEAP if run.workload.backlog.keys >= _WHOLE_HEAP_FROM_KEYS else []),
        f"-Djava.io.tmpdir={run.directory}",
        *("-cp", _classpath()),
        "RunSql",
        script,
        *(f"{name}={value}" for name, value in settings.items()),
    ]


def _classpath() -> str:
    folders = jars.cached(f"flink-{VERSION}", _fetch_flink), jars.maven_jars("flink-kafka", _HERE / "pom.xml")
    libraries = os.pathsep.join(f"{folder}/*" for folder in folders)
    source = _HERE / "RunSql.java"
    classes = jars.cached(
        f"flink-job-{hashlib.sha256(source.read_bytes()).hexdigest()[:12]}",
        lambda folder: jars.run(jars.program("javac"), "-proc:none", "-cp", libraries, "-d", folder, source),
    )
    return f"{classes}{os.pathsep}{libraries}"


def _fetch_flink(folder: Path) -> None:
    """Take the `lib` folder of Flink's distribution from the package that Apache publishes on PyPI."""
    package = f"apache-flink-libraries=={VERSION}"
    jars.run(sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder, package)
    (download,) = folder.iterdir()
    with zipfile.ZipFile(download) as wheel:
        for jar in zipfile.Path(wheel, "pyflink/lib/").iterdir():
            (folder / jar.name).write_bytes(jar.read_bytes())
    download.unlink()
