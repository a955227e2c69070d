"""Undecoded records, each batch with the position that follows it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidemill.batch import SLICE

MAX_RECORD = 64 << 20

METADATA = pl.Schema(
    {
        "_key": pl.Binary(),
        "_timestamp": pl.Datetime("ms", "UTC"),
        "_headers": pl.List(pl.Struct({"key": pl.String(), "value": pl.Binary()})),
        "_partition": pl.Int64(),
        "_offset": pl.Int64(),
    }
)


class PartitionState(NamedTuple):
    source: str
    partition: int
    name: str  # Of the topic or the file.
    records: int  # Read so far; of a file, its lines.
    lag: int  # The records known to be unread; of a file, an estimate.


class Block(NamedTuple):
    """Values in one buffer, with nothing but newlines before and between them."""

    data: NDArray[np.uint8]
    starts: NDArray[np.intp]
    ends: NDArray[np.intp]


@dataclass(kw_only=True)
class Records:
    """Consecutive records of one partition of a source. There may be none, if only the position moved."""

    source: str
    partition: int
    name: str  # The file or topic, for messages.
    position: dict[str, Any] | None  # Where reading resumes after these; None if it cannot.
    items: Sequence[Any] = ()
    offsets: Sequence[int] = ()
    time: int = 0  # Of reading, in milliseconds.
    since: int = 0  # Stands for their time where order matters.
    header: bytes | None = None  # Of the file, if its format has one.
    ends_input: bool = False  # Whether a file source has nothing more just now.
    warnings: list[str] = field(default_factory=list)  # Of input that may be lost; each goes to `_rejected`.

    def slices(self) -> Iterator[list[Any]]:
        """The records' values, a few thousand at a time."""
        return (list(self.items[start : start + SLICE]) for start in range(0, len(self.items), SLICE))

    def blocks(self) -> Iterator[tuple[Block | None, Iterable[list[Any]]]]:
        """Runs of the records, each as a block if that is cheap to have, and as slices that cost nothing until read."""
        yield None, self.slices()

    def metadata(self, name: str) -> Sequence[Any]:
        """One of `METADATA`, for each record."""
        if name == "_offset":
            return self.offsets
        return [{"_timestamp": self.time, "_partition": self.partition}.get(name)] * len(self.offsets)

    def times(self) -> NDArray[np.int64]:
        """What orders each record among those of other partitions."""
        return np.full(len(self.offsets), self.since)

    def place(self, offset: int) -> str:
        return f"{self.name}:{offset}"

    def explain(self, reason: str, offset: int) -> str:
        """A partition's number does not tell which file it is, so the reason does."""
        return f"{reason} (at {self.place(offset)})"
