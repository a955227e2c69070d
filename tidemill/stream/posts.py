"""Turns the bytes that a user sends into records in their source's format."""

from dataclasses import replace
from typing import Any

import polars as pl

from tidemill.connectors.cursor import Cursor
from tidemill.connectors.formats import Csv, Format, Text
from tidemill.connectors.records import Records
from tidemill.errors import DataError
from tidemill.schema import RECORD
from tidemill.stream.intake import FIRST_RECORDS, Intake
from tidemill.stream.options import Input


def format_sent(source: Format, claimed: Format | None) -> Format:
    """Any file is text, and a file that is called text may be anything."""
    return (
        source if claimed is None or isinstance(source, Text) or isinstance(claimed, Text | type(source)) else claimed
    )


class Posts:
    """One file or body, given in any blocks."""

    def __init__(self, input: Input, sent_as: Format | None, name: str, lines_before: int = 0) -> None:
        self._target = input.format
        self._sent = replace(input, format=format_sent(input.format, sent_as))
        self._cursor = Cursor(name, self._sent.format, input.field_names, lines=lines_before)
        self._intake = Intake(self._sent, set(input.fields), proven=False)

    def take(self, block: bytes, final: bool) -> list[Any]:
        """Records in the source's format pass as they are, unless they all fail. Others are converted, or refused."""
        taken = self._cursor.take(block, final)
        records = Records(source=self._sent.source.name, partition=0, position=None, ends_input=final, **taken)
        # A topic has no header, so CSV is put in the schema's order.
        converted = self._sent.format != self._target or isinstance(self._target, Csv)
        if not converted:
            if not self._intake.proven:
                self._intake.decode([replace(records, items=records.items[:FIRST_RECORDS])])
            if self._intake.in_doubt:
                self._intake.settle_doubt([])
            return list(records.items)

        batch, chunk = self._intake.decode([records])
        for origin, reason in chunk.undecoded.items():
            raise DataError(
                f"{next(chunk.locate([origin])).place}: {reason}. Correct or remove that record, and send again."
            )
        if batch is None:
            return []
        rows = pl.DataFrame(batch[RECORD].to_list()) if RECORD in batch else batch[self._sent.field_names]
        return self._target.encode(rows)
