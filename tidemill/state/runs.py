"""A run is an immutable frame with one row per key, sorted by hash, or if it has groups, by order.

A newer run hides the same keys in older ones.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidemill.batch import HASH, ORDER

Indices: TypeAlias = NDArray[np.intp]

_GROWTH = 4  # Each run is at least this many times the next newer one, so there are few.
_COPIED_ROWS = 50_000


def find(run: pl.DataFrame, wanted: pl.DataFrame, among: Indices, keys: Sequence[str]) -> tuple[Indices, Indices]:
    """Which of the rows `among` in `wanted` have their key in the run, and at which of its rows."""
    if ORDER in run:
        orders = wanted[ORDER] if len(among) == wanted.height else wanted[ORDER].gather(among)
        at, same = _search(run, orders)
        return among[same], at[same]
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
            same &= _equal(run[key], at, wanted[key], among)
        found.append(among[same])
        places.append(at[same])
        among, at = among[~same], at[~same] + 1


def merge(runs: Sequence[pl.DataFrame], keys: Sequence[str]) -> pl.DataFrame:
    """One run for several, given newest first."""
    merged = runs[0]
    for older in runs[1:]:
        if ORDER in merged:
            at, same = _search(older, merged[ORDER])
            hidden, ranks = at[same], np.concatenate([2 * at, 2 * np.arange(older.height) + 1])
        else:
            hidden = find(older, merged, np.arange(merged.height), keys)[1]
            ranks = np.concatenate([merged[HASH].to_numpy(), older[HASH].to_numpy()])
        visible = np.ones(merged.height + older.height, bool)
        visible[merged.height + hidden] = False
        rows = np.flatnonzero(visible)
        places = pl.Series(rows[np.argsort(ranks[rows], kind="stable")].astype(np.uint32))
        # A column at a time, so that there is never a third copy of all.
        merged = pl.DataFrame([pl.concat([each, older[each.name]], rechunk=True).gather(places) for each in merged])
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


def _equal(ours: pl.Series, at: Indices, theirs: pl.Series, among: Indices) -> NDArray[np.bool_]:
    if len(at) == 1:  # A reader's one key is compared without a query.
        return np.array([ours.slice(int(at[0]), 1).equals(theirs.slice(int(among[0]), 1))])
    return ours.gather(at).eq_missing(theirs.gather(among)).to_numpy()


def _search(run: pl.DataFrame, orders: pl.Series) -> tuple[Indices, NDArray[np.bool_]]:
    """Where each order belongs in the run, and whether it is there."""
    at = run[ORDER].search_sorted(orders, "left").to_numpy().astype(np.intp)
    return at, run[ORDER].gather(at, null_on_oob=True).eq_missing(orders).to_numpy()
