"""How much a worker takes on at a time. Records differ a millionfold in cost, so it goes by what the last ones cost."""

SHORTEST_STEP = 0.02  # Seconds between commits, when caught up,
LONGEST_STEP = 1.0  # and under backlog.
_FIRST_RECORDS, _MOST_RECORDS = 64, 100_000


class Pace:
    _read_seconds, _fewest_records = 0.1, 1  # What a read should take, and how small time alone may make it.

    def __init__(self, memory: int) -> None:
        self.records = max(_FIRST_RECORDS, self._fewest_records)  # For the next read, of each source.
        self.reading_seconds = LONGEST_STEP / 2  # For all the reads of a step.
        self._read_bytes = memory // 32

    def after_read(self, records: int, seconds: float, size: int) -> None:
        load = max(min(seconds / self._read_seconds, records / self._fewest_records), size / self._read_bytes)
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


class ScriptPace(Pace):
    """A script costs much to start, however few its records, and a reducer reads whole buckets at each commit."""

    _read_seconds, _fewest_records = 2.0, 1000

    def after_step_under_backlog(self, seconds: float) -> None:
        """Reading gets as long as finishing took, so that commits thin out as they grow dearer."""
        self.reading_seconds = min(10 * LONGEST_STEP, max(LONGEST_STEP / 2, seconds - self.reading_seconds))
