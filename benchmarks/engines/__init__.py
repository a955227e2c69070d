"""The engines. Each reads the backlog and upserts `{"key": …}` → `{"key": …, "n": …, "total": …}` in transactions."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from benchmarks.engines import flink, tidemill
from benchmarks.engines.run import Run


@dataclass(frozen=True)
class Engine:
    name: str
    # Sets a run up, gives the command that starts the engine, and cleans up after it has stopped.
    prepare: Callable[[Run], AbstractContextManager[list[str]]]
    is_peer: bool = True
    # A shorter run does not show the engine at its steady rate.
    steady_after_seconds: float = 20


ENGINES = {
    engine.name: engine
    for engine in (
        Engine("tidemill", tidemill.prepare, is_peer=False),
        Engine("flink-heap", partial(flink.prepare, state=flink.HEAP), steady_after_seconds=60),
        Engine("flink-rocksdb", partial(flink.prepare, state=flink.ROCKSDB), steady_after_seconds=60),
    )
}
