"""Turns one source's records into a batch, and accounts for each record that does not make it."""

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
from tidemill.rows import RowType
from tidemill.stream.options import Input

FIRST_RECORDS = 100  # If so many fail before any fits, the format is wrong.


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
        self.undecoded: dict[int, str] = {}
        self.raws: dict[int, Any] = {}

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
        self._input_ended = False

    def decode(self, parts: Sequence[Records]) -> tuple[Batch | None, Chunk]:
        chunk, frames, height = Chunk(self.input), [], 0
        for records in parts:
            for values in records.slices():
                rows, failures = self.input.format.decode(values, self._row_type, records.header, self._columns)
                for index, reason in sorted(failures.items()):
                    chunk.undecoded[height + index], chunk.raws[height + index] = reason, values[index]
                frames.append(rows)
                height += len(values)
            chunk.parts.append(records)
            chunk.starts.append(height)
        if not self.proven:
            self._judge(chunk)
        if len(chunk.undecoded) == height:
            return None, chunk
        rows = pl.concat(frames, rechunk=True).hstack([self._metadata_column(name, parts) for name in self._metadata])
        batch = inserts(rows, self._unused)
        if chunk.undecoded:
            fits = np.ones(height, bool)
            fits[list(chunk.undecoded)] = False
            batch = batch.filter(pl.Series(fits))
        return batch, chunk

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
                f"{self._first_failure}. Correct the format= or the schema of job.stream, or the input."
            )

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

    def _metadata_column(self, name: str, parts: Sequence[Records]) -> pl.Series:
        values = list(chain.from_iterable(records.metadata(name) for records in parts))
        if name == "_key" and self._metadata[name] != pl.Binary:  # A key is the sender's own, and need not be text.
            texts = [None if key is None else key.decode(errors="backslashreplace") for key in values]
            return pl.Series(name, texts, pl.String).cast(self._metadata[name], strict=False)
        return pl.Series(name, values, METADATA[name]).cast(self._metadata[name])
