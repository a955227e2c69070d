"""How much a worker takes on at a time. Records differ a millionfold in cost, so it goes by what the last ones cost."""

SHORTEST_STEP = 0.02  # Seconds between commits, when caught up,
LONGEST_STEP = 1.0  # and under backlog.
_READ_SECONDS = 0.1
_FIRST_RECORDS, _MOST_RECORDS = 64, 50_000


class Pace:
    def __init__(self, memory: int) -> None:
        self.records = _FIRST_RECORDS  # For the next read, of each source.
        self.reading_seconds = LONGEST_STEP / 2  # For all the reads of a step.
        self._read_bytes = memory // 32

    def after_read(self, records: int, seconds: float, size: int) -> None:
        load = max(seconds / _READ_SECONDS, size / self._read_bytes)
        if load > 1:
            self.records = max(1, min(self.records, int(records / load)))
        else:
            self.records = min(_MOST_RECORDS, max(self.records, int(records / max(load, 0.25))))

    def after_step_under_backlog(self, seconds: float) -> None:
        """Finishing a step takes its share of the time too."""
        share = max(0.25, self.reading_seconds / seconds)
        self.reading_seconds = min(LONGEST_STEP * share, 2 * self.reading_seconds + 0.01)

    def after_fault(self) -> None:
        """A step that was too much for a slow link must not come back as large."""
        self.records, self.reading_seconds = min(self.records, _FIRST_RECORDS), self.reading_seconds / 4
