"""Hadoop Streaming's text: a line holds a key and a value, and a row is a line of cells."""

from collections.abc import Iterable, Iterator
from operator import mul
from typing import Any

import msgspec
import polars as pl

from tidemill.batch import WEIGHT, weight
from tidemill.operators.pairs import KEY, VALUE, PairColumn
from tidemill.operators.reduce import canonical
from tidemill.rows import DECODE_ERRORS, Decoded
from tidemill.schema import LINE, spell

TEXT_PAIRS = pl.Schema({KEY: pl.String(), VALUE: pl.String()})
_PIECE = 1 << 20  # In bytes.

line = pl.col(LINE)


def lines_of(text: str) -> pl.DataFrame:
    """Only a line feed ends a line, and the last needs none."""
    lines = pl.Series(LINE, [text.removesuffix("\n")]).str.split("\n").explode()
    return (lines if text else lines.clear()).to_frame()


def fields(text: pl.Expr, separator: str, count: int) -> list[pl.Expr]:
    """So many fields, then the rest. Those that it lacks are null."""
    parts = text.str.splitn(separator, count + 1)
    return [parts.struct[index] for index in range(count + 1)]


def split(separator: str = "\t", key_fields: int = 1) -> list[pl.Expr]:
    """Each line's key and value. A line with too few separators is all key."""
    *key, value = fields(line, separator, key_fields)
    return [pl.concat_str(key, separator=separator, ignore_nulls=True).alias(KEY), value.fill_null("").alias(VALUE)]


def joined(separator: str = "\t") -> pl.Expr:
    return pl.concat_str(KEY, VALUE, separator=separator).alias(LINE)


def text_of(rows: pl.DataFrame, each: pl.Expr, encoding: str = "utf-8") -> Iterator[bytes]:
    """A line for each row, as often as it weighs. It comes in pieces, since few rows may stand for very many."""
    lines = rows.select(each + "\n", weight if WEIGHT in rows else pl.lit(1).alias(WEIGHT))
    piece = (line.str.len_bytes().cast(pl.Int64) * weight).cum_sum() // _PIECE
    for part in lines.with_columns(piece=piece).partition_by("piece"):
        yield "".join(map(mul, part[LINE].to_list(), part[WEIGHT].to_list())).encode(encoding)


def cell(value: Any, forbidden: str) -> str:
    """Null is empty, and what is not text is written as in JSON. Raises if it has a forbidden character."""
    if type(value) is int:
        return str(value)
    if not isinstance(value, str):
        value = "" if value is None else value.decode() if isinstance(value, bytes) else _spelled(value)
    for character in forbidden:
        if character in value:
            name = "tab" if character == "\t" else "line break"
            raise ValueError(f"a script would misread {value!r:.80}, which has a {name}; replace that first")
    return str(value)


def line_of(row: dict[str, Any]) -> dict[str, str]:
    """A lone cell is handed over as it is. Of several, only the last may have a tab, as it shifts no other."""
    *others, last = row.values() or [None]
    return {LINE: "\t".join([*(cell(each, "\t\n") for each in others), cell(last, "\n" if others else "")])}


def parsed(pairs: pl.DataFrame, types: Iterable[PairColumn]) -> Decoded:
    """The reverse of `cell`, for the columns that have a declared type."""
    misfits = {}
    for column in types:
        if column.declared is None or column.dtype == pl.String:
            continue
        texts = pairs[column.name]
        typed = _typed(texts, column)
        for index in (typed.is_null() & (texts.str.strip_chars() != "")).arg_true():
            misfits[index] = f"the {column.name} {texts[index]!r:.80} is not {spell(column.dtype)}"
        pairs = pairs.with_columns(typed)
    return Decoded(pairs.with_columns(canonical(KEY, pairs.schema[KEY])), misfits)


def _typed(texts: pl.Series, column: PairColumn) -> pl.Series:
    """Null where it does not fit."""
    dtype = column.dtype
    if dtype.is_integer() or dtype.is_float():
        return texts.str.strip_chars().cast(dtype, strict=False)
    if dtype == pl.Binary:
        return texts.cast(dtype)
    is_json = dtype.is_nested() or dtype == pl.Boolean
    return column.convert([_from_json(text) if is_json else text for text in texts]).rows.to_series()


def _from_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except DECODE_ERRORS:
        return None


def _spelled(value: Any) -> str:
    if isinstance(value, float):
        return str(value)
    plain = msgspec.to_builtins(value)
    return plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()
