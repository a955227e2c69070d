"""Reads a run, which is in hash order, in the order of its keys. Only a reader of a range makes it pay for that."""

import weakref
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import polars as pl

from tidemill.encoding import PAST, encode_keys
from tidemill.state.keys import KeyRange

_FEW_ROWS = 4096
_FENCE = 64
_MOST_ROWS = 100_000


class _Index(NamedTuple):
    places: pl.Series  # The run's rows, in key order.
    fences: list[bytes]  # Every so many keys.


_indexes: dict[int, _Index | None] = {}  # By the run's identity, for as long as it lives. None while it is built.
_builder = ThreadPoolExecutor(1, "tidemill-index")


def within(run: pl.DataFrame, keys: Sequence[str], wanted: KeyRange) -> Iterator[pl.DataFrame]:
    """At least the wanted rows. The range may narrow between one part and the next."""
    if run.height <= _FEW_ROWS or wanted == KeyRange():
        yield from run.iter_slices(_MOST_ROWS)
    elif index := _indexes.get(id(run)):
        yield from _by_index(run, index, wanted)
    else:  # Sorting takes ten times as long as looking through, so no reader waits for it.
        yield from _by_looking(run, keys, wanted)
        if id(run) not in _indexes:
            _indexes[id(run)] = None
            weakref.finalize(run, _indexes.pop, id(run), None)
            _builder.submit(_build, weakref.ref(run), keys)


def _by_index(run: pl.DataFrame, index: _Index, wanted: KeyRange) -> Iterator[pl.DataFrame]:
    places, fences = index
    fence, reach = max(0, bisect_left(fences, wanted.start) - 1), (wanted.rows or _MOST_ROWS) // _FENCE + 2
    while (end := len(fences) if wanted.end is None else bisect_left(fences, wanted.end)) > fence:
        end = min(end, fence + min(reach, _MOST_ROWS // _FENCE))
        yield run.gather(places[fence * _FENCE : end * _FENCE])
        fence, reach = end, 4 * reach


def _by_looking(run: pl.DataFrame, keys: Sequence[str], wanted: KeyRange) -> Iterator[pl.DataFrame]:
    for part in run.iter_slices(_MOST_ROWS):
        is_wanted = pl.lit(encode_keys(part, keys)).is_between(pl.lit(wanted.start), pl.lit(wanted.end or PAST), "left")
        if (rows := part.filter(is_wanted)).height:
            yield rows


def _build(living: Callable[[], pl.DataFrame | None], keys: Sequence[str]) -> None:
    if (run := living()) is not None:
        encoded = pl.concat(encode_keys(part, keys) for part in run.iter_slices(_MOST_ROWS)).rechunk()
        places = encoded.arg_sort()
        _indexes[id(run)] = _Index(places, encoded.gather(places.gather_every(_FENCE)).to_list())
