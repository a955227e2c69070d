"""The one encoding of keys. It is part of the stored format, and never changes.

Bytes sort as their values do, with nulls last. A column is 0x02 if null, otherwise 0x01 and:

    numbers, times   big-endian with the sign flipped: 8 bytes, or 16 for Int128 and decimals
    text             UTF-8, with 0x00 as 0x00 0x01, then 0x00 0x00
    bytes            their hex, as text
    records          their fields in order
    lists            their items in order, then 0x00

In a descending column, the bytes after the 0x01 are inverted.
"""

from collections.abc import Iterable, Mapping
from itertools import islice

import numpy as np
import polars as pl
from numpy.typing import NDArray

PAST = b"\xff"  # After some leading columns, this sorts past every key that starts with them.

_SIGN = np.uint64(1 << 63)
_NAN = np.uint64(0x7FF8 << 48)
_INVERTED = bytes(range(255, -1, -1))
_FRAMED_TEXT, _FRAMED_BYTES = (
    pl.concat_str(pl.lit("\x01"), text.str.replace_all("\0", "\0\x01", literal=True), pl.lit("\0\0")).cast(pl.Binary)
    for text in (pl.first().cast(pl.String), pl.first().bin.encode("hex"))
)


def encode_keys(rows: pl.DataFrame, keys: Iterable[str]) -> pl.Series:
    """One byte string for each row."""
    return _join((_encode(rows[name]) for name in keys), rows.height)


def encode_order(rows: pl.DataFrame, descending: Mapping[str, bool]) -> pl.Series:
    """The same for sorting, where an Enum goes by its categories' order rather than by their text."""
    columns = ((rows[name], down) for name, down in descending.items())
    return _join((_encode(_ranked(column), down) for column, down in columns), rows.height)


def _ranked(column: pl.Series) -> pl.Series:
    return column.to_physical() if column.dtype == pl.Enum else column


def as_binary(octets: NDArray[np.uint8]) -> pl.Series:
    """One byte string for each row of a matrix."""
    return pl.Series(octets).cast(pl.List(pl.UInt8)).cast(pl.Binary)


def _join(parts: Iterable[pl.Series], height: int) -> pl.Series:
    joined = None
    for part in parts:
        joined = part if joined is None else joined + part
    return pl.repeat(b"", height, eager=True) if joined is None else joined


def _encode(column: pl.Series, descending: bool = False) -> pl.Series:
    encoded = _encode_descending(column) if descending else _encode_present(column)
    if not column.null_count():
        return encoded
    return pl.select(pl.when(column.is_null()).then(pl.lit(b"\x02")).otherwise(encoded)).to_series()


def _encode_descending(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric() or column.dtype.is_temporal():
        return encode_words([~word for word in _ordered_words(column)])
    ascending = _encode_present(column).to_list()
    return pl.Series([key and b"\x01" + key[1:].translate(_INVERTED) for key in ascending], dtype=pl.Binary)


def _encode_present(column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if dtype == pl.Null:
        return column.cast(pl.Binary)
    if dtype == pl.String and len(column) == 1:  # A reader's one key, for which a query costs a fifth of the answer.
        return pl.Series([b"\x01%b\0\0" % (column.item() or "").encode().replace(b"\0", b"\0\x01")])
    if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Binary):
        return column.to_frame().select(_FRAMED_BYTES if dtype == pl.Binary else _FRAMED_TEXT).to_series()
    if dtype == pl.Struct:
        return _join([pl.repeat(b"\x01", len(column), eager=True), *map(_encode, column.struct.unnest())], len(column))
    if isinstance(dtype, pl.List | pl.Array):
        lists = column.cast(pl.List(dtype.inner))
        items = iter(_encode(lists.explode(keep_nulls=False)).to_list())
        return pl.Series(
            [b"\x01%b\0" % b"".join(islice(items, size or 0)) for size in lists.list.len()], dtype=pl.Binary
        )
    return encode_words(_ordered_words(column))


def _ordered_words(column: pl.Series) -> list[NDArray[np.uint64]]:
    """Unsigned words that sort as the numbers do, most significant first."""
    if column.dtype.is_float():
        floats = column.cast(pl.Float64).to_numpy() + 0.0  # Adding makes -0.0 into 0.0.
        bits = np.where(np.isnan(floats), _NAN, floats.view(np.uint64))
        return [np.where(bits & _SIGN, ~bits, bits | _SIGN)]
    numbers = column.to_physical().fill_null(strategy="zero")
    if numbers.dtype == pl.UInt64:
        return [numbers.to_numpy()]
    if numbers.dtype in (pl.Int128, pl.UInt128):
        word = pl.Series([1 << 64], dtype=numbers.dtype)
        high = (numbers // word).cast(pl.Int64 if numbers.dtype == pl.Int128 else pl.UInt64)
        return [*_ordered_words(high), (numbers % word).cast(pl.UInt64).to_numpy()]
    return [numbers.cast(pl.Int64).to_numpy().view(np.uint64) ^ _SIGN]


def encode_words(words: list[NDArray[np.uint64]]) -> pl.Series:
    octets = [word.astype(">u8").view(np.uint8).reshape(-1, 8) for word in words]
    matrix = np.hstack([np.ones((len(words[0]), 1), np.uint8), *octets])
    return as_binary(matrix)
