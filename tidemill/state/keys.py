"""The one encoding of keys, and the hash that places them. Both are part of the stored format and never change.

Bytes sort as their values do, with nulls last. A column is 0x02 if null, otherwise 0x01 and:

    numbers, times   big-endian with the sign flipped: 8 bytes, or 16 for Int128 and decimals
    text             UTF-8, with 0x00 as 0x00 0x01, then 0x00 0x00
    bytes            their hex, as text
    records          their fields in order
    lists            their items in order, then 0x00
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidemill.batch import HASH

HASHES = 1 << 32
_SIGN = np.uint64(1 << 63)
_NAN = np.uint64(0x7FF8 << 48)


def encode_keys(rows: pl.DataFrame, keys: Sequence[str]) -> pl.Series:
    """One byte string for each row."""
    return _join((_encode(rows[name]) for name in keys), rows.height)


def with_hash(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Add the 32-bit Murmur3 of each row's encoded key, and sort by it."""
    encoded = encode_keys(rows, keys).to_frame(HASH)
    hashes = encoded.select(pl.col(HASH)._mm3_hash()).to_series().to_numpy().view(np.uint32)
    # Sorting each hash with its row number is several times as fast as an argsort.
    packed = np.sort(hashes.astype(np.uint64) << np.uint64(32) | np.arange(rows.height, dtype=np.uint64))
    return rows.gather(packed.astype(np.uint32)).with_columns(pl.Series(HASH, (packed >> 32).astype(np.uint32)))


@dataclass
class KeyRange:
    """The encoded keys that a reader wants. It narrows the range as its page fills, and a scan skips the rest."""

    after: bytes = b""
    before: bytes | None = None

    def ends_before(self, key: bytes) -> bool:
        return self.before is not None and self.before <= key


@dataclass(frozen=True)
class Shards:
    """Each shard is an equal range of hashes, so rows in hash order are in shard order too."""

    count: int
    owned: frozenset[int]

    def of(self, hashes: pl.Series) -> NDArray[np.uint64]:
        shards: NDArray[np.uint64] = hashes.to_numpy().astype(np.uint64) * np.uint64(self.count) >> np.uint64(32)
        return shards

    def next_owned(self, start: int) -> int:
        """The first hash from `start` on that an owned shard has, or else the end of all hashes."""
        shard = min((each for each in self.owned if each >= start * self.count // HASHES), default=self.count)
        return max(start, -(-shard * HASHES // self.count))

    def split(self, rows: pl.DataFrame) -> dict[int, pl.DataFrame]:
        """Cut rows in hash order into each shard's part."""
        cuts = np.searchsorted(self.of(rows[HASH]), np.arange(self.count + 1, dtype=np.uint64)).tolist()
        sizes = np.diff(cuts).tolist()
        return {shard: rows.slice(cuts[shard], size) for shard, size in enumerate(sizes) if size}


def _join(parts: Iterable[pl.Series], height: int) -> pl.Series:
    joined = None
    for part in parts:
        joined = part if joined is None else joined + part
    return pl.repeat(b"", height, eager=True) if joined is None else joined


def _encode(column: pl.Series) -> pl.Series:
    encoded = _encode_present(column)
    if not column.null_count():
        return encoded
    return pl.select(pl.when(column.is_null()).then(pl.lit(b"\x02")).otherwise(encoded)).to_series()


def _encode_present(column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if dtype == pl.Null:
        return column.cast(pl.Binary)
    if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Binary):
        text = pl.first().bin.encode("hex") if dtype == pl.Binary else pl.first().cast(pl.String)
        framed = pl.concat_str(pl.lit("\x01"), text.str.replace_all("\0", "\0\x01", literal=True), pl.lit("\0\0"))
        return column.to_frame().select(framed.cast(pl.Binary)).to_series()
    if dtype == pl.Struct:
        return _join([pl.repeat(b"\x01", len(column), eager=True), *map(_encode, column.struct.unnest())], len(column))
    if isinstance(dtype, pl.List | pl.Array):
        lists = column.cast(pl.List(dtype.inner))
        items = iter(_encode(lists.explode(keep_nulls=False)).to_list())
        return pl.Series(
            [b"\x01%b\0" % b"".join(islice(items, size or 0)) for size in lists.list.len()], dtype=pl.Binary
        )
    return _encode_words(_ordered_words(column))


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


def _encode_words(words: list[NDArray[np.uint64]]) -> pl.Series:
    octets = [word.astype(">u8").view(np.uint8).reshape(-1, 8) for word in words]
    matrix = np.hstack([np.ones((len(words[0]), 1), np.uint8), *octets])
    return pl.Series(matrix).cast(pl.List(pl.UInt8)).cast(pl.Binary)
