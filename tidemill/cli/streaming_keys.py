"""Which reducer a key goes to and where it stands there, as by Hadoop's partitioners and KeyFieldBasedComparator."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from tidemill.errors import SetupError
from tidemill.operators.lines import fields
from tidemill.operators.pairs import KEY, VALUE

PARTITION = "partition"
_POSITION = r"([1-9][0-9]{0,2})(?:\.([0-9]{1,6}))?[nr]*"
_OPTION = re.compile(rf"\s*(?:-[nr]+|-k\s*{_POSITION}(?:,{_POSITION})?)(?=\s|$)")

key = pl.col(KEY)


class KeyPart(NamedTuple):
    text: pl.Expr  # Null where the key ends before it.
    is_numeric: bool
    is_reversed: bool


def key_parts(options: str, separator: str) -> list[KeyPart]:
    """Of options such as `-k2,2nr -k1.3`. A lone `-n` or `-r` is for each part that has neither."""
    if rest := _OPTION.sub("", options).strip():
        raise SetupError(f"The key options {options!r} cannot be read at {rest!r}. Write them as in '-k2,2nr -k1,1'.")
    found = list(_OPTION.finditer(options))
    shared = "".join(each[0] for each in found if not each[1])
    parts = [(_span(separator, *(int(number or 0) for number in each.groups())), each[0]) for each in found if each[1]]
    flagged = [(text, own if set(own) & set("nr") else shared) for text, own in parts or [(key, "")] * bool(shared)]
    return [KeyPart(text, "n" in flags, "r" in flags) for text, flags in flagged]


class Order:
    """Keys that compare equal go by their bytes and then by their values, so every run gives the same output."""

    def __init__(self, parts: Sequence[KeyPart]) -> None:
        self._by = [(pl.col(PARTITION), False)]
        for text, is_numeric, is_reversed in parts:
            self._by += [(each, is_reversed) for each in (_as_number(text) if is_numeric else [text])]
        self._by += [(key, False), (pl.col(VALUE), False)]

    def sort(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        by, descending = zip(*self._by, strict=True)
        return pairs.sort(by, descending=descending, nulls_last=descending)


class Partitioner:
    """It hashes as Hadoop does, so that each part file has the keys that it would have there."""

    def __init__(self, count: int, parts: Sequence[KeyPart], by_fields: bool) -> None:
        self._count, self._seed = count, 0 if by_fields else 1
        self._hashed = pl.concat_str([part.text for part in parts], ignore_nulls=True) if by_fields and parts else key

    def place(self, pairs: pl.DataFrame) -> pl.DataFrame:
        numbers = np.zeros(pairs.height, np.uint32)
        if self._count > 1 and pairs.height:
            hashes = _java_hashes(pairs.select(self._hashed).to_series(), self._seed)
            numbers = (hashes & 0x7FFFFFFF) % np.uint32(self._count)
        return pairs.with_columns(pl.Series(PARTITION, numbers, pl.UInt32))


def _span(separator: str, first: int, first_character: int, last: int, last_character: int) -> pl.Expr:
    """Fields and characters count from 1. Zero stands for the start of `first`, or for the end of the key or `last`."""
    sizes = [each.str.len_chars().cast(pl.Int64) for each in fields(key, separator, max(first, last))]
    whole = key.str.len_chars().cast(pl.Int64)

    def start_of(field: int) -> pl.Expr:
        return pl.sum_horizontal(0, *sizes[: field - 1], ignore_nulls=False) + (field - 1) * len(separator)

    start = start_of(first) + max(first_character - 1, 0)
    end = (start_of(last) + (last_character or sizes[last - 1])).fill_null(whole) if last else whole
    return pl.when(start < whole).then(key.str.slice(start, (end - start).clip(0)))


def _as_number(text: pl.Expr) -> list[pl.Expr]:
    """Text that starts with no number is zero. The integer tells apart long numbers that one float stands for."""
    casts = ((r"^-?[0-9]*\.?[0-9]*", pl.Float64), (r"^-?[0-9]*", pl.Int128))
    numbers = (text.str.extract(pattern, 0).cast(dtype, strict=False).fill_null(0) for pattern, dtype in casts)
    return [pl.when(text.is_not_null()).then(number) for number in numbers]


def _java_hashes(texts: pl.Series, seed: int) -> np.ndarray:
    """The seed and then the signed bytes, as the digits of a number in base 31, modulo 2**32."""
    sizes = texts.str.len_chars().to_numpy().astype(np.int64)
    octets = np.frombuffer(texts.str.join().item().encode("latin-1"), np.int8).astype(np.uint32)
    ends = np.cumsum(sizes)
    powers = np.cumprod(np.r_[1, np.full(sizes.max(), 31)], dtype=np.uint32)
    terms = octets * powers[np.repeat(ends, sizes) - 1 - np.arange(len(octets))]
    totals = np.concatenate([np.zeros(1, np.uint32), np.cumsum(terms, dtype=np.uint32)])
    hashes: np.ndarray = totals[ends] - totals[ends - sizes] + powers[sizes] * np.uint32(seed)
    return hashes
