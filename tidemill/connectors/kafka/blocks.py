"""Finds the values in many small batches at once, so that no Python object is made for each record.

A record's length tells where the next one starts, so one batch cannot be searched in parallel. But many can be walked
side by side, a record of each per NumPy call. Whatever is unusual here is left to aiokafka's parser.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tidemill.batch import SLICE
from tidemill.connectors.records import Block

Places: TypeAlias = NDArray[np.intp]

SIDE_BY_SIDE = 48  # With fewer batches than this, NumPy's cost per call outweighs the gain.
_BATCH_HEADER = 61
_FEW_GAPS = 64

# What each two bytes mean as a zigzag varint. One that is longer reads as -1, as null does.
_PAIRS = np.arange(1 << 16)
_WIDTH = 1 + (_PAIRS >> 7 & 1)
_ZIGZAG = _PAIRS & 0x7F | (_WIDTH - 1) * (_PAIRS >> 8 & 0x7F) << 7
_TOO_LONG = _PAIRS & 0x8080 == 0x8080
_VALUE = np.where(_TOO_LONG, -1, _ZIGZAG >> 1 ^ -(_ZIGZAG & 1))
# From a length to the end of what it measures. One that is too long leads past any end.
_SPAN = np.where(_TOO_LONG, 1 << 30, _WIDTH + np.maximum(_VALUE, 0))


def blocks_of(
    fetched: memoryview, starts: Sequence[int], sizes: Sequence[int], counts: Sequence[int]
) -> Iterator[tuple[slice, Block | None]]:
    """Cut whole, uncompressed batches into runs, each with its values as a block if they could all be found."""
    data, ends = np.frombuffer(fetched, np.uint8), np.add(starts, sizes)
    records = _record_starts(data, np.array(starts), ends, np.array(counts))
    if records is None:
        yield slice(None), None
        return
    before = np.cumsum([0, *counts])
    step = max(1, SLICE // max(counts))
    for first in range(0, len(counts), step):
        last = min(first + step, len(counts))
        # Copied a run at a time, so that it stays in the processor's cache until it is decoded.
        run = data[starts[first] : ends[last - 1]].copy()
        yield slice(first, last), _block(run, records[before[first] : before[last]] - starts[first])


def _unaligned(data: NDArray[np.uint8], dtype: str) -> NDArray[Any]:
    """The number that starts at each byte."""
    return np.ndarray(len(data) - np.dtype(dtype).itemsize + 1, dtype, data, strides=(1,))


def _record_starts(data: NDArray[np.uint8], starts: Places, ends: Places, counts: Places) -> Places | None:
    pairs = _unaligned(data, "<u2")
    places = np.empty((counts.max() + 1, len(counts)), np.intp)
    places[0] = starts + _BATCH_HEADER
    last = np.full(len(counts), len(pairs) - 1)
    for here, following in pairwise(places):  # A batch that has run out walks on through whatever follows it.
        np.add(here, _SPAN.take(pairs[np.minimum(here, last)]), out=following)
    if (places[counts, np.arange(len(counts))] != ends).any():
        return None
    starts_by_batch: Places = places.T[np.arange(len(places)) < counts[:, None]]
    return starts_by_batch


def _block(data: NDArray[np.uint8], records: Places) -> Block | None:
    """A record is its length, attributes, time, offset, key, value and headers. All but values become newlines."""
    pairs = _unaligned(data, "<u2")
    try:
        at = records + (data.take(records) >> 7) + 2
        for _ in ("time", "offset"):
            while (more := data.take(at) > 0x7F).any():
                at += more
            at += 1
        at += _SPAN.take(pairs[at])
        pair = pairs[at]
    except IndexError:
        return None
    starts, lengths = at + _WIDTH.take(pair), _VALUE.take(pair)
    if lengths.min() < 1:
        return None
    ends = starts + lengths

    _blank(data, np.concatenate([[0], ends[:-1]]), starts)
    return Block(data[: ends[-1]], starts, ends)


def _blank(data: NDArray[np.uint8], starts: Places, ends: Places) -> None:
    """Fill gaps of at least four bytes with newlines: a word at each end, then inward."""
    sizes = ends - starts
    width = 8 if sizes.min() >= 8 else 4
    words, newlines = _unaligned(data, f"<u{width}"), int.from_bytes(b"\n" * width)
    words[ends - width] = newlines
    while True:
        words[starts] = newlines
        wider = np.flatnonzero(sizes > 2 * width)
        starts, sizes = starts.take(wider) + width, sizes.take(wider) - width
        if len(wider) <= _FEW_GAPS:
            break
    for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):  # Batch headers, mostly.
        data[start : start + size] = ord("\n")
