"""The engines. Each reads the backlog and upserts `{"key": …}` → `{"key": …, "n": …, "total": …}`.

A map-reduce job's rows are `{"key": …, "value": [n, total]}`.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from benchmarks.engines import flink, python_peers, tidemill
from benchmarks.engines.run import Run
from benchmarks.workloads import FLINK, PYTHON


@dataclass(frozen=True)
class Engine:
    name: str
    # Sets a run up, gives the command that starts the engine, and cleans up after it has stopped.
    prepare: Callable[[Run], AbstractContextManager[list[str]]]
    family: str | None = None  # Tidemill has none.
    transactional: bool = True
    seconds: float = 70  # The longest timed run.
    # A shorter run does not show the engine at its steady rate.
    steady_after_seconds: float = 20


def _python_peer(name: str, transactional: bool) -> Engine:
    return Engine(name, partial(python_peers.prepare, peer=name), PYTHON, transactional, seconds=25)


ENGINES = {
    engine.name: engine
    for engine in (
        Engine("tidemill", tidemill.prepare),
        Engine("flink-heap", partial(flink.prepare, state=flink.HEAP), FLINK, steady_after_seconds=60),
        Engine("flink-rocksdb", partial(flink.prepare, state=flink.ROCKSDB), FLINK, steady_after_seconds=60),
        _python_peer("bytewax", transactional=False),
        _python_peer("pathway", transactional=False),
        _python_peer("quix", transactional=True),
    )
}
