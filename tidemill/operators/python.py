"""Row-wise steps written as Python functions. Each runs in one tight loop per batch."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tidemill.batch import CARRIED, CODE_ERRORS, SLICE, WEIGHT, Batch, isolate, no_origin
from tidemill.objects import OBJECTS, from_python, inferred, to_python
from tidemill.operators.calling import as_row, awaited, is_async, misfit, unwrap
from tidemill.operators.contract import Failure, Fallible, Show
from tidemill.rows import Decoded, RowType, to_dicts
from tidemill.schema import spell


class Gave(NamedTuple):
    """What a function gave for a slice of rows."""

    columns: list[list[Any]]
    ends: list[int]  # After each input row's outputs.
    errors: dict[int, BaseException]


class Mapper(Fallible):
    @property
    @abstractmethod
    def schema(self) -> pl.Schema: ...


class RowMapper(Mapper):
    """A row whose call fails gives nothing."""

    function: Callable[[dict[str, Any]], Any]

    def apply(self, batch: Batch) -> tuple[Batch, list[Failure]]:
        return self.assemble(batch, self.calls(batch))

    def calls(self, batch: Batch) -> Iterator[Gave]:
        """In slices. A row fails alone if Python cannot hold it, as with a time before the year 1."""
        rows = batch.drop(CARRIED)
        for start in range(0, rows.height, SLICE):
            for _, given in isolate(to_dicts, rows.slice(start, SLICE)):
                gave = Gave([[] for _ in self.schema], [], {})
                if isinstance(given, BaseException):
                    gave = gave._replace(ends=[0], errors={0: given})
                elif is_async(self.function):
                    self.loop(unwrap, awaited(self.function, [(row,) for row in given]), gave)
                else:
                    self.loop(self.function, given, gave)
                yield gave

    def assemble(self, batch: Batch, calls: Iterable[Gave]) -> tuple[Batch, list[Failure]]:
        frames, counts = [pl.DataFrame(schema=self.schema)], [np.empty(0, np.int64)]
        failures: dict[int, BaseException] = {}
        start = 0
        for columns, ends, errors in calls:
            rows, misfits = self.convert(columns)
            for index, reason in misfits.items():
                gave = {name: column[index] for name, column in zip(self.schema, columns, strict=True)}
                errors.setdefault(bisect_right(ends, index), misfit(gave, reason))
            failures |= {start + row: error for row, error in errors.items()}
            frames.append(rows)
            counts.append(np.diff(pl.Series(ends, dtype=pl.Int64).to_numpy(), prepend=0))
            start += len(ends)

        parents = np.repeat(np.arange(batch.height, dtype=np.uint32), np.concatenate(counts))
        mapped = pl.concat(frames, rechunk=True).hstack(batch.select(CARRIED).gather(parents))
        if failures:
            mapped = mapped.filter(pl.Series(~np.isin(parents, list(failures))))
        return mapped, [Failure(row, failures[row]) for row in sorted(failures)]

    @abstractmethod
    def loop(self, function: Callable[[Any], Any], rows: list[Any], gave: Gave) -> None: ...

    @abstractmethod
    def convert(self, columns: list[list[Any]]) -> Decoded: ...


@cache
def _loop(width: int, many: bool) -> Any:
    """Spelled out for its number of columns, it takes two thirds of the time. Users' names are passed as values."""
    fields = range(width)
    code = f"""
def loop(function, rows, flat, ends, errors, {", ".join(f"{kind}{n}" for kind in ("name", "column") for n in fields)}):
    for row in rows:
        try:
            for item in {"function(row) or ()" if many else "(function(row),)"}:
                if type(item) is not flat:
                    item = as_row(item)
                {"; ".join(f"column{n}.append(item.get(name{n}))" for n in fields)}
        except CODE_ERRORS as error:
            errors[len(ends)] = error
        ends.append(len(column0))
"""
    exec(code, names := {"as_row": as_row, "CODE_ERRORS": CODE_ERRORS})
    return names["loop"]


@dataclass(frozen=True, eq=False)
class MapRows(RowMapper):
    """`map`, or with `many`, `flat_map`."""

    function: Callable[[dict[str, Any]], Any]
    output: RowType
    many: bool

    @property
    def schema(self) -> pl.Schema:
        return self.output.schema

    def loop(self, function: Callable[[Any], Any], rows: list[Any], gave: Gave) -> None:
        flat = None if any(dtype.is_nested() for dtype in self.schema.values()) else dict
        _loop(len(gave.columns), self.many)(function, rows, flat, gave.ends, gave.errors, *self.schema, *gave.columns)

    def convert(self, columns: list[list[Any]]) -> Decoded:
        return self.output.convert_columns(columns)

    def describe(self, show: Show) -> str:
        return f"{'flat_map' if self.many else 'map'} to {spell_columns(self.schema)}"


@dataclass(frozen=True, eq=False)
class MapBatches(Mapper):
    """Its output rows cannot be traced to their records, so they have no origin."""

    function: Callable[[pl.DataFrame], Any]
    output: pl.Schema

    @property
    def schema(self) -> pl.Schema:
        return self.output

    def apply(self, batch: Batch) -> tuple[Batch, list[Failure]]:
        frames, failures = [pl.DataFrame(schema=self.output)], []
        for row, result in isolate(self.call, batch.drop(CARRIED)) if batch.height else ():
            if isinstance(result, BaseException):
                failures.append(Failure(row, result))
            else:
                frames.append(result)
        return pl.concat(frames).with_columns(pl.lit(1, pl.Int64).alias(WEIGHT), no_origin), failures

    def call(self, rows: pl.DataFrame) -> pl.DataFrame:
        typed = inferred(rows, nested=True)
        result = unwrap(awaited(self.function, [(typed,)])[0]) if is_async(self.function) else self.function(typed)
        return pl.DataFrame(list(self._conform(as_frame(result), rows)))

    def _conform(self, result: pl.DataFrame, rows: pl.DataFrame) -> Iterable[pl.Series]:
        for name, dtype in self.output.items():
            if name not in result:
                raise TypeError(f"the function's frame has no column {name!r}; it has {', '.join(result.columns)}")
            given = result[name]
            if dtype == OBJECTS:
                values = to_python(given)
                if given.dtype == pl.List and name in rows and set(map(type, to_python(rows[name]))) == {tuple}:
                    values = [each if each is None else tuple(each) for each in values]  # They went in as lists.
                yield from_python(name, values)
                continue
            column = given.cast(dtype)
            if given.dtype not in (dtype, pl.Null) and not column.cast(given.dtype).equals(given):
                raise TypeError(f"the function's column {name!r} is {given.dtype}, and would lose values as {dtype}")
            yield column

    def describe(self, show: Show) -> str:
        return f"map_batches to {spell_columns(self.output)}"


def as_frame(result: Any) -> pl.DataFrame:
    result = result.collect() if isinstance(result, pl.LazyFrame) else result
    if not isinstance(result, pl.DataFrame):
        raise TypeError(f"the function gave {type(result).__name__} where a Polars DataFrame was due")
    return result


def spell_columns(schema: pl.Schema) -> str:
    return ", ".join(f"{name}: {'Object' if dtype == OBJECTS else spell(dtype)}" for name, dtype in schema.items())
