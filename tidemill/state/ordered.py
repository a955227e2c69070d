"""Reads a run, which is in hash order, in the order of its keys. Only a reader of a range makes it pay for that."""

import threading
import weakref
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from tidemill.encoding import encode_keys
from tidemill.state.keys import KeyRange

_FEW_ROWS = 4096
_FENCE = 64
_MOST_ROWS = 100_000


class _Index(NamedTuple):
    places: pl.Series  # The run's rows, in key order.
    fences: list[bytes]  # Every so many keys.


_indexes: dict[int, _Index] = {}  # By the run's identity, for as long as it lives.
_building = threading.Lock()


def within(run: pl.DataFrame, keys: Sequence[str], wanted: KeyRange) -> Iterator[pl.DataFrame]:
    """At least the wanted rows. The range may narrow between one part and the next."""
    if run.height <= _FEW_ROWS or wanted == KeyRange():
        yield from run.iter_slices(_MOST_ROWS)
        return
    places, fences = _index(run, keys)
    fence, reach = max(0, bisect_left(fences, wanted.start) - 1), (wanted.rows or _MOST_ROWS) // _FENCE + 2
    while (end := len(fences) if wanted.end is None else bisect_left(fences, wanted.end)) > fence:
        end = min(end, fence + min(reach, _MOST_ROWS // _FENCE))
        yield run.gather(places[fence * _FENCE : end * _FENCE])
        fence, reach = end, 4 * reach


def _index(run: pl.DataFrame, keys: Sequence[str]) -> _Index:
    if id(run) not in _indexes:
        with _building:
            if id(run) not in _indexes:
                encoded = pl.concat(encode_keys(part, keys) for part in run.iter_slices(_MOST_ROWS)).rechunk()
                places = encoded.arg_sort()
                _indexes[id(run)] = _Index(places, encoded.gather(places.gather_every(_FENCE)).to_list())
                weakref.finalize(run, _indexes.pop, id(run))
    return _indexes[id(run)]
