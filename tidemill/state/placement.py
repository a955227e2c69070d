"""Where a table's rows stand: by the hash of their keys, and in a table with groups, by encoded order within that."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import polars as pl

from tidemill.batch import HASH, ORDER
from tidemill.encoding import as_binary, encode_keys, encode_order
from tidemill.layout import Layout
from tidemill.state.keys import Shards, hashes_of, keys_of, with_hash


@dataclass(frozen=True)
class Placement:
    layout: Layout
    shards: Shards

    @property
    def columns(self) -> list[str]:
        """Those that placing adds. Rows are sorted by the last."""
        return [HASH, ORDER] if self.layout.within else [HASH]

    def place(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows that have their hash keep it."""
        layout = self.layout
        if not layout.within:
            return rows.sort(HASH) if HASH in rows else with_hash(rows, layout.keys)
        hashes = rows[HASH] if HASH in rows else pl.Series(HASH, hashes_of(rows, layout.keys))
        if layout.by_shard:
            firsts = pl.Series(HASH, map(self.shards.first_hash, range(self.shards.count)), pl.UInt32)
            hashes = firsts.gather(self.shards.of(hashes))
        rows = rows.with_columns(hashes)
        order = self.prefix(rows, len(layout.within))
        order = order + encode_keys(rows, layout.keys) if layout.by_shard else order
        return rows.with_columns(order.alias(ORDER)).sort(ORDER)

    def prefix(self, rows: pl.DataFrame, depth: int) -> pl.Series:
        """What the orders of all rows of a group start with, if they agree in so many columns."""
        layout = self.layout
        order = as_binary(rows[HASH].to_numpy().astype(">u4").view(np.uint8).reshape(-1, 4))
        if layout.keys and not layout.by_shard:
            order += encode_keys(rows, layout.keys)
        return order + encode_order(rows, dict(islice(layout.within.items(), depth))) if depth else order

    def stored_keys(self, rows: pl.DataFrame) -> pl.Series:
        return rows[ORDER] if self.layout.within else keys_of(rows, self.layout.keys)
