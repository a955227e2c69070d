"""What is measured: a job, and the backlog that it reads."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.backlog import Backlog

JOBS = Path(__file__).with_name("jobs")


@dataclass(frozen=True)
class Workload:
    name: str
    job: str
    backlog: Backlog
    # For work that only Tidemill can do: the workload that the peers run instead.
    peers_run: str | None = None

    def job_file(self, suffix: str) -> Path:
        return JOBS / f"{self.job}{suffix}"


# Each backlog must last 70 s for Flink and 20 s for Tidemill.
_FEW_KEYS = Backlog(keys=1_000, events=120_000_000)
_MANY_KEYS = Backlog(keys=1_000_000, events=40_000_000)

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("keys-1k", "count_and_sum", _FEW_KEYS),
        Workload("python-mapper", "python_mapper", _FEW_KEYS, peers_run="keys-1k"),
        Workload("keys-1m", "count_and_sum", _MANY_KEYS),
    )
}
