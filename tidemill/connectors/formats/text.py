"""UTF-8 text, as the one column `line`. A blank line is a record too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from tidemill.connectors.formats.base import Cut, Format, utf8_failures, whole_lines
from tidemill.rows import Decoded, RowType
from tidemill.schema import LINE, UNTYPED


@dataclass(frozen=True)
class Text(Format):
    def cut(self, data: bytes, final: bool, header: bytes | None, columns: Sequence[str]) -> Cut:
        lines, size = whole_lines(data, final)
        return Cut(lines, range(len(lines)), len(lines), size)

    def decode(self, values: list[Any], row_type: RowType, header: bytes | None, columns: Sequence[str]) -> Decoded:
        lines, failures = decode_lines(values)
        rows = lines.to_frame(LINE)
        return Decoded(row_type.convert(rows.to_dicts()).rows if row_type.schema == UNTYPED else rows, failures)

    def encode(self, rows: pl.DataFrame) -> list[bytes]:
        return rows[LINE].cast(pl.Binary).to_list()


def decode_lines(values: list[Any]) -> tuple[pl.Series, dict[int, str]]:
    """Each value as text, or as null with the reason."""
    lines = pl.Series(values, dtype=pl.Binary)
    failures = utf8_failures(values)
    if lines.null_count():
        failures |= dict.fromkeys(lines.is_null().arg_true(), "the record has no value")
    if failures:
        lines = pl.Series([None if index in failures else value for index, value in enumerate(values)], dtype=pl.Binary)
    return lines.cast(pl.String), failures
