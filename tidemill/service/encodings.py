"""Rows as a reader asks for them: JSON, msgpack, CSV or Arrow."""

import json
import re
from typing import Any

import msgspec
import polars as pl

from tidemill.connectors.formats.json import to_json
from tidemill.objects import OBJECTS, TEXT, as_json_texts, from_python, holds_objects, simplest
from tidemill.rows import to_dicts
from tidemill.schema import map_dtype

JSON, MSGPACK, CSV, ARROW = "application/json", "application/msgpack", "text/csv", "application/vnd.apache.arrow.stream"
POLARS = "application/vnd.tidemill.polars"  # Arrow with Polars's own types, which other readers lack.
ARROW_END = b"\xff\xff\xff\xff\0\0\0\0"

_ACCEPTED = {
    **{each: each for each in (JSON, MSGPACK, CSV, ARROW, POLARS)},
    **dict.fromkeys(("*/*", "application/*"), JSON),
    **dict.fromkeys(("application/x-msgpack", "application/vnd.msgpack"), MSGPACK),
}
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def negotiate(accept: str) -> str | None:
    """The media type that the reader likes best, of those that there are."""
    offers: list[tuple[float, bool, int, str]] = []
    for offer in (accept or JSON).lower().split(","):
        name, quality = offer.partition(";")[0].strip(), re.search(r";\s*q=(\d(?:\.\d*)?)", offer)
        if name in _ACCEPTED and (weight := float(quality[1]) if quality else 1.0):
            offers.append((weight, "*" not in name, -len(offers), _ACCEPTED[name]))
    return max(offers)[-1] if offers else None


def as_json(rows: pl.DataFrame, cursor: str, following: str | None) -> bytes:
    listed = ",".join(to_json(rows, rows.columns).to_list())
    return f'{{"rows":[{listed}],"cursor":"{cursor}","next":{json.dumps(following)}}}'.encode()


def as_msgpack(rows: pl.DataFrame, cursor: str, following: str | None) -> bytes:
    """Its integers end at 64 bits, so a column with a larger one is text."""
    columns = []
    for column in rows:
        if holds_objects(column.dtype):  # As JSON has them.
            values = [json.loads(text, parse_int=_narrow) for text in as_json_texts(column)]
            columns.append(from_python(column.name, values))
            continue
        try:
            columns.append(column.cast(_with_wide_as(column.dtype, pl.Int64)))
        except pl.exceptions.InvalidOperationError:
            columns.append(column.cast(_with_wide_as(column.dtype, pl.String)))
    return msgspec.msgpack.encode({"rows": to_dicts(pl.DataFrame(columns)), "cursor": cursor, "next": following})


def as_csv(rows: pl.DataFrame, first: bool) -> bytes:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    names = pl.Series(rows.columns).str.replace(_FORMULA, "'${1}")
    cells = pl.DataFrame([_cells(column).alias(f"{index}") for index, column in enumerate(rows)])
    header = pl.DataFrame([names.to_list()], orient="row").write_csv(include_header=False) if first else ""
    return (header + cells.write_csv(include_header=False)).encode()


def as_arrow(rows: pl.DataFrame, first: bool, own_types: bool = False) -> bytes:
    """One part of a stream, which `ARROW_END` ends. Only the first has the schema."""
    if not own_types:
        rows = rows.with_columns(as_json_texts(column) for column in rows if holds_objects(column.dtype))
        rows = rows.cast({name: _with_wide_as(dtype, pl.Decimal(38, 0)) for name, dtype in rows.schema.items()})
    stream = rows.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()
    return stream[0 if first else 8 + int.from_bytes(stream[4:8], "little") : -len(ARROW_END)]


def _narrow(digits: str) -> int | str:
    return int(digits) if len(digits) <= 20 and -(1 << 63) <= int(digits) < 1 << 64 else digits


def _cells(column: pl.Series) -> pl.Series:
    column = simplest(column)
    if column.dtype == OBJECTS:  # Numbers among other values stay numbers.
        texts = (
            as_json_texts(column)
            .replace("null", None)
            .str.strip_chars('"')
            .zip_with(column.struct[TEXT].is_null(), column.struct[TEXT])
        )
        is_number = column.struct[TEXT].is_null() & texts.str.contains(r"^-?\d[\d.eE+-]*$")
        return texts.zip_with(is_number.fill_null(False), texts.str.replace(_FORMULA, "'${1}"))
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return column
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        as_in_json = to_json(column.to_frame("v"), ["v"]).str.strip_prefix('{"v":').str.strip_suffix("}")
        column = as_in_json.str.strip_chars('"').set(column.is_null(), None)
    return column.cast(pl.String).str.replace(_FORMULA, "'${1}")


def _with_wide_as(dtype: pl.DataType, other: Any) -> Any:
    return map_dtype(dtype, lambda leaf: other if leaf in (pl.Int128, pl.UInt128) else leaf)
