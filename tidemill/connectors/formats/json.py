"""JSON, one object per record. Written out, bytes are base64, times are RFC 3339, and NaN and infinity are null."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import polars as pl

from tidemill.connectors.formats.base import Format, utf8_failures
from tidemill.connectors.records import Block
from tidemill.objects import as_json_texts, holds_objects, simplest
from tidemill.rows import DECODE_ERRORS, Decoded, RowType
from tidemill.schema import has_leaf


@dataclass(frozen=True)
class Json(Format):
    reads_blocks = True

    def decode(self, values: list[Any], row_type: RowType, header: bytes | None, columns: Sequence[str]) -> Decoded:
        rows, failures = row_type.decode(msgspec.json.Decoder(row_type.struct).decode, values)
        for index in failures:
            if (values[index] or b"").strip()[:2] in (b"[", b"[{", b"{"):
                failures[index] += "; a record is one object on one line, which `jq -c '.[]'` makes of an array"
        return Decoded(rows, failures | utf8_failures(values))

    def decode_block(self, block: Block, row_type: RowType) -> Decoded | None:
        """msgspec ignores where records end, but `}`, a newline and `{` cannot occur within one JSON value.

        So if every record is in braces and there are as many values as records, each record is exactly one value.
        """
        data, starts, ends = block
        if (data.take(starts) != ord("{")).any() or (data.take(ends - 1) != ord("}")).any():
            return None
        try:
            if data.max() > 0x7F:
                str(data.data, "utf-8")
            structs = msgspec.json.Decoder(row_type.struct).decode_lines(data.data)
        except DECODE_ERRORS:
            return None
        decoded = row_type.to_columns(structs, {}) if len(structs) == len(starts) else None
        return None if decoded is None or decoded.failures else decoded

    def encode(self, rows: pl.DataFrame) -> list[bytes]:
        return to_json(rows, rows.columns).cast(pl.Binary).to_list()


def to_json(rows: pl.DataFrame, columns: Sequence[str]) -> pl.Series:
    """Each row as the text of an object."""
    if not columns:
        return pl.repeat("{}", rows.height, eager=True)
    if (encoder := _encoder(tuple(zip(rows.columns, rows.dtypes, strict=True)), tuple(columns))) is not None:
        return rows.select_seq(encoder).to_series()
    rows = rows.with_columns(simplest(rows[name]) for name in columns)
    if not any(holds_objects(rows[name].dtype) for name in columns):
        return to_json(rows, columns)
    members = (pl.lit(_member(rows[name])) for name in columns)
    return pl.select(pl.concat_str(pl.lit("{"), pl.concat_str(members, separator=","), pl.lit("}"))).to_series()


@lru_cache(1024)
def _encoder(schema: tuple[tuple[str, pl.DataType], ...], columns: tuple[str, ...]) -> pl.Expr | None:
    """None if there are untyped values, which Polars cannot write."""
    places = {name: (place, dtype) for place, (name, dtype) in enumerate(schema)}
    if any(holds_objects(places[name][1]) for name in columns):
        return None
    return pl.struct(
        _writable(pl.nth(places[name][0]), places[name][1]).alias(name) for name in columns
    ).struct.json_encode()


def _member(column: pl.Series) -> pl.Series:
    if holds_objects(column.dtype):
        return f"{msgspec.json.encode(column.name).decode()}:" + as_json_texts(column)
    return to_json(column.to_frame(), [column.name]).str.strip_prefix("{").str.strip_suffix("}")


def _needs_help(dtype: pl.DataType) -> bool:
    return dtype == pl.Binary or (isinstance(dtype, pl.Datetime) and dtype.time_zone is None)


def _writable(value: pl.Expr, dtype: Any) -> pl.Expr:
    if not has_leaf(dtype, _needs_help):
        return value
    if isinstance(dtype, pl.Struct):
        fields = (_writable(pl.field(field.name), field.dtype).alias(field.name) for field in dtype.fields)
        return value.struct.with_fields(fields)
    if isinstance(dtype, pl.List | pl.Array):
        return value.cast(pl.List(dtype.inner)).list.eval(_writable(pl.element(), dtype.inner))
    return value.bin.encode("base64") if dtype == pl.Binary else value.dt.replace_time_zone("UTC")
