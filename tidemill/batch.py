"""The one type on every edge: a Polars frame with a weight. An insert weighs +1, a delete -1, an update is both."""

from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from io import BytesIO
from typing import TypeAlias, TypeVar

import numpy as np
import polars as pl

from tidemill.errors import CodeError, StateError

Batch: TypeAlias = pl.DataFrame

WEIGHT = "_weight"
ORIGIN = "_origin"  # The record that a row came from, by its index among those read together. Null after a shuffle.
HASH = "_hash"  # The fixed hash of a row's key, from the shuffle on.
ORDER = "_order"  # In a table with groups: the hash, the group and what orders it, as bytes that sort.
START, END, LIMIT = "_start", "_end", "_limit"  # A span of orders, and how many of its rows are wanted.
ARRIVAL = "_arrival"  # A row's place in the input, for the steps to which order matters.
SLOT = "_slot"  # Which of the keys asked for a stored row answers.
ID = "_id"  # Stands in for the key of a served row that has none.
DELETED = "_deleted"  # On a record of a table source.
PLACE = "_place"  # Keeps the rows that a function gave in their order.
CARRIED = (WEIGHT, ORIGIN)
SLICE = 4096  # Rows whose Python objects stay in the processor's cache together.

weight = pl.col(WEIGHT)
no_origin = pl.lit(None, pl.UInt32).alias(ORIGIN)

# A panic in Polars is no Exception.
CODE_ERRORS = (Exception, pl.exceptions.PanicException)

Items = TypeVar("Items", pl.DataFrame, list[object])
Result = TypeVar("Result")


def collect(rows: pl.LazyFrame, groups: int = 0) -> Batch:
    """The streaming engine costs four times as much per call, but half as much per row where `groups` are many."""
    return rows.collect(engine="streaming" if groups > 100_000 else "in-memory")


def inserts(rows: pl.DataFrame, constants: Iterable[pl.Expr] = ()) -> Batch:
    """Weigh freshly read rows, and number them as their own origins."""
    return rows.with_columns(*constants, pl.lit(1, pl.Int64).alias(WEIGHT)).with_row_index(ORIGIN)


def size_of(batch: Batch) -> int:
    """About what it takes in memory. Polars leaves out the 16 bytes of each text value's view."""
    return int(batch.estimated_size()) + 16 * batch.height


def free_name(name: str, taken: Container[str]) -> str:
    """A name for a column of our own, beside the user's."""
    return free_name(f"{name}_", taken) if name in taken else name


def negate(batch: Batch) -> Batch:
    return batch.with_columns(-weight)


def consolidate(batches: Iterable[Batch], columns: Sequence[str]) -> Batch:
    """Add batches: equal rows pool their weights, and rows that cancel vanish."""
    pooled = pl.concat(batch.lazy().select(*columns, WEIGHT) for batch in batches)
    summed = pooled.group_by(columns, maintain_order=True).agg(weight.sum()) if columns else pooled.sum()
    return collect(summed.filter(weight != 0))


def total_before(groups: pl.Series, amounts: pl.Series | None = None) -> pl.Series:
    """For each row, the total of the earlier rows of its group, whose rows stand together. By default each is 1."""
    each = np.ones(len(groups), np.int64) if amounts is None else amounts.to_numpy()
    before, numbers = np.cumsum(each) - each, groups.to_numpy()
    is_first = np.concatenate([[True], numbers[1:] != numbers[:-1]])[: len(numbers)]
    return pl.Series(before - before[np.maximum.accumulate(np.where(is_first, np.arange(len(numbers)), 0))])


def lists_of(items: pl.Series, owners: pl.Series, count: int) -> pl.Series:
    """One list for each of `count` owners, which are numbered from 0, with its items in their order."""
    numbers = owners.to_numpy()
    if (numbers[1:] < numbers[:-1]).any():
        items = items.gather(np.argsort(numbers, kind="stable"))
    # Lists of places are filled in one call, which is ten times as fast as grouping the items.
    ends = pl.Series(np.cumsum(np.bincount(numbers, minlength=count)))
    places = pl.int_ranges(ends.shift(fill_value=0), ends, dtype=pl.UInt32, eager=True)
    return places.list.eval(pl.element().map_batches(items.gather, items.dtype, is_elementwise=True)).alias(items.name)


def items_of(lists: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The reverse: all items, and the owner of each."""
    owners = np.repeat(np.arange(len(lists), dtype=np.uint32), lists.list.len().fill_null(0).to_numpy())
    return lists.explode(empty_as_null=False, keep_nulls=False), pl.Series(SLOT, owners)


def isolate(
    function: Callable[[Items], Result], items: Items, start: int = 0
) -> Iterable[tuple[int, Result | BaseException]]:
    """Apply `function` to all items, halving where it fails.

    Yields, in order, the index where each part starts, with its result or the error of its single item.
    """
    try:
        result = function(items)
    except CodeError:  # It is explained already, and is about no one item.
        raise
    except CODE_ERRORS as error:
        half = len(items) // 2
        if half:
            yield from isolate(function, items[:half], start)
            yield from isolate(function, items[half:], start + half)
        else:
            yield start, error
    else:
        yield start, result


def to_arrow(rows: pl.DataFrame) -> bytes:
    """The stored form of a frame: its row count, since a cut stream reads without error, then Arrow."""
    buffer = BytesIO()
    buffer.write(rows.height.to_bytes(4))
    compress = rows.height > 32
    rows.write_ipc_stream(
        buffer, compression="lz4" if compress else "uncompressed", compat_level=pl.CompatLevel.oldest()
    )
    return buffer.getvalue()


def from_arrow(stored: bytes) -> pl.DataFrame:
    with suppress(*CODE_ERRORS):
        rows = pl.read_ipc_stream(stored[4:])
        if rows.height == int.from_bytes(stored[:4]):
            return rows
    raise StateError("Stored rows are damaged or cut short. Rebuild the job from its input with `tidemill reset`.")
