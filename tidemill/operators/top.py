"""The first rows of each group, in some order.

It keeps them apart from the rest, so a change beyond them costs one write, and a gap among them is filled by reading
on from where they end. Of a stream it keeps nothing else, since a row that has dropped out cannot return.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from tidemill.batch import (
    END,
    HASH,
    LIMIT,
    ORDER,
    SLOT,
    START,
    WEIGHT,
    Batch,
    collect,
    consolidate,
    lists_of,
    negate,
    no_origin,
    total_before,
    weight,
)
from tidemill.layout import Layout
from tidemill.operators.contract import MAIN, Context, Keyed, Show, Table
from tidemill.operators.groups import add, copies, following, grouped, listed, listing, past, spans_of

_FIRST, _ALL, _TIE, _AHEAD = "_rows", "all", "_tie", "_ahead"
_ROWS_PER_KEPT = 8


@dataclass(frozen=True, eq=False)
class Top(Keyed):
    heft = 4

    keys: tuple[str, ...]
    order: Mapping[str, bool]  # All other columns, and whether descending.
    ranked_by: int  # How many of them rank the rows. The rest only break ties.
    n: int
    ties: bool
    rank: str | None
    retracts: bool

    @property
    def _columns(self) -> list[str]:
        return [*self.keys, *self.order]

    def lift(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select(*self._columns, WEIGHT)

    def merge(self, partials: Batch) -> Batch:
        name, descending = next(iter(self.order.items()))
        dtype = partials.schema[name]
        if not self.retracts and (dtype.is_numeric() or dtype.is_temporal()) and self._has_large_groups(partials):
            by = pl.col(name)
            best = by.drop_nulls().top_k(self.n).min() if descending else by.drop_nulls().bottom_k(self.n).max()
            bound: pl.Expr = pl.when(by.count() >= self.n, *([by.is_not_nan().all()] if dtype.is_float() else [])).then(
                best
            )
            bound = bound.over(self.keys) if self.keys else bound
            partials = collect(partials.lazy().filter(bound.is_null() | (by >= bound if descending else by <= bound)))
        return super().merge(partials)

    def _has_large_groups(self, partials: Batch) -> bool:
        """Only then does a first cut by the first column save more than it costs."""
        groups = partials[list(self.keys)].hash_rows().approx_n_unique() if self.keys else 1
        return bool(partials.height > _ROWS_PER_KEPT * self.n * groups)  # type: ignore[operator]

    def layouts(self, partials: pl.Schema) -> Mapping[str, Layout]:
        return {MAIN: listing(partials, self.keys, {_FIRST: partials}), _ALL: Layout(partials, self.keys, self.order)}

    def step(self, partials: Batch, context: Context) -> Batch:
        everything = context.tables[_ALL]
        groups, partials = grouped(partials, self.keys)
        changes = everything.place(partials)
        if self.retracts:
            add(everything, changes)
        before = listed(context.table.get(groups), _FIRST)
        before = everything.place(before.with_columns(groups[HASH].gather(before[SLOT])))

        beyond = self._beyond(before, groups.height, everything)
        bounds = pl.lit(beyond.gather(changes[SLOT]))
        changes = changes.filter(bounds.is_null() | (pl.col(ORDER) < bounds))
        if changes.is_empty():
            return pl.DataFrame()
        touched = np.bincount(changes[SLOT].to_numpy(), minlength=groups.height) > 0
        before = before.filter(pl.Series(touched[before[SLOT].to_numpy()]))
        rows = consolidate([before, changes], [SLOT, HASH, ORDER, *self._columns])
        if self.retracts:
            wanted = groups.with_row_index(SLOT).with_columns(beyond.alias(START)).filter(pl.Series(touched))
            rows = pl.concat([rows, self._refill(rows, wanted, groups, everything).select(rows.columns)])
        after = self._with_ahead(rows.sort(ORDER), everything).filter(pl.col(_AHEAD) < self.n)

        first = lists_of(after[[*self._columns, WEIGHT]].to_struct(_FIRST), after[SLOT], groups.height)
        context.table.put(
            groups.with_columns(first, first.list.len().cast(pl.Int64).sign().alias(WEIGHT)).filter(pl.Series(touched))
        )
        old, new = self._output(self._with_ahead(before, everything)), self._output(after)
        return consolidate([negate(old), new], new.drop(WEIGHT).columns).with_columns(no_origin)

    def _beyond(self, first: Batch, groups: int, table: Table) -> pl.Series:
        """For each group, the least order that comes after its first rows. Null if it has no other rows."""
        last = first.filter(
            pl.col(SLOT).ne_missing(pl.col(SLOT).shift(-1)), weight + total_before(first[SLOT], first[WEIGHT]) >= self.n
        )
        orders = past(table.prefix(last, self.ranked_by)) if self.ties else following(last[ORDER])
        places = pl.repeat(None, groups, dtype=pl.UInt32, eager=True).scatter(last[SLOT], range(last.height))
        return orders.gather(places)

    def _refill(self, rows: Batch, wanted: pl.DataFrame, groups: pl.DataFrame, table: Table) -> Batch:
        """The next rows of the groups that have too few now."""
        held = np.bincount(rows[SLOT].to_numpy(), rows[WEIGHT].to_numpy(), groups.height).astype(np.int64)
        wanted = wanted.with_columns(pl.Series(LIMIT, self.n - held[wanted[SLOT].to_numpy()]))
        wanted = wanted.filter(pl.col(START).is_not_null(), pl.col(LIMIT) > 0)
        found = table.between(spans_of(table, wanted).with_columns(wanted[START], wanted[LIMIT]))
        found = found.with_columns(groups[HASH].gather(found[SLOT]))
        if not self.ties:
            return found
        last = found.unique(SLOT, keep="last")
        edges = following(last[ORDER]).alias(START), past(table.prefix(last, self.ranked_by)).alias(END)
        tied = table.between(spans_of(table, last).with_columns(edges))
        return pl.concat([found, tied.with_columns(groups[HASH].gather(tied[SLOT]))])

    def _with_ahead(self, rows: Batch, table: Table) -> Batch:
        """How many rows rank before each of these, which are in order."""
        rows = rows.with_columns(total_before(rows[SLOT], rows[WEIGHT]).alias(_AHEAD))
        if not self.ties:
            return rows
        return rows.with_columns(table.prefix(rows, self.ranked_by).alias(_TIE)).with_columns(
            pl.col(_AHEAD).min().over(_TIE)
        )

    def _output(self, rows: Batch) -> Batch:
        if not self.ties:
            rows = rows.with_columns(weight.clip(upper_bound=self.n - pl.col(_AHEAD)))
        if self.rank is None:
            return rows[[*self._columns, WEIGHT]]
        if not self.ties:
            rows = copies(rows)
            rows = rows.with_columns(total_before(rows[SLOT]).alias(_AHEAD), pl.lit(1, pl.Int64).alias(WEIGHT))
        return rows.select(*self._columns, (pl.col(_AHEAD) + 1).alias(self.rank), WEIGHT)

    def grows_with(self) -> str:
        if self.retracts:
            return "the rows of its input table"
        return f"each distinct {', '.join(self.keys)}" if self.keys else "the rows that tie" * self.ties

    def describe(self, show: Show) -> str:
        order = ", ".join(f"{name}{' descending' * down}" for name, down in self.order.items())
        options = f"{f' with ties in {self.ranked_by}' * self.ties}{f' as {self.rank}' * bool(self.rank)}"
        return f"top {self.n} by {order}{options} per {', '.join(self.keys)}".removesuffix(" per ")
