"""Keyed rows for an operator: recent ones in runs, all older ones in the store.

A commit stores only its own run, in the journal. Rows are written behind, one per key, when the journal is long
or memory is short. That goes through them a slice per commit, and the last slice trims the journal.
Rows that keep changing would be stale as soon as written, so while they fit they are only journaled once more.
Runs always win over stored rows, so a crash between slices loses nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile
from typing import Any

import numpy as np
import polars as pl

from tidemill.batch import END, HASH, LIMIT, ORDER, SLOT, START, WEIGHT, Batch, weight
from tidemill.encoding import PAST
from tidemill.layout import Layout
from tidemill.state import ordered, runs, spans
from tidemill.state.frames import Frames
from tidemill.state.keys import KeyRange, Shards
from tidemill.state.placement import Placement
from tidemill.state.store import MAX_VALUE, Snapshot, Store, Writes, prefix
from tidemill.state.values import pack_rows, unpack_rows

JOURNAL_COMMITS = 256  # A journal is long with this many commits,
JOURNAL_REPEATS = 16  # or with each row this many times over.
SLICE_ROWS = 100_000
_JOURNAL_FRAMES = 4096
_MOST_SLICES = 512  # So that a write-behind ends long before the journal is full.
_FEWEST_ROWS = 1000
_PACKED_ROWS = 2000

_COMMIT = "_commit"  # Which of this table's commits put the row, counted from its opening.


@dataclass
class _WriteBehind:
    through: int | None  # The last commit that it covers; None if the rows only go to the journal again.
    frames: dict[int, int]  # How much of each shard's journal that is.
    reached: Any = None  # The hash or the order up to which it has come.


class Table:
    """After a failed commit, open the table again: this object is then ahead of the store."""

    def __init__(self, store: Store, name: str, layout: Layout, shards: Shards) -> None:
        self.schema, self.keys = layout.schema, layout.keys
        self.whole = len(shards.owned) == shards.count
        self._placement = Placement(layout, shards)
        self.place, self.prefix = self._placement.place, self._placement.prefix
        self._identity = (*layout.keys, *layout.within)
        self._view_bytes = 16 * (bool(layout.within) + sum(map(_text_values, self.schema.values())))
        self.runs: tuple[pl.DataFrame, ...] = ()
        self._store, self._shards = store, shards
        self._prefixes = [prefix(shard, f"rows/{name}") for shard in range(shards.count)]
        self._commit, self._written_through = 1, 0
        self._behind: _WriteBehind | None = None
        self._unjournaled: list[pl.DataFrame] = []
        self._journal_rows = self._replaced_rows = 0
        self.is_spilling = False  # Whether memory, rather than the journal, is why rows are written behind.

        snapshot = store.snapshot()
        # While no row is in the store alone, a key that the runs lack is new.
        self._all_resident = not any(next(snapshot.scan(self._prefixes[shard]), None) for shard in shards.owned)
        self._journals = {
            shard: Frames(store, shard, f"journal/{name}", _JOURNAL_FRAMES) for shard in sorted(shards.owned)
        }
        self._replay_journals(snapshot)

    def get(self, keys: pl.DataFrame) -> Batch:
        return self.lookup(self.runs, keys)

    def put(self, rows: Batch) -> None:
        self._unjournaled.append(rows)
        self._push(rows)

    def between(self, wanted: pl.DataFrame) -> Batch:
        columns = [*self.schema, ORDER]
        sources: list[spans.Source] = [partial(spans.of_run, run, columns) for run in self.runs]
        if wanted.is_empty() or (self._all_resident and not sources):
            return pl.DataFrame(schema={**self.schema, ORDER: pl.Binary, SLOT: pl.UInt32})
        if not self._all_resident:
            sources.append(self._stored_between)
        return spans.read(sources, wanted.select(SLOT, HASH, START, END, pl.col(LIMIT).cast(pl.Int64)))

    def earliest(self, limit: int) -> Batch:
        shards = pl.DataFrame({HASH: map(self._shards.first_hash, self._journals)}, {HASH: pl.UInt32})
        starts = self.prefix(shards, 0)
        ends = starts + pl.Series([PAST])
        return self.between(
            shards.with_row_index(SLOT).with_columns(starts.alias(START), ends.alias(END), pl.lit(limit).alias(LIMIT))
        )

    def rows(self) -> Batch:
        if self._all_resident and not self.runs:
            return pl.DataFrame(schema=self.schema)
        return pl.concat([pl.DataFrame(schema=self.schema), *self.scan(self.runs, self._store.snapshot(), KeyRange())])

    @property
    def row_bytes(self) -> int:
        return self.size // max(1, self._height)

    def flush(self, writes: Writes, memory: int) -> None:
        """Add to `writes` all that was put, and work toward fitting in `memory` bytes."""
        put = sum(rows.height for rows in self._unjournaled)
        for rows in self._unjournaled:
            self._journal(rows, writes)
        self._unjournaled.clear()
        size = self.size
        was_spilling, self.is_spilling = self.is_spilling, size > memory // 2
        if self._behind is None:
            frames = {shard: len(journal) for shard, journal in self._journals.items()}
            if max(frames.values(), default=0) >= JOURNAL_COMMITS or (
                self.is_spilling and self._mostly_unwritten(memory)
            ):
                self._behind = _WriteBehind(self._commit, frames)
            elif self._journal_rows > max(SLICE_ROWS, JOURNAL_REPEATS * self._height):
                self._behind = _WriteBehind(self._commit if self.is_spilling else None, frames)
        self._commit += 1
        if self._behind:
            # Slices are small beside the memory. Once steps are kept small for it, they also outpace what is put.
            fitting = max(_FEWEST_ROWS, memory * self._height // max(1, 16 * size))
            self._write_behind(self._behind, max(2 * put * was_spilling, min(SLICE_ROWS, fitting)), writes)
        if self.size > memory:
            self._evict(keep=0.75 * memory / self.size)

    @property
    def size(self) -> int:
        """The bytes of memory in use. Polars leaves out the 16 that each text value's view takes."""
        return sum(int(run.estimated_size()) + self._view_bytes * run.height for run in self.runs)

    @property
    def _height(self) -> int:
        return sum(map(len, self.runs))

    def lookup(self, view: Sequence[pl.DataFrame], keys: pl.DataFrame) -> Batch:
        """The live rows of distinct hashed keys, each with its key's slot, given the runs of some commit."""
        columns = self.schema.names()
        missing = np.ones(keys.height, bool)
        found = []
        for run in view:
            if not missing.any():
                break
            slots, places = runs.find(run, keys, np.flatnonzero(missing), self.keys)
            if len(slots):
                missing[slots] = False
                found.append(run[columns].gather(places).hstack([pl.Series(SLOT, slots.astype(np.uint32))]))
        sought = np.flatnonzero(missing) if not self._all_resident else missing[:0]
        for start in range(0, len(sought), _PACKED_ROWS):  # No reader is served while one part is converted.
            slots = sought[start : start + _PACKED_ROWS]
            values = self._store.get(self._store_keys(keys if len(slots) == keys.height else keys.gather(slots)))
            if stored := [slot for slot, value in zip(slots.tolist(), values, strict=True) if value]:
                found.append(
                    unpack_rows(filter(None, values), self.schema).hstack([pl.Series(SLOT, stored, pl.UInt32)])
                )
        rows = pl.concat(found or [pl.DataFrame(schema={**self.schema, SLOT: pl.UInt32})])
        return rows if rows[WEIGHT].to_numpy().all() else rows.filter(weight != 0)

    def scan(self, view: Sequence[pl.DataFrame], snapshot: Snapshot, wanted: KeyRange) -> Iterator[Batch]:
        """At least the wanted live rows, in no order, given the runs and the snapshot of one commit."""
        for newer in range(len(view)):
            for rows in ordered.within(view[newer], self.keys, wanted):
                yield self._not_in(view[:newer], rows).filter(weight != 0).select(self.schema.names())
        # Each shard has an even share of any range, so they are read side by side.
        starts = {} if self._all_resident else dict.fromkeys(self._journals, wanted.start)
        reach = (wanted.rows or SLICE_ROWS) // self._shards.count + 8
        while starts:
            reach, values = min(2 * reach, _PACKED_ROWS * 4 // len(starts) + 1), list[bytes]()
            for shard in list(starts):
                head = self._prefixes[shard]
                stored = ((key[len(head) :], value) for key, value in snapshot.scan(head, starts.pop(shard)))
                part = list(takewhile(lambda entry: not wanted.ends_before(entry[0]), islice(stored, reach)))
                values += (value for _, value in part)
                if len(part) == reach:
                    starts[shard] = part[-1][0] + b"\0"
            if values:
                yield self._not_in(view, self.place(unpack_rows(values, self.schema)))[self.schema.names()]

    def _stored_between(self, wanted: pl.DataFrame) -> tuple[Batch, pl.Series]:
        snapshot, entries, slots, nexts = self._store.snapshot(), list[tuple[bytes, bytes]](), list[int](), []
        heads = [self._prefixes[shard] for shard in self._shards.of(wanted[HASH])]
        for head, (slot, start, end, limit) in zip(heads, wanted[[SLOT, START, END, LIMIT]].iter_rows(), strict=True):
            stored = ((key[len(head) :], value) for key, value in snapshot.scan(head, start))
            part = list(takewhile(lambda entry: entry[0] < end, islice(stored, limit + 1)))  # noqa: B023
            nexts.append(part.pop()[0] if len(part) > limit else None)
            entries += part
            slots += [slot] * len(part)
        orders = pl.Series(ORDER, [order for order, _ in entries], pl.Binary)
        rows = unpack_rows((value for _, value in entries), self.schema)
        return rows.hstack([orders, pl.Series(SLOT, slots, pl.UInt32)]), pl.Series(nexts, dtype=pl.Binary)

    def _not_in(self, view: Sequence[pl.DataFrame], rows: pl.DataFrame) -> pl.DataFrame:
        absent = np.ones(rows.height, bool)
        for run in view:
            absent[runs.find(run, rows, np.flatnonzero(absent), self.keys)[0]] = False
        return rows.filter(pl.Series(absent))

    def _push(self, rows: Batch) -> None:
        if rows.height:
            run = rows.select(*self.schema, *self._placement.columns, pl.lit(self._commit, pl.UInt32).alias(_COMMIT))
            given = self._height + run.height
            self.runs = runs.push(runs.compact(run), self.runs, self.keys)
            self._replaced_rows += given - self._height
            if self._replaced_rows > self._height:  # Their text is still in the buffers.
                self.runs, self._replaced_rows = tuple(map(runs.compact, self.runs)), 0

    def _journal(self, rows: Batch, writes: Writes) -> None:
        self._journal_rows += rows.height
        for shard, part in self._shards.split(rows[[*self.schema, HASH]]).items():
            part.drop_in_place(HASH)
            self._journals[shard].append(part, writes)

    def _replay_journals(self, snapshot: Snapshot) -> None:
        waiting: list[pl.DataFrame] = []

        def push_waiting() -> None:
            rows = pl.concat(waiting)
            self._journal_rows += rows.height
            self._push(self.place(rows.unique(self._identity, keep="last") if self._identity else rows.tail(1)))
            waiting.clear()

        held = 0
        for journal in self._journals.values():
            for number in range(journal.extent.first, journal.extent.end):
                waiting.append(journal.read(number, snapshot))
                held += waiting[-1].height
                if held >= SLICE_ROWS:
                    push_waiting()
                    held = 0
        if waiting:
            push_waiting()

    def _mostly_unwritten(self, memory: int) -> bool:
        return self.size * self._unwritten_rows() > memory // 2 * self._height

    def _unwritten_rows(self) -> int:
        return sum(int((run[_COMMIT] > self._written_through).sum()) for run in self.runs)

    def _write_behind(self, behind: _WriteBehind, limit: int, writes: Writes) -> None:
        """The next slice ends where the first run has given its share of `limit`."""
        column, unwritten = self._placement.columns[-1], self._unwritten_rows()
        share = max(limit, unwritten // _MOST_SLICES) / max(1, unwritten)
        slices, ends = [], []
        for run in self.runs:
            places = np.flatnonzero(run[_COMMIT].to_numpy() > self._written_through)
            count = int(len(places) * share) + 1
            if behind.reached is not None:
                reached = run[column].search_sorted(pl.Series([behind.reached], dtype=run[column].dtype), "right")
                places = places[np.searchsorted(places, reached.item()) :]
            if len(places) > count:
                ends.append(run[column][int(places[count - 1])])
            slices.append((run, places))
        behind.reached = min(ends, default=None)
        if slices:
            merged = runs.merge([_up_to(run, places, column, behind.reached) for run, places in slices], self.keys)
            if behind.through is None:
                self._journal(merged, writes)
            else:
                for rows in merged.iter_slices(_PACKED_ROWS):
                    self._write_rows(rows, writes)
        if behind.reached is None:
            for shard, frames in behind.frames.items():
                for _ in range(frames):
                    self._journals[shard].trim_oldest(writes)
            self._written_through, self._behind, self._journal_rows = behind.through or self._written_through, None, 0
            self._forget_deleted()

    def _write_rows(self, rows: pl.DataFrame, writes: Writes) -> None:
        too_long = []
        entries = zip(self._store_keys(rows), pack_rows(rows[self.schema.names()]), rows[WEIGHT].to_list(), strict=True)
        for index, (key, value, live) in enumerate(entries):
            if live and len(key) + len(value) > MAX_VALUE:
                too_long.append(index)
            elif len(key) <= MAX_VALUE:
                writes.shards[key[0] << 8 | key[1]][key] = value if live else None
        if too_long:  # These stay in the journal, which cuts them into pieces.
            self._journal(rows.gather(too_long), writes)
            self._push(rows.gather(too_long))

    def _store_keys(self, rows: pl.DataFrame) -> list[bytes]:
        prefixes = map(self._prefixes.__getitem__, self._shards.of(rows[HASH]).tolist())
        return list(map(bytes.__add__, prefixes, self._placement.stored_keys(rows).to_list()))

    def _forget_deleted(self) -> None:
        """A delete that the store has need not hide anything, unless an older run still has the row."""
        if self.runs:
            oldest = self.runs[-1].filter((weight != 0) | (pl.col(_COMMIT) > self._written_through))
            self._replaced_rows += self.runs[-1].height - oldest.height
            self.runs = (*self.runs[:-1], oldest.rechunk()) if oldest.height else self.runs[:-1]

    def _evict(self, keep: float) -> None:
        """Drop the rows put longest ago, of those that the store has."""
        commits = np.concatenate([run[_COMMIT].to_numpy() for run in self.runs])
        through = min(self._written_through, int(np.quantile(commits, 1 - keep)))
        if through >= commits.min():
            kept = ((run, run.filter(pl.col(_COMMIT) > through)) for run in self.runs)
            self.runs = tuple(run if len(left) == len(run) else runs.compact(left) for run, left in kept if len(left))
            self._all_resident = False


def _up_to(run: pl.DataFrame, places: runs.Indices, column: str, last: Any) -> pl.DataFrame:
    if last is not None:
        end = run[column].search_sorted(pl.Series([last], dtype=run[column].dtype), "right").item()
        places = places[: np.searchsorted(places, end)]
    return run.gather(places)


def _text_values(dtype: Any) -> int:
    if isinstance(dtype, pl.Struct):
        return sum(_text_values(field.dtype) for field in dtype.fields)
    return _text_values(dtype.inner) if isinstance(dtype, pl.List) else int(dtype in (pl.String, pl.Binary))
