"""Joins. Each side's rows are kept by key, and a change of one side meets the rows of the other.

An outer join is an inner one in which a side with no rows for a key has one row of nulls instead.

What a change owes, its pairs with the other side, may be more than one commit can take. It is then stored with how
far it has got, and the key's later changes wait behind it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from tidemill.batch import (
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
    no_origin,
    size_of,
    weight,
)
from tidemill.layout import Layout
from tidemill.operators.contract import MAIN, Context, Keyed, Show, Table
from tidemill.operators.groups import NO_LIMIT, add, following, grouped, listed, listing, spans_of

How: TypeAlias = Literal["inner", "left", "right", "full", "semi", "anti"]

SIDE = "_side"  # 0 on a row of the left, and 1 on one of the right. Each has nulls in the other's columns.
_SIDES, _COUNTS = ("left", "right"), ("_left", "_right")
_WAITING, _ROWS, _SERIAL, _OWED = "waiting", "_rows", "_serial", "_owed"


@dataclass(frozen=True, eq=False)
class Join(Keyed):
    combines = False
    heft = 4

    keys: tuple[str, ...]
    columns: tuple[tuple[str, ...], tuple[str, ...]]  # Of each side.
    retracts: tuple[bool, bool]
    how: How

    def lift(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select(*self.keys, *self.columns[0], *self.columns[1], SIDE, WEIGHT)

    def merge(self, partials: Batch) -> Batch:
        return partials

    def layouts(self, partials: pl.Schema) -> Mapping[str, Layout]:
        def having(*names: str, **own: pl.DataType) -> pl.Schema:
            return pl.Schema({**{name: partials[name] for name in (*self.keys, *names)}, **own, WEIGHT: pl.Int64()})

        layouts = {MAIN: Layout(having(**dict.fromkeys(_COUNTS, pl.Int64())), self.keys)}
        for side, columns in enumerate(self.columns):
            # A row of a stream is never looked for again, so a number is enough to tell it from the others.
            own: dict[str, pl.DataType] = {} if self.retracts[side] and columns else {_SERIAL: pl.UInt64()}
            layouts[_SIDES[side]] = Layout(having(*columns, **own), self.keys, dict.fromkeys(own or columns, False))
        return layouts | {_WAITING: listing(partials, self.keys, {_ROWS: {**partials, _OWED: pl.Binary()}})}

    def step(self, partials: Batch, context: Context) -> Batch:
        return _Turn(self, partials, context).output()

    def due(self, tables: Mapping[str, Table]) -> int | None:
        return 0 if tables[_WAITING].rows().height else None

    def pads(self, side: int, counts: np.ndarray) -> np.ndarray:
        """Whether the side has a row of nulls, for keys with so many rows. In a semi join that stands for them all."""
        if self.how == "semi":
            return (counts > 0) & bool(side)
        is_outer = self.how in (("right", "full"), ("left", "full", "anti"))[side]
        return np.where(counts == 0, is_outer, False)

    def keeps(self, side: int) -> bool:
        return side == 0 or self.how not in ("semi", "anti")

    def needs(self, wanted: set[str], available: set[str]) -> set[str]:
        return {*wanted, *self.keys, SIDE}

    def grows_with(self) -> str:
        kinds = ["each row" if not retracts else "the rows" for retracts in self.retracts]
        right = f"{kinds[1]} of the right side" if self.keeps(1) else "the right side's distinct keys"
        return f"{kinds[0]} of the left side, and {right}"

    def describe(self, show: Show) -> str:
        return f"{self.how} join of {', '.join(self.columns[0])} with {', '.join(self.columns[1]) or 'keys'}"


class _Turn:
    """One step. A row is either queued, or applied to its side and owed to the other from some order on."""

    def __init__(self, join: Join, partials: Batch, context: Context) -> None:
        self._join, self._context, self._waiting = join, context, context.tables[_WAITING]
        rows = partials.with_columns(pl.lit(None, pl.Binary).alias(_OWED))
        if (waited := self._waiting.rows()).height:
            self._waiting.put(
                (waited := self._waiting.place(waited)).with_columns(weight * 0, pl.col(_ROWS).list.head(0))
            )
            earlier = listed(waited.with_row_index(SLOT), _ROWS)
            earlier = earlier.with_columns(waited[HASH].gather(earlier[SLOT])).select(rows.columns)
            rows = pl.concat([earlier, rows]).sort(HASH, maintain_order=True)
        self._groups, rows = grouped(rows, join.keys)
        self._queued, self._owed = rows.filter(pl.col(_OWED).is_null()), rows.filter(pl.col(_OWED).is_not_null())

        stored = context.table.get(self._groups)
        self._counts = np.zeros((2, self._groups.height), np.int64)
        self._counts[:, stored[SLOT].to_numpy()] = stored[list(_COUNTS)].to_numpy().T
        row_bytes = size_of(rows) // max(1, rows.height) + max(context.tables[name].row_bytes for name in _SIDES)
        self._budget = max(2 * partials.height, context.budget // max(1, row_bytes), 1)

    def output(self) -> Batch:
        join, given = self._join, [*self._pay(0), *self._pay(1)]
        for side in (0, 1):
            given += [*self._apply(side), *self._pay(side)]
        counts = dict(zip(_COUNTS, self._counts, strict=True))
        self._context.table.put(self._groups.with_columns(**counts, **{WEIGHT: np.sign(self._counts.sum(axis=0))}))
        if (left := pl.concat([self._owed, self._queued])).height:
            rows = lists_of(left.drop(HASH, SLOT).to_struct(_ROWS), left[SLOT], self._groups.height)
            self._waiting.put(
                self._groups.with_columns(rows, pl.lit(1, pl.Int64).alias(WEIGHT)).filter(rows.list.len() > 0)
            )
        columns = [*join.columns[0], *join.columns[1]]
        if not given:
            return pl.DataFrame()
        changes = pl.concat(each[[*columns, WEIGHT]] for each in given)
        return (consolidate([changes], columns) if (changes[WEIGHT] < 0).any() else changes).with_columns(no_origin)

    def _apply(self, side: int) -> Iterator[Batch]:
        """Take in the queued rows of keys that owe nothing."""
        join, other, context = self._join, 1 - side, self._context
        owing = self._by_slot(self._owed) > 0
        is_due = (self._queued[SIDE] == side) & pl.Series(~owing[self._queued[SLOT].to_numpy()])
        rows, self._queued = self._queued.filter(is_due), self._queued.filter(~is_due)
        if join.retracts[side]:
            rows = consolidate([rows], rows.drop(WEIGHT).columns).select(rows.columns)
        if rows.is_empty():
            return
        padded = join.pads(side, self._counts[side])
        self._counts[side] += self._by_slot(rows, rows[WEIGHT])
        table = context.tables[_SIDES[side]]
        if not join.keeps(side):
            rows = rows.clear()
        elif join.retracts[side]:
            add(table, table.place(rows))
        else:
            serials = (context.serial << 26) + np.arange(rows.height, dtype=np.uint64)
            table.put(table.place(rows.with_columns(pl.Series(_SERIAL, serials))))
        yield rows.filter(pl.Series(join.pads(other, self._counts[other])[rows[SLOT].to_numpy()]))

        signs = join.pads(side, self._counts[side]).astype(np.int64) - padded
        pads = self._groups.with_row_index(SLOT).with_columns(pl.Series(WEIGHT, signs)).filter(weight != 0)
        rows = pl.concat([rows, pads.with_columns(pl.lit(side, pl.UInt8).alias(SIDE))], how="diagonal")
        meets = (self._counts[other] > 0) & join.keeps(other)
        owed = rows.filter(pl.Series(meets[rows[SLOT].to_numpy()])).with_columns(pl.lit(b"").alias(_OWED))
        self._owed = pl.concat([self._owed, owed])

    def _pay(self, side: int) -> Iterator[Batch]:
        """Pair owed rows with the other side's for as long as the budget lasts, the cheapest keys first."""
        owed, other = self._owed.filter(pl.col(SIDE) == side), 1 - side
        if owed.is_empty() or self._budget <= 0:
            return
        sizes = self._by_slot(owed)
        costs = sizes * self._counts[other]
        cheapest = np.argsort(costs, kind="stable")
        left = np.empty_like(costs)
        left[cheapest] = self._budget - (np.cumsum(costs[cheapest]) - costs[cheapest])
        limits = np.where(costs <= left, NO_LIMIT, np.where(left > 0, np.maximum(1, left // np.maximum(1, sizes)), 0))

        table = self._context.tables[_SIDES[other]]
        keys = owed.unique(SLOT, maintain_order=True)
        spans = spans_of(table, keys).with_columns(
            pl.max_horizontal(START, keys[_OWED]).alias(START), pl.Series(LIMIT, limits[keys[SLOT].to_numpy()])
        )
        found = table.between(spans.filter(pl.col(LIMIT) > 0))
        theirs = found.lazy().select(SLOT, *self._join.columns[other], weight.alias(_ROWS))
        pairs = owed.lazy().select(SLOT, *self._join.columns[side], WEIGHT).join(theirs, SLOT)
        yield (paired := collect(pairs.with_columns(weight * pl.col(_ROWS))))
        self._budget -= paired.height

        is_paid = self._by_slot(found) < limits
        unpaid = owed.filter(pl.Series(~is_paid[owed[SLOT].to_numpy()]))
        if unpaid.height:
            last = found.unique(SLOT, keep="last")
            reached = pl.col(SLOT).replace_strict(last[SLOT], following(last[ORDER]), default=pl.col(_OWED))
            unpaid = unpaid.with_columns(reached.alias(_OWED)) if last.height else unpaid
        self._owed = pl.concat([self._owed.filter(pl.col(SIDE) != side), unpaid])

    def _by_slot(self, rows: Batch, amounts: pl.Series | None = None) -> np.ndarray:
        weights = None if amounts is None else amounts.to_numpy()
        return np.bincount(rows[SLOT].to_numpy(), weights, self._groups.height).astype(np.int64)
