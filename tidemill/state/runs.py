"""A run is an immutable frame with one row per key, in hash order. A newer run hides the same keys in older ones."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidemill.batch import HASH

Indices: TypeAlias = NDArray[np.intp]

_GROWTH = 4  # Each run is at least this many times the next newer one, so there are few.
_COPIED_ROWS = 50_000


def find(run: pl.DataFrame, wanted: pl.DataFrame, among: Indices, keys: Sequence[str]) -> tuple[Indices, Indices]:
    """Which of the rows `among` in `wanted` have their key in the run, and at which of its rows."""
    held, sought = run[HASH].to_numpy(), wanted[HASH].to_numpy()
    at = np.searchsorted(held, sought[among])
    found, places = [among[:0]], [at[:0]]
    while True:  # Goes round again only for keys that share a hash.
        candidate = at < len(held)
        candidate[candidate] = held[at[candidate]] == sought[among[candidate]]
        among, at = among[candidate], at[candidate]
        if not len(among):
            return np.concatenate(found), np.concatenate(places)
        same = np.ones(len(among), bool)
        for key in keys:
            same &= run[key].gather(at).eq_missing(wanted[key].gather(among)).to_numpy()
        found.append(among[same])
        places.append(at[same])
        among, at = among[~same], at[~same] + 1


def merge(runs: Sequence[pl.DataFrame], keys: Sequence[str]) -> pl.DataFrame:
    """One run for several, given newest first."""
    merged = runs[0]
    for older in runs[1:]:
        visible = np.ones(merged.height + older.height, bool)
        visible[merged.height + find(older, merged, np.arange(merged.height), keys)[1]] = False
        both = pl.concat([merged, older], rechunk=True)
        rows = np.flatnonzero(visible)
        merged = both.gather(rows[np.argsort(both[HASH].to_numpy()[rows], kind="stable")])
    return merged


def push(run: pl.DataFrame, runs: Sequence[pl.DataFrame], keys: Sequence[str]) -> tuple[pl.DataFrame, ...]:
    """Put a run before others, merging while it is not much smaller than the next."""
    while runs and run.height * _GROWTH > runs[0].height:
        run, runs = merge([run, runs[0]], keys), runs[1:]
    return (run, *runs)


def compact(run: pl.DataFrame) -> pl.DataFrame:
    """Copy text out of its buffers. Polars keeps a whole buffer alive for as long as one value points into it."""
    shared = [name for name, dtype in run.schema.items() if not (dtype.is_numeric() or dtype.is_temporal())]
    if shared and run.height:
        parts = run[shared].iter_slices(_COPIED_ROWS)
        arrows = (part.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue() for part in parts)
        run = run.with_columns(pl.concat(map(pl.read_ipc_stream, arrows)).get_columns())
    return run.rechunk()


def between(run: pl.DataFrame, low: int, high: int) -> pl.DataFrame:
    """The rows whose hash is at least `low` and below `high`."""
    hashes = run[HASH].to_numpy()
    start, end = np.searchsorted(hashes, np.uint32(low)), np.searchsorted(hashes, np.uint32(high - 1), side="right")
    return run.slice(int(start), int(end - start))
