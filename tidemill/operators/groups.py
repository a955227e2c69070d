"""What operators do alike with the groups of their partials, and with tables of weighted rows."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from tidemill.batch import END, HASH, LIMIT, SLOT, START, WEIGHT, Batch, items_of, weight
from tidemill.encoding import PAST
from tidemill.layout import Layout
from tidemill.operators.contract import Table

NO_LIMIT = 1 << 40


def grouped(rows: Batch, keys: Sequence[str]) -> tuple[pl.DataFrame, Batch]:
    """The distinct keys of rows in hash order, and the rows, a group after another, each with its group's slot."""
    names = [*keys, HASH]
    starts = _starts(rows, [HASH])
    if keys and not np.array_equal(starts, _starts(rows, names)):  # Some keys share a hash, and their rows may mingle.
        rows = rows.with_row_index(SLOT).sort(pl.col(SLOT).first().over(names), maintain_order=True)
        starts = _starts(rows, names)
    slots = pl.Series(SLOT, np.cumsum(starts, dtype=np.uint32) - np.uint32(1))
    return rows[names].filter(pl.Series(starts)), rows.with_columns(slots)


def listing(schema: pl.Schema, keys: Sequence[str], lists: Mapping[str, Mapping[str, pl.DataType]]) -> Layout:
    """A table with one row for each key, which holds lists of rows."""
    columns = {name: pl.List(pl.Struct(dict(rows))) for name, rows in lists.items()}
    return Layout(pl.Schema({**{name: schema[name] for name in keys}, **columns, WEIGHT: pl.Int64()}), tuple(keys))


def listed(stored: Batch, column: str) -> pl.DataFrame:
    """The rows in such lists, each with the slot of its key."""
    items, owners = items_of(stored[column])
    return items.struct.unnest().hstack([stored[SLOT].gather(owners)])


def add(table: Table, rows: Batch) -> None:
    """Add the weights of distinct placed rows to those that the table has."""
    before = table.get(rows)
    had = pl.zeros(rows.height, pl.Int64, eager=True).scatter(before[SLOT], before[WEIGHT])
    table.put(rows.with_columns(weight + had))


def spans_of(table: Table, groups: pl.DataFrame) -> pl.DataFrame:
    """For each hashed key, the span of its whole group. One without a slot gets its row's number."""
    starts = table.prefix(groups, 0)
    spans = (groups if SLOT in groups else groups.with_row_index(SLOT))[[SLOT, HASH]]
    return spans.with_columns(starts.alias(START), past(starts).alias(END), pl.lit(NO_LIMIT, pl.Int64).alias(LIMIT))


def past(prefixes: pl.Series) -> pl.Series:
    """What sorts after all orders that start so."""
    return prefixes + pl.Series([PAST])


def following(orders: pl.Series) -> pl.Series:
    """What sorts next after each order."""
    return orders + pl.Series([b"\0"])


def copies(rows: Batch) -> pl.DataFrame:
    """Each row as often as it weighs."""
    weights = rows[WEIGHT].to_numpy()
    return (rows if (weights == 1).all() else rows.gather(np.repeat(np.arange(rows.height), weights))).drop(WEIGHT)


def _starts(rows: Batch, columns: Sequence[str]) -> np.ndarray:
    starts = np.ones(rows.height, bool)
    starts[1:] = np.logical_or.reduce([rows[name][1:].ne_missing(rows[name][:-1]).to_numpy() for name in columns])
    return starts
