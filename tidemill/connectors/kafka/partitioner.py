"""Places keyed records as the Java client does: by the 32-bit Murmur2 of their key."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

_SEED, _MIX = np.uint32(0x9747B28C), np.uint32(0x5BD1E995)


def partitions_of(keys: pl.Series, count: int) -> NDArray[np.uint32]:
    sizes = keys.bin.size()
    hashes = np.empty(len(keys), np.uint32)
    # Keys of one length make a matrix, whose columns are hashed for all keys at once.
    for size in sizes.unique():
        chosen = sizes == size
        octets = keys.filter(chosen).bin.reinterpret(dtype=pl.Array(pl.UInt8, size)).to_numpy()
        hashes[chosen.to_numpy()] = _murmur2(octets)
    return (hashes & 0x7FFFFFFF) % np.uint32(count)


def _murmur2(octets: NDArray[np.uint8]) -> NDArray[np.uint32]:
    height, size = octets.shape
    padded = np.zeros((height, size // 4 * 4 + 4), np.uint8)
    padded[:, :size] = octets
    *words, tail = padded.view("<u4").T
    hashes: NDArray[np.uint32] = np.full(height, _SEED ^ np.uint32(size), np.uint32)
    for word in words:
        mixed = word * _MIX
        hashes = hashes * _MIX ^ (mixed ^ mixed >> 24) * _MIX
    if size % 4:
        hashes = (hashes ^ tail) * _MIX
    hashes = (hashes ^ hashes >> 13) * _MIX
    hashes ^= hashes >> 15
    return hashes
