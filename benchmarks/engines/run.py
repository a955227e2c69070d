"""What an engine is told about a run."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Run:
    workload: Workload
    servers: str
    sink: str  # A new topic. Its name is unique, so it can also name a group or a transactional id.
    directory: Path  # Empty, and deleted afterwards.

    @property
    def source(self) -> str:
        return self.workload.backlog.topic

    @property
    def log(self) -> Path:
        return self.directory / "engine.log"
