"""Turns a query's weighted changes into server-sent events."""

import base64
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from tidemill.batch import WEIGHT, weight
from tidemill.connectors.formats.json import to_json
from tidemill.service.cursor import Cursor
from tidemill.service.encodings import ARROW_END, as_arrow
from tidemill.service.gateway import EVENT
from tidemill.stream.outputs import identified
from tidemill.stream.selection import Selection


class Events:
    """For one selection of a query. With `typed`, rows are Arrow in base64 rather than JSON."""

    def __init__(self, selection: Selection, typed: bool) -> None:
        self.selection, self._typed = selection, typed
        self.identity = (selection.query.name, tuple(selection.parameters), typed)
        self._columns = list(dict.fromkeys([*selection.columns, *selection.query.served_key]))

    def of_rows(self, rows: pl.DataFrame, cursor: Cursor, reset: bool = False) -> bytes:
        (upserts,) = self._encode(rows, self._columns, [0, rows.height])
        return _event(cursor, reset, upserts, "[]")

    def of_changes(self, rows: pl.DataFrame, cursors: Sequence[Cursor]) -> bytes:
        """`rows` have passed the filters. An old row without a new one is a delete; an event without rows is none."""
        if rows.is_empty():
            return b""
        query = self.selection.query
        new, gone = (rows.filter(weight > 0), rows.filter(weight < 0)) if WEIGHT in rows else (rows, rows.clear())
        if gone.height and new.height:
            gone = gone.join(new, [EVENT, *query.sort_key], how="anti", nulls_equal=True, maintain_order="left")
        cuts = [np.searchsorted(each[EVENT].to_numpy(), np.arange(len(cursors) + 1)).tolist() for each in (new, gone)]
        upserts, deletes = self._encode(new, self._columns, cuts[0]), self._encode(gone, query.served_key, cuts[1])
        return b"".join(
            _event(cursor, False, *both)
            for cursor, *both in zip(cursors, upserts, deletes, strict=True)
            if both != ["[]", "[]"]
        )

    def _encode(self, rows: pl.DataFrame, columns: Sequence[str], cuts: Sequence[int]) -> list[str]:
        if rows.is_empty():
            return ["[]"] * (len(cuts) - 1)
        rows = identified(self.selection.query, rows)
        if self._typed and columns:
            return [_in_arrow(rows[list(columns)][start:end]) if end > start else "[]" for start, end in pairwise(cuts)]
        texts = to_json(rows, columns).to_list()
        return [f"[{','.join(texts[start:end])}]" for start, end in pairwise(cuts)]


def _in_arrow(rows: pl.DataFrame) -> str:
    return f'"{base64.b64encode(as_arrow(rows, first=True, own_types=True) + ARROW_END).decode()}"'


def _event(cursor: Cursor, reset: bool, upserts: str, deletes: str) -> bytes:
    flags = [str(flag).lower() for flag in (reset, cursor.after is None)]
    data = f'{{"reset":{flags[0]},"upserts":{upserts},"deletes":{deletes},"ready":{flags[1]}}}'
    return f"id: {cursor}\ndata: {data}\n\n".encode()
