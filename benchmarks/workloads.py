"""What is measured: a job, and the backlog that it reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.backlog import Backlog

JOBS = Path(__file__).with_name("jobs")
FLINK, PYTHON = FAMILIES = "Flink", "Python"  # Of peers.


@dataclass(frozen=True)
class Workload:
    name: str
    job: str
    backlog: Backlog
    # The families that it is compared with, each with the workload that is the nearest to this one that it can run.
    peers_run: Mapping[str, str]

    def job_file(self, suffix: str) -> Path:
        return JOBS / f"{self.job}{suffix}"


# Each backlog must last 70 s for Flink and 20 s for Tidemill.
_FEW_KEYS = Backlog(keys=1_000, events=120_000_000)
_MANY_KEYS = Backlog(keys=1_000_000, events=40_000_000)

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("keys-1k", "count_and_sum", _FEW_KEYS, {FLINK: "keys-1k"}),
        Workload("python-mapper", "python_mapper", _FEW_KEYS, {FLINK: "keys-1k", PYTHON: "map-reduce"}),
        Workload("map-reduce", "map_reduce", _FEW_KEYS, {PYTHON: "map-reduce"}),
        Workload("keys-1m", "count_and_sum", _MANY_KEYS, {FLINK: "keys-1m"}),
    )
}
