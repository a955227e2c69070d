"""Turns the bytes that a user sends into records in their source's format."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from tidemill.batch import DELETED, ORIGIN
from tidemill.connectors.cursor import Cursor
from tidemill.connectors.formats import Csv, Debezium, Format, Text
from tidemill.connectors.formats.debezium import OP, delete_event, without_before
from tidemill.connectors.keyed import KeyedValue
from tidemill.connectors.records import Records
from tidemill.errors import DataError
from tidemill.schema import RECORD
from tidemill.stream.intake import Intake
from tidemill.stream.options import Input
from tidemill.stream.record_keys import sink_keys
from tidemill.stream.updates import Updates

LISTED_BAD_RECORDS = 100


def format_sent(source: Format, claimed: Format | None) -> Format:
    """Any file is text, and a file that is called text may be anything."""
    return (
        source
        if claimed is None or isinstance(source, Text) or isinstance(claimed, Text) or isinstance(source, type(claimed))
        else claimed
    )


def with_kafka_keys(input: Input, values: Sequence[Any]) -> Sequence[Any]:
    """A table's checked records for its topic, keyed as a sink's are, so that the topic may be compacted."""
    key, name = input.source.key, input.source.name
    if input.location is None or not (key and values) or isinstance(values[0], KeyedValue):
        return values
    records = Records(source=name, partition=0, name=name, position=None, items=values, offsets=range(len(values)))
    rows, _ = Updates(input).decode([records])
    if rows is None:  # Only Debezium's tombstones, which say nothing without a key.
        return []
    keyed, ended = [], None
    last_of_record = rows[ORIGIN].is_last_distinct()
    for origin, is_last, its_key in zip(rows[ORIGIN], last_of_record, sink_keys(rows, key), strict=True):
        if not is_last:  # The update changes its key. Each of the two keys gets a record, in its own partition.
            value, ended = delete_event(its_key.encode()), origin
        else:
            value = without_before(values[origin]) if origin == ended else values[origin]
        keyed.append(KeyedValue(value).under(its_key.encode()))
    return keyed


class BadRecord(NamedTuple):
    line: int
    reason: str


class Posts:
    """One file or body, given in any blocks."""

    def __init__(
        self, input: Input, in_use: set[str], sent_as: Format | None, name: str, lines_before: int = 0
    ) -> None:
        self._input, self._target = input, input.format
        self._sent = replace(input, format=format_sent(input.format, sent_as))
        # A topic has no header, so CSV is put in the schema's order.
        self._converts = self._sent.format != self._target or isinstance(self._target, Csv)
        self._cursor = Cursor(name, self._sent.format, input.field_names, lines=lines_before)
        self._intake = Intake(self._sent, set(input.fields) & (set(input.fields) if self._converts else in_use), False)
        if input.source.key:
            self._intake = Updates(self._sent, "Correct or remove that record, and send again")
        self.bad: list[BadRecord] = []  # The first of those that the job will reject,
        self.bad_count = 0  # and how many there are.

    def take(self, block: bytes, final: bool) -> list[Any]:
        """Records in the source's format pass as they are, unless they all fail. Others are converted, or refused."""
        return list(with_kafka_keys(self._input, self._values(block, final)))

    def _values(self, block: bytes, final: bool) -> list[Any]:
        taken = self._cursor.take(block, final)
        records = Records(source=self._sent.source.name, partition=0, position=None, ends_input=final, **taken)
        batch, chunk = self._intake.decode([records])
        for record, reason in zip(chunk.locate(chunk.undecoded), chunk.undecoded.values(), strict=True):
            if self._converts:
                raise DataError(f"{record.place}: {reason}. Correct or remove that record, and send again.")
            if len(self.bad) == LISTED_BAD_RECORDS:
                break
            self.bad.append(BadRecord(record.offset, reason))
        self.bad_count += len(chunk.undecoded)
        if self._intake.in_doubt:
            self._intake.settle_doubt([])
        if batch is None or not self._converts:
            return list(records.items)
        rows = pl.DataFrame(batch[RECORD].to_list()) if RECORD in batch else batch[self._sent.field_names]
        if DELETED in batch and batch[DELETED].any():
            if isinstance(self._target, Csv | Debezium):
                raise DataError(f"A delete cannot be converted to {self._target.name}. Send it in the source's format.")
            rows = rows.with_columns(batch[DELETED].replace_strict({True: "delete", False: None}).alias(OP))
        return self._target.encode(rows)
