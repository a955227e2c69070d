"""What scripts say on standard error: counters, signs of life, and all else, which is logged."""

import logging
import re
import threading
from collections import Counter, deque
from contextvars import ContextVar

MOST_COUNTERS = 120
_TAIL_LINES, _LONGEST_LINE = 20, 2000
_COUNTER = re.compile(r"reporter:counter:\s*([^,]{1,128},[^,]{1,128}),\s*([-+]?[0-9]{1,18})\s*")

logger = logging.getLogger("tidemill")


class Supervisor:
    """Whoever runs scripts: it gathers their counters, and can tell them to stop."""

    def __init__(self, grace: float = 3.0) -> None:
        self.stopping, self.grace = threading.Event(), grace  # A script may go on for so many seconds after that.
        self._counts: dict[str, int] = {}  # By "GROUP,NAME".
        self._lock = threading.Lock()
        self._has_warned = False

    def count(self, name: str, amount: int) -> None:
        with self._lock:
            if name in self._counts or len(self._counts) < MOST_COUNTERS:
                self._counts[name] = self._counts.get(name, 0) + amount
            elif not self._has_warned:
                self._has_warned = True
                logger.warning("Scripts have %d counters, so %r and any later ones are ignored.", MOST_COUNTERS, name)

    def take_counts(self) -> Counter[str]:
        """What was counted since the last call. The names stay, so that their bound holds over all calls."""
        with self._lock:
            counts, self._counts = self._counts, dict.fromkeys(self._counts, 0)
        return Counter({name: amount for name, amount in counts.items() if amount})


# Set on each thread that runs scripts, since operators know no worker.
supervisor: ContextVar[Supervisor] = ContextVar("supervisor", default=Supervisor())  # noqa: B039


class Reporter:
    """Reads the standard error of one run."""

    def __init__(self, script: str) -> None:
        self.tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._script, self._rest = script, b""

    def read(self, data: bytes) -> bool:
        """Return whether it had a `reporter:` line. No data is the end."""
        *lines, rest = (self._rest + data if data or not self._rest else self._rest + b"\n").split(b"\n")
        self._rest, has_reported = rest[:_LONGEST_LINE], False
        for raw in lines:
            line = raw[:_LONGEST_LINE].decode(errors="backslashreplace").removesuffix("\r")
            has_reported |= line.startswith("reporter:")
            if counter := _COUNTER.fullmatch(line):
                supervisor.get().count(counter[1], int(counter[2]))
            elif not line.startswith("reporter:status:"):
                self.tail.append(line)
                logger.warning("%s: %s", self._script, line)
        return has_reported
