"""What an operator tells the state about a table that it keeps."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl


@dataclass(frozen=True)
class Layout:
    """A row is known by `keys` and `within` together. Its `keys` alone decide its shard, and make its group."""

    schema: pl.Schema  # With the weight.
    keys: tuple[str, ...]
    within: Mapping[str, bool] = field(default_factory=dict)  # What orders a group's rows, and whether descending.
    by_shard: bool = False  # Whether a shard's rows are all one group, ordered by `within` and then by `keys`.
