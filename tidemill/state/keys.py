"""The hash that places keys in shards. It is part of the stored format, and never changes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidemill.batch import HASH
from tidemill.encoding import encode_keys

HASHES = 1 << 32
ENCODED = "_sort"
_MURMUR = pl.first()._mm3_hash()


def hashes_of(rows: pl.DataFrame, keys: Sequence[str]) -> NDArray[np.uint32]:
    """The 32-bit Murmur3 of each row's encoded key."""
    return keys_of(rows, keys).to_frame().select(_MURMUR).to_series().to_numpy().view(np.uint32)


def keys_of(rows: pl.DataFrame, keys: Sequence[str]) -> pl.Series:
    """A reader's keys come encoded already, since they are needed twice."""
    return rows[ENCODED] if ENCODED in rows else encode_keys(rows, keys)


def with_hash(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Add the hash, and sort by it. Rows with the same one keep their order."""
    hashes = hashes_of(rows, keys)
    if rows.height == 1:
        return rows.hstack([pl.Series(HASH, hashes)])
    # Sorting each hash with its row number is several times as fast as an argsort.
    packed = np.sort(hashes.astype(np.uint64) << np.uint64(32) | np.arange(rows.height, dtype=np.uint64))
    return rows.gather(packed.astype(np.uint32)).hstack([pl.Series(HASH, (packed >> 32).astype(np.uint32))])


@dataclass
class KeyRange:
    """The encoded keys that a reader wants. It narrows the range as its page fills, and a scan skips the rest."""

    start: bytes = b""
    end: bytes | None = None
    rows: int | None = None  # How many fill the page, if it is filled from one end of the range.
    backward: bool = False

    def ends_before(self, key: bytes) -> bool:
        return self.end is not None and self.end <= key


@dataclass(frozen=True)
class Shards:
    """Each shard is an equal range of hashes, so rows in hash order are in shard order too."""

    count: int
    owned: frozenset[int]

    def of(self, hashes: pl.Series) -> NDArray[np.uint64]:
        shards: NDArray[np.uint64] = hashes.to_numpy().astype(np.uint64) * np.uint64(self.count) >> np.uint64(32)
        return shards

    def first_hash(self, shard: int) -> int:
        return -(-shard * HASHES // self.count)

    def split(self, rows: pl.DataFrame) -> dict[int, pl.DataFrame]:
        """Cut rows in hash order into each shard's part."""
        cuts = np.searchsorted(self.of(rows[HASH]), np.arange(self.count + 1, dtype=np.uint64)).tolist()
        sizes = np.diff(cuts).tolist()
        return {shard: rows.slice(cuts[shard], size) for shard, size in enumerate(sizes) if size}
