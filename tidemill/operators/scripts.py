"""Scripts as mappers, combiners and reducers. What one prints cannot be traced to a line of its input."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import polars as pl

from tidemill.batch import CODE_ERRORS, SLOT, Batch
from tidemill.errors import CodeError
from tidemill.operators.contract import Show
from tidemill.operators.lines import TEXT_PAIRS, cell, joined, line, lines_of, parsed, split, text_of
from tidemill.operators.pairs import KEY, VALUE, MapPairs, PairColumn
from tidemill.operators.python import MapBatches, spell_columns
from tidemill.operators.regroup import Regroup
from tidemill.rows import Decoded

BUCKET = "bucket"


@runtime_checkable
class Script(Protocol):
    @property
    def name(self) -> str: ...

    def run(self, role: str, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """What one process prints for this input. Raises CodeError if it fails."""


@dataclass(frozen=True, eq=False)
class Stage:
    """A script as a function of rows: lines for a mapper, and text pairs for the others."""

    script: Script
    role: str
    types: tuple[PairColumn, ...]  # To parse its output by. None if that goes to another script.

    def __call__(self, rows: pl.DataFrame) -> pl.DataFrame:
        given = text_of(rows, line) if self.role == "mapper" else text_of(rows.sort(KEY, VALUE), joined())
        printed = b"".join(self.script.run(self.role, given))
        try:
            pairs, misfits = parsed(lines_of(printed.decode()).select(split()), self.types)
        except UnicodeDecodeError as error:
            culprit = printed[printed.rfind(b"\n", 0, error.start) + 1 :].partition(b"\n")[0]
            cause = f"a line that is not UTF-8: {culprit!r:.200}. Have it print UTF-8, or use `tidemill streaming`"
        else:
            if not misfits:
                return pairs
            cause = f"a line that does not fit: {misfits[min(misfits)]}. Correct the script or the declared type"
        raise CodeError(f"The {self.role} {self.script.name} printed {cause}.")

    @property
    def schema(self) -> pl.Schema:
        return parsed(pl.DataFrame(schema=TEXT_PAIRS), self.types).rows.schema

    def on_buckets(self, buckets: pl.DataFrame, rows: Batch) -> pl.DataFrame:
        """One process for each bucket that has rows."""
        given = [pl.DataFrame(schema={**self.schema, SLOT: pl.UInt32})]
        for (slot,), own in rows.partition_by(SLOT, as_dict=True).items():
            given.append(self(own).with_columns(pl.lit(slot, pl.UInt32).alias(SLOT)))
        return pl.concat(given)

    @property
    def description(self) -> str:
        """Like a function's body, the command is no part of it, so that it can be fixed without a reset."""
        return f"run a {self.role} script to {spell_columns(self.schema)}"


@dataclass(frozen=True, eq=False)
class ScriptOnBatches(MapBatches):
    function: Stage

    def describe(self, show: Show) -> str:
        return self.function.description


class ScriptOnBuckets(Regroup):
    """All that a script printed for a bucket is replaced when the bucket changes, so it is exact under deletes."""


class MapTextPairs(MapPairs):
    """A Python mapper whose pairs go to a script."""

    @property
    def schema(self) -> pl.Schema:
        return TEXT_PAIRS

    def convert(self, columns: list[list[Any]]) -> Decoded:
        texts: list[list[str]] = [[], []]
        failures = {}
        for given, made, forbidden in zip(columns, texts, ("\t\n", "\n"), strict=True):
            for index, value in enumerate(given):
                try:
                    made.append(text := cell(value, forbidden))
                    text.encode()  # A lone surrogate would fail the whole frame.
                except CODE_ERRORS as error:
                    made[index:], failures[index] = [""], str(error)
        return Decoded(pl.DataFrame(texts, TEXT_PAIRS, orient="col"), failures)


@dataclass(frozen=True, eq=False)
class MapParsedPairs(MapTextPairs):
    """A Python mapper whose pairs come out as if they had passed through a script."""

    value: PairColumn

    @property
    def schema(self) -> pl.Schema:
        return self.convert([[], []]).rows.schema

    def convert(self, columns: list[list[Any]]) -> Decoded:
        texts, failures = super().convert(columns)
        pairs, misfits = parsed(texts, (self.key, self.value))
        return Decoded(pairs, misfits | failures)


def bucket_of(column: str, count: int) -> pl.Expr:
    """By the Murmur3 of the text. Buckets are stored, so this never changes."""
    return (pl.col(column).cast(pl.Binary)._mm3_hash().cast(pl.Int64) % count).alias(BUCKET)
