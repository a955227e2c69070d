"""Records that are Python values already, as `evaluate` and the clients take them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import msgspec
import polars as pl

from tidemill.batch import SLICE
from tidemill.connectors.formats.base import Format
from tidemill.connectors.formats.csv import Csv
from tidemill.connectors.formats.text import Text
from tidemill.errors import DataError
from tidemill.rows import Decoded, RowType, plain, to_dicts
from tidemill.schema import LINE


@dataclass(frozen=True)
class Values(Format):
    def decode(self, values: list[Any], row_type: RowType, header: bytes | None, columns: Sequence[str]) -> Decoded:
        if list(columns) == [LINE]:
            values = [{LINE: value} if isinstance(value, str) else value for value in values]
        return row_type.convert(values)

    def encode(self, rows: pl.DataFrame) -> list[Any]:
        return to_dicts(rows)


def records_in(
    format: Format, rows: Iterable[Any] | pl.DataFrame, columns: Sequence[str] = ()
) -> Iterator[list[bytes]]:
    """Rows as a source of that format takes them, a few thousand at a time. Bytes are a record already."""
    if isinstance(rows, pl.DataFrame):
        rows = (row for part in rows.iter_slices(SLICE) for row in to_dicts(part))
    if isinstance(rows, Mapping | str | bytes) or not isinstance(rows, Iterable):
        raise DataError(f"Records are sent as a list or a frame, not as one {type(rows).__name__}. Put it in a list.")
    encode: Any = (msgspec.msgpack if format.binary else msgspec.json).Encoder(enc_hook=plain).encode
    if isinstance(format, Text):
        encode = _line
    elif isinstance(format, Csv):
        encode = partial(_csv_record, format, columns)
    remaining, before = iter(rows), 0
    while part := list(islice(remaining, SLICE)):
        records: list[bytes] = []
        try:
            records.extend(row if isinstance(row, bytes) else encode(row) for row in part)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise DataError(f"Row {before + len(records) + 1} cannot be sent as {format.name}: {error}.") from None
        yield records
        before += len(part)


def _line(row: Any) -> bytes:
    line = row.get(LINE) if isinstance(row, Mapping) else row
    if not isinstance(line, str):
        raise TypeError(f"give a string, or a dict with one under {LINE!r}")
    line = line.removesuffix("\n").removesuffix("\r")
    if "\n" in line or "\r" in line:
        raise ValueError("it has a line break. Send each line as a row, as from text.splitlines()")
    return line.encode()


def _csv_record(format: Csv, columns: Sequence[str], row: Any) -> bytes:
    fields = msgspec.to_builtins(row, enc_hook=plain)
    return format.encode(pl.DataFrame([[fields.get(name) for name in columns]], list(columns), orient="row"))[0]
