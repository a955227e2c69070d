"""Records that are Python values already, as `evaluate` takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from tidemill.connectors.formats.base import Format
from tidemill.rows import Decoded, RowType, to_dicts
from tidemill.schema import LINE


@dataclass(frozen=True)
class Values(Format):
    def decode(self, values: list[Any], row_type: RowType, header: bytes | None, columns: Sequence[str]) -> Decoded:
        if list(columns) == [LINE]:
            values = [{LINE: value} if isinstance(value, str) else value for value in values]
        return row_type.convert(values)

    def encode(self, rows: pl.DataFrame) -> list[Any]:
        return to_dicts(rows)
