"""What a worker can tell of itself. Counts are of committed steps, so a replay is not counted twice."""

import time
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

STUCK_SECONDS = 60.0  # Without a step that ends, or a restore that gets on.
COMMIT_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)

State: TypeAlias = Literal["idle", "working", "restoring", "waiting", "stuck"]


class Health(NamedTuple):
    state: State
    reason: str


@dataclass
class Tally:
    read: Counter[str] = field(default_factory=Counter)  # By source.
    rejected: Counter[str] = field(default_factory=Counter)
    emitted: Counter[str] = field(default_factory=Counter)  # By query.
    rows: Counter[int] = field(default_factory=Counter)  # That each of the job's steps gave.
    seconds: Counter[int] = field(default_factory=Counter)  # That each took.
    counters: Counter[str] = field(default_factory=Counter)  # Of scripts, by "GROUP,NAME".

    def add(self, other: "Tally") -> None:
        for name, counts in vars(self).items():
            counts.update(getattr(other, name))


class Vitals:
    def __init__(self) -> None:
        self.totals = Tally()
        self.recoveries = 0
        self.commits = [0] * (len(COMMIT_BOUNDS) + 1)  # By how long they took.
        self.commit_seconds = 0.0
        self.table_bytes = self.disk_bytes = 0
        self.activity = "starting"  # What a recovery is busy with.
        self.restore_left: int | None = None  # In changelog records. None outside a restore.
        self.started = time.time()
        self._progressed = time.monotonic()

    def committed(self, seconds: float) -> None:
        self.commits[bisect_left(COMMIT_BOUNDS, seconds)] += 1
        self.commit_seconds += seconds

    def waiting_for(self, what: str) -> None:
        self.activity, self.restore_left = f"waiting for {what}", None

    def restoring(self, left: int) -> None:
        if self.restore_left is not None and left < self.restore_left:
            self.progress()
        self.activity = f"restoring its state{f', with {left:,} changelog records to go' if left else ''}"
        self.restore_left = left

    def progress(self) -> None:
        self._progressed = time.monotonic()

    @property
    def stalled_seconds(self) -> float:
        return time.monotonic() - self._progressed
