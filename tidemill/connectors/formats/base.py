"""What a format does: cut a file into records, and turn records into rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from tidemill.connectors.records import Block
from tidemill.rows import Decoded, RowType


class Cut(NamedTuple):
    """The whole records at the start of some bytes."""

    values: list[bytes]
    lines: Sequence[int]  # Where each record starts, counted from 0.
    line_count: int
    size: int
    header: bytes | None = None


@dataclass(frozen=True)
class Format(ABC):
    """A record is a line, unless a format says otherwise."""

    binary = False
    reads_blocks = False

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def cut(self, data: bytes, final: bool, header: bytes | None, columns: Sequence[str]) -> Cut:
        """Blank lines are no records. Unless the data is `final`, its last line may be half written, and waits."""
        lines, size = whole_lines(data, final)
        if all(lines) and not any(map(bytes.isspace, lines)):
            return Cut(lines, range(len(lines)), len(lines), size)
        filled = [number for number, line in enumerate(lines) if line.strip()]
        return Cut([lines[number] for number in filled], filled, len(lines), size)

    @abstractmethod
    def decode(self, values: list[Any], row_type: RowType, header: bytes | None, columns: Sequence[str]) -> Decoded:
        """One row for each value. `columns` are all that the source declares; `row_type` has those in use."""

    def decode_block(self, block: Block, row_type: RowType) -> Decoded | None:
        """The same as `decode`, in one call; or None, to have the values decoded one by one."""
        return None

    @abstractmethod
    def encode(self, rows: pl.DataFrame) -> list[bytes]:
        """One record for each row."""


def whole_lines(data: bytes, final: bool) -> tuple[list[bytes], int]:
    """The finished lines, whichever way they end, and the bytes that they take."""
    if b"\r" in data:
        # A last \r may be the first half of \r\n.
        size = len(data) if final else max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        return data[:size].splitlines(), size
    lines = data.split(b"\n")
    if final and lines[-1]:
        return lines, len(data)
    rest = lines.pop()
    return lines, len(data) - len(rest)


def utf8_failures(values: list[Any]) -> dict[int, str]:
    """The values that are not UTF-8. Decoders check only the fields that they keep."""
    try:
        joined = b"\n".join(values)
    except TypeError:  # A Kafka record may have no value.
        joined = b"\n".join(values := [value or b"" for value in values])
    if _utf8_fault(joined) is None:
        return {}
    return {index: fault for index, fault in enumerate(map(_utf8_fault, values)) if fault}


def _utf8_fault(value: bytes) -> str | None:
    try:
        if not value.isascii():
            value.decode()
    except UnicodeDecodeError as error:
        return f"the record is not UTF-8 (byte {error.start})"
    return None
