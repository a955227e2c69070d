"""An engine's process: pinned to a core, accounted for through /proc, and always stopped."""

import os
import re
import subprocess
import time
from pathlib import Path
from typing import Self

from benchmarks import BenchmarkError
from tests.broker.jars import pinned

_STOP_SECONDS = 30


class Process:
    def __init__(self, command: list[str], cpu: int, log: Path) -> None:
        self._log = log
        self.started = time.time()
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                [*pinned(cpu), *command], stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        self.pid = self._child.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.terminate()
        try:
            self._child.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()

    @property
    def age(self) -> float:
        return time.time() - self.started

    def failure(self, what: str) -> BenchmarkError:
        return BenchmarkError(f"The engine {what}. Its log ends:\n{self._log.read_text(errors='replace')[-6000:]}")

    def require_running(self) -> None:
        if self._child.poll() is not None:
            raise self.failure(f"exited with status {self._child.returncode}")

    def peak_resident_bytes(self) -> int:
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in _family(self.pid))
        return sum(int(size) * 1024 for status in statuses for size in re.findall(r"VmHWM:\s*(\d+) kB", status))

    def cpu_seconds(self) -> float:
        stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in _family(self.pid))
        user_and_system = slice(11, 13)
        return sum(int(ticks) for stat in stats for ticks in stat[user_and_system]) / os.sysconf("SC_CLK_TCK")


def _family(pid: int) -> list[int]:
    """Return the process and its descendants, since an engine may do its work in a child."""
    listing = Path(f"/proc/{pid}/task/{pid}/children")
    children = listing.read_text().split() if listing.exists() else []
    return [pid, *(member for child in children for member in _family(int(child)))]
