"""Decides which of a commit's changes each query keeps for its readers."""

import math
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from tidemill.batch import HASH, WEIGHT, Batch, consolidate
from tidemill.state.history import History, Retention
from tidemill.state.keys import Shards, with_hash
from tidemill.state.store import Store, Writes
from tidemill.stream.options import Setup
from tidemill.stream.plan import REJECTED, Query

HOUR = 3_600_000
STREAM_BYTES = 256 << 20  # For each shard that is in use, which is one for each worker.
TABLE_BYTES = 256 << 20  # For all shards together.
LARGE_COMMIT = 100_000  # In changes. Keeping such a one for a table slows the job, so it takes a subscriber.
_FOR_SUBSCRIBERS = 60_000  # How long a query without history keeps its changes, while it has any.
_FRAME_ROWS = 20_000


class Histories:
    def __init__(self, setup: Setup, store: Store, shards: Shards) -> None:
        self._queries, self._shards, self._clock = setup.plan.queries, shards, setup.options.clock
        self.stated = {name: _retention(query, setup, shards) for name, query in self._queries.items()}
        self.of = {
            name: History(store, name, shards, each._replace(milliseconds=each.milliseconds or _FOR_SUBSCRIBERS))
            for name, each in self.stated.items()
        }
        self._watched_until: dict[str, float] = {}
        for name, history in self.of.items():  # Before this recovery it may have had subscribers, who will be back.
            if any(extent.end for extent in history.extents.values()) and not setup.options.once:
                self.watch(name)

    def watch(self, name: str) -> None:
        """Someone has a cursor, and may come back with it for as long as the history lasts."""
        self._watched_until[name] = self._clock() + max(_FOR_SUBSCRIBERS, self.of[name].retention.milliseconds)

    def keep(self, changes: Mapping[str, Sequence[Batch]], now: int, writes: Writes) -> None:
        """`writes` has the tables' rows already."""
        for name, history in self.of.items():
            query, is_watched = self._queries[name], now < self._watched_until.get(name, 0)
            is_kept = is_watched or self.stated[name].milliseconds > 0
            if batches := changes.get(name):
                if not is_kept or (query.view and not is_watched and sum(map(len, batches)) > LARGE_COMMIT):
                    shards = list(writes.shards) if query.view else [min(self._shards.owned)]
                    history.append(dict.fromkeys(shards).items(), now, writes)
                else:
                    history.append((self._of_table if query.view else self._of_stream)(query, batches), now, writes)
            history.trim(now if is_kept else math.inf, writes)

    def _of_stream(self, query: Query, batches: Sequence[Batch]) -> Iterator[tuple[int, pl.DataFrame]]:
        """Its rows have no key, so any shard of this worker may keep them."""
        rows = pl.concat(batch[list(query.columns)] for batch in batches)
        return ((min(self._shards.owned), part) for part in rows.iter_slices(_FRAME_ROWS))

    def _of_table(self, query: Query, batches: Sequence[Batch]) -> Iterator[tuple[int, pl.DataFrame]]:
        """Old rows are kept too, so that a subscriber with a filter is told only of rows that it has had."""
        columns = query.node.schema.names()
        rows = batches[0] if len(query.view) == len(batches) == 1 else consolidate(batches, columns)
        rows = with_hash(rows[columns].with_columns(rows[WEIGHT].cast(pl.Int8)), query.table_key)
        for shard, part in self._shards.split(rows).items():
            part.drop_in_place(HASH)
            yield shard, part


def _retention(query: Query, setup: Setup, shards: Shards) -> Retention:
    options, has_sink = setup.options, query.name in setup.sinks
    if query.view:
        default = 0 if options.once else HOUR
        return Retention(default if query.history is None else query.history, TABLE_BYTES / shards.count)
    if query.name == REJECTED:
        return Retention(7 * 24 * HOUR, math.inf, 1 << 32)
    if options.once and (not has_sink or options.printed == query.name):
        return Retention(math.inf, math.inf)
    return Retention((0 if has_sink else HOUR) if query.history is None else query.history, STREAM_BYTES)
