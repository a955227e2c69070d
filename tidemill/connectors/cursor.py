"""Cuts a stream of bytes into records, and knows how far it has come."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tidemill.connectors.formats import Format
from tidemill.connectors.records import MAX_RECORD
from tidemill.errors import DataError

BLOCK = 2 << 20
_LEAST_BLOCK = 512

_NOT_TEXT = {
    codecs.BOM_UTF16_LE: "is UTF-16 or UTF-32. Save it as UTF-8",
    codecs.BOM_UTF16_BE: "is UTF-16. Save it as UTF-8",
    b"\x1f\x8b": "is compressed. Unpack it first, or pipe it in with `gunzip -c` and the location -",
    b"PK\x03\x04": "is a zip archive or a workbook. Unpack it, or save the sheet as CSV",
}


@dataclass
class Cursor:
    name: str
    format: Format
    columns: Sequence[str]
    offset: int = 0  # The bytes that have become records.
    lines: int = 0
    header: bytes | None = None
    unfinished: bool = False  # Whether the last record was taken before its line had ended.
    rest: bytes = field(default=b"", repr=False)

    def bytes_for(self, records: int) -> int:
        """About what so many records take, going by those so far."""
        return min(BLOCK, max(_LEAST_BLOCK, records * self.offset // max(1, self.lines)))

    def take(self, block: bytes, final: bool) -> dict[str, Any]:
        """The records that `block` completes, as arguments for `Records`. Offsets are line numbers, from 1."""
        data = self.rest + block
        if not self.format.binary:
            data = self._skip_marks(data)
        try:
            cut = self.format.cut(data, final, self.header, self.columns)
        except DataError as error:
            raise DataError(f"{self.name}:{self.lines + 1}: {error}.") from None
        first = self.lines + 1
        self.offset += cut.size
        self.lines += cut.line_count
        self.header, self.rest = cut.header, data[cut.size :]
        if cut.size:
            self.unfinished = data[cut.size - 1] not in b"\r\n"
        if len(self.rest) > MAX_RECORD:
            raise DataError(
                f"{self.name}:{self.lines + 1}: the record is longer than {MAX_RECORD >> 20} MB. "
                f"Check that the input is {self.format.name}, with one record on each line."
            )
        lines = cut.lines
        offsets = (
            range(first + lines.start, first + lines.stop) if isinstance(lines, range) else [first + n for n in lines]
        )
        return {"name": self.name, "items": cut.values, "offsets": offsets, "header": self.header}

    def _skip_marks(self, data: bytes) -> bytes:
        """Drop a byte order mark, or the end of a line that was already taken."""
        marks: tuple[bytes, ...] = (b"\r\n", b"\n") if self.unfinished else ()
        if self.offset == 0:
            marks = (codecs.BOM_UTF8,)
            for start, fault in _NOT_TEXT.items():
                if data.startswith(start):
                    raise DataError(f"{self.name} {fault}.")
        for mark in marks:
            if data.startswith(mark):
                self.offset += len(mark)
                self.unfinished = False
                return data[len(mark) :]
        return data
