"""Reads spans of a table with groups, in order. The cost follows what is read, however large a group is."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from tidemill.batch import END, LIMIT, ORDER, SLOT, START, Batch, total_before, weight

# Gives the first rows of each span, and for a span that has more, the order of the next.
Source: TypeAlias = Callable[[pl.DataFrame], tuple[Batch, pl.Series]]


def of_run(run: pl.DataFrame, columns: Sequence[str], spans: pl.DataFrame) -> tuple[Batch, pl.Series]:
    starts, ends = (run[ORDER].search_sorted(spans[edge], "left").to_numpy().astype(np.int64) for edge in (START, END))
    counts = np.clip(ends - starts, 0, spans[LIMIT].to_numpy())
    places = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    rows = run[list(columns)].gather(places).hstack([pl.Series(SLOT, np.repeat(spans[SLOT].to_numpy(), counts))])
    nexts = pl.Series(starts + counts).set(pl.Series(starts + counts >= ends), None)
    return rows, run[ORDER].gather(nexts)


def read(sources: Sequence[Source], spans: pl.DataFrame) -> Batch:
    """Each span's first live rows, with its slot. Of the sources, which come newest first, the first has the say."""
    found, reach = list[Batch](), 1
    while True:
        given = [source(spans.with_columns(pl.col(LIMIT) * reach)) for source in sources]
        filled = [rows for rows, _ in given if rows.height] or [given[0][0]]
        rows = pl.concat(filled)
        if len(filled) > 1:
            rows = rows.sort(ORDER, maintain_order=True).filter(pl.col(ORDER).ne_missing(pl.col(ORDER).shift()))
        rows = rows.filter(weight != 0)
        if all(nexts.null_count() == len(nexts) for _, nexts in given) and rows.height <= spans[LIMIT].min():  # type: ignore[operator]
            return pl.concat([*found, rows]).sort(ORDER) if found else rows

        # Beyond the first row that one source has not given, the rows of the others may be hidden.
        nexts = pl.DataFrame({f"{index}": nexts for index, (_, nexts) in enumerate(given)}).min_horizontal()
        spans = spans.with_columns(nexts.alias(START))
        known = rows.join(spans, SLOT, maintain_order="left").filter(
            pl.col(START).is_null() | (pl.col(ORDER) < pl.col(START))
        )
        found.append(known.filter(pl.col(LIMIT) > total_before(known[SLOT])).select(rows.columns))
        counts = np.bincount(found[-1][SLOT].to_numpy(), minlength=spans[SLOT].to_numpy().max() + 1)
        spans = spans.with_columns(pl.col(LIMIT) - counts[spans[SLOT].to_numpy()])
        spans, reach = spans.filter(pl.col(START).is_not_null(), pl.col(LIMIT) > 0), min(4 * reach, 1 << 16)
        if spans.is_empty():
            return pl.concat(found).sort(ORDER) if len(found) > 1 else found[0]
