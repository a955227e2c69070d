"""Turns one source's records into a batch, and accounts for each record that does not make it."""

import logging
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tidemill.batch import Batch, inserts
from tidemill.connectors.records import METADATA, Records
from tidemill.errors import DataError
from tidemill.rows import Decoded, RowType
from tidemill.schema import RECORD
from tidemill.stream.options import Input

FIRST_RECORDS = 100  # If so many fail before any fits, the format is wrong.

logger = logging.getLogger("tidemill")


class Record(NamedTuple):
    of: Records
    offset: int
    raw: bytes | None

    @property
    def place(self) -> str:
        return self.of.place(self.offset)


class Chunk:
    """Records that were read together. A row's origin is its index among them."""

    def __init__(self, input: Input) -> None:
        self.input = input
        self.parts: list[Records] = []
        self.starts = [0]
        self.size = 0  # About what they take in bytes, undecoded.
        self.undecoded: dict[int, str] = {}
        self.raws: dict[int, Any] = {}
        self.arrivals: pl.Series | None = None  # Of each record, if a step of the job needs them.

    def locate(self, origins: Iterable[int]) -> Iterator[Record]:
        offsets: dict[int, Sequence[int]] = {}
        values: dict[int, list[Any]] = {}
        for origin in origins:
            part = bisect_right(self.starts, origin) - 1
            records, index = self.parts[part], origin - self.starts[part]
            if part not in offsets:
                offsets[part] = records.metadata("_offset")
            if origin not in self.raws and part not in values:
                values[part] = list(chain.from_iterable(records.slices()))
            raw = self.raws[origin] if origin in self.raws else values[part][index]
            yield Record(
                records, offsets[part][index], raw if raw is None or isinstance(raw, bytes) else repr(raw).encode()
            )

    def partitions(self, origins: pl.Series) -> pl.Series:
        numbers = np.array([records.partition for records in self.parts], np.uint32)
        return pl.Series(np.repeat(numbers, np.diff(self.starts))).gather(origins)


class Intake:
    def __init__(self, input: Input, in_use: set[str], proven: bool, for_python: bool = False) -> None:
        self.input = input
        self.proven = proven  # Whether a record has ever fitted.
        self._columns = input.field_names
        schema = input.node.schema
        self._metadata = {name: schema[name] for name in schema if name in METADATA and name in in_use}
        fields = pl.Schema({name: dtype for name, dtype in input.fields.items() if name in in_use})
        self._row_type = RowType(fields, for_python and not self._metadata)
        # Unused columns keep their place, as constants that cost nothing.
        self._unused = [pl.lit(None, dtype).alias(name) for name, dtype in schema.items() if name not in in_use]
        self._leading_failures: Counter[int] = Counter()
        self._first_failure = ""
        self._input_ended = self._had_failures = False
        self._never_seen, self._looked_at = set(fields), 0

    def decode(self, parts: Sequence[Records]) -> tuple[Batch | None, Chunk]:
        chunk, frames, height = Chunk(self.input), [], 0
        for records in parts:
            for (rows, failures), values, size in self._decode(records):
                for index, reason in sorted(failures.items()):
                    chunk.undecoded[height + index], chunk.raws[height + index] = reason, values[index]
                frames.append(rows)
                height += rows.height
                chunk.size += size
            chunk.parts.append(records)
            chunk.starts.append(height)
        self._had_failures = bool(chunk.undecoded)
        if not self.proven:
            self._judge(chunk)
        if not height:
            return None, chunk
        rows = pl.concat(frames, rechunk=True).hstack([self._metadata_column(name, parts) for name in self._metadata])
        batch = self._accept(inserts(rows, self._unused), chunk)
        return batch if batch.height else None, chunk

    def _accept(self, batch: Batch, chunk: Chunk) -> Batch:
        """The rows that go on, of one for each record."""
        if not chunk.undecoded:
            return batch
        fits = np.ones(batch.height, bool)
        fits[list(chunk.undecoded)] = False
        return batch.filter(pl.Series(fits))

    @property
    def in_doubt(self) -> bool:
        failed = self._leading_failures.total()
        return not self.proven and (failed >= FIRST_RECORDS or (self._input_ended and failed > 0))

    def settle_doubt(self, elsewhere: Sequence[Records]) -> None:
        """Stop, unless the first records of the other workers' partitions show that the format is right."""
        failed = min(self._leading_failures.total(), FIRST_RECORDS)
        self.decode(elsewhere)
        if not self.proven:
            raise DataError(
                f"The source {self.input.source.name!r} does not fit its format ({self.input.format.name}) and schema: "
                f"{f'its first {failed} records all fail' if failed > 1 else 'its only record fails'}. "
                f"{self._first_failure}. Correct the input or the schema, or give job.stream a format= such as 'csv'."
            )

    def _decode(self, records: Records) -> Iterator[tuple[Decoded, Sequence[Any], int]]:
        """Each slice's rows, with its values and about its size. A block is refused whole, so bad input skips them."""
        format = self.input.format
        use_blocks = format.reads_blocks and not self._had_failures
        for block, slices in records.blocks() if use_blocks else [(None, records.slices())]:
            if block and (decoded := format.decode_block(block, self._row_type)):
                yield decoded, (), len(block.data)
                continue
            for values in slices:
                size = len(values) * len(values[0]) if isinstance(values[0], bytes) else 0
                yield format.decode(values, self._row_type, records.header, self._columns), values, size

    def _judge(self, chunk: Chunk) -> None:
        for records, start, end in zip(chunk.parts, chunk.starts, chunk.starts[1:], strict=False):
            first_fit = next((origin for origin in range(start, end) if origin not in chunk.undecoded), end)
            self._leading_failures[records.partition] += first_fit - start
            self.proven |= first_fit < end and self._leading_failures[records.partition] < FIRST_RECORDS
            self._input_ended |= records.ends_input
        if chunk.undecoded and not self._first_failure:
            origin, reason = next(iter(chunk.undecoded.items()))
            record = next(chunk.locate([origin]))
            self._first_failure = f"At {record.place}: {reason}, in {record.raw!r:.120}"

    def warn_of_absent_fields(self, rows: Batch, chunk: Chunk) -> None:
        """A missing field is null, so a misspelt one would otherwise go unnoticed."""
        if not self._never_seen or RECORD in rows:
            return
        at_end = any(records.ends_input for records in chunk.parts)
        self._never_seen = {name for name in self._never_seen if rows[name].null_count() == rows.height}
        self._looked_at += rows.height
        if self._looked_at >= (FIRST_RECORDS if at_end else 100 * FIRST_RECORDS):
            for name in sorted(self._never_seen):
                source = self.input.source.name
                logger.warning("No record of %r so far has the field %r. Is it spelt as in the input?", source, name)
            self._never_seen = set()

    def _metadata_column(self, name: str, parts: Sequence[Records]) -> pl.Series:
        values = list(chain.from_iterable(records.metadata(name) for records in parts))
        if name == "_key" and self._metadata[name] != pl.Binary:  # A key is the sender's own, and need not be text.
            texts = [None if key is None else key.decode(errors="backslashreplace") for key in values]
            return pl.Series(name, texts, pl.String).cast(self._metadata[name], strict=False)
        return pl.Series(name, values, METADATA[name]).cast(self._metadata[name])
