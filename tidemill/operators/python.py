"""Row-wise steps written as Python functions. Each runs in one tight loop per batch."""

import inspect
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tidemill.batch import CARRIED, CODE_ERRORS, SLICE, WEIGHT, Batch, isolate, no_origin
from tidemill.operators.contract import Failure, Fallible, Show
from tidemill.rows import RowType, detached, to_dicts
from tidemill.schema import spell

# Set by whoever runs operators, since they own no event loop: gives each awaitable's result or exception, in order.
await_all: ContextVar[Callable[[Sequence[Awaitable[Any]]], list[Any]]] = ContextVar("await_all")


def _is_async(function: Callable[..., Any]) -> bool:
    candidates = (function, type(function).__call__)
    return any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in candidates)


async def _result_of(function: Callable[[Any], Any], argument: object) -> Any:
    result = function(argument)
    return [_copy(item) async for item in result] if inspect.isasyncgen(result) else await result


def _as_dicts(rows: pl.DataFrame) -> Iterator[tuple[int, list[dict[str, Any]] | BaseException]]:
    """In slices. A row fails alone if Python cannot hold it, as with a time before the year 1."""
    for start in range(0, rows.height, SLICE):
        yield from isolate(to_dicts, rows.slice(start, SLICE), start)


def _unwrap(result: Any) -> Any:
    if isinstance(result, BaseException):  # A cancelled call must not pass for the worker's own cancellation.
        raise result if isinstance(result, CODE_ERRORS) else RuntimeError(f"the call ended with {result!r}")
    return result


def _copy(row: Any) -> Any:
    if not isinstance(row, dict):
        raise TypeError(f"the function gave {row!r:.80} where a row was due; give a dict of the schema's columns")
    return detached(row)


class _Gave(NamedTuple):
    columns: list[list[Any]]
    ends: list[int]  # After each input row's outputs.
    errors: dict[int, BaseException]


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
                    item = copy(item)
                {"; ".join(f"column{n}.append(item.get(name{n}))" for n in fields)}
        except CODE_ERRORS as error:
            errors[len(ends)] = error
        ends.append(len(column0))
"""
    exec(code, names := {"copy": _copy, "CODE_ERRORS": CODE_ERRORS})
    return names["loop"]


@dataclass(frozen=True, eq=False)
class MapRows(Fallible):
    """`map`, or with `many`, `flat_map`. A row whose call fails gives nothing."""

    function: Callable[[dict[str, Any]], Any]
    output: RowType
    many: bool

    def apply(self, batch: Batch) -> tuple[Batch, list[Failure]]:
        frames, counts = [self.output.convert([]).rows], [np.empty(0, np.int64)]
        failures: dict[int, BaseException] = {}
        for start, given in _as_dicts(batch.drop(CARRIED)):
            columns, ends, errors = self._call([] if isinstance(given, BaseException) else given)
            if isinstance(given, BaseException):
                ends, errors = [0], {0: given}
            rows, misfits = self.output.convert_columns(columns)
            for index, reason in misfits.items():
                gave = {name: column[index] for name, column in zip(self.output.schema, columns, strict=True)}
                error = TypeError(f"the function gave {gave!r:.200}, which does not fit its schema: {reason}")
                errors.setdefault(bisect_right(ends, index), error)
            failures |= {start + row: error for row, error in errors.items()}
            frames.append(rows)
            counts.append(np.diff(pl.Series(ends, dtype=pl.Int64).to_numpy(), prepend=0))

        parents = np.repeat(np.arange(batch.height, dtype=np.uint32), np.concatenate(counts))
        mapped = pl.concat(frames, rechunk=True).hstack(batch.select(CARRIED).gather(parents))
        if failures:
            mapped = mapped.filter(pl.Series(~np.isin(parents, list(failures))))
        return mapped, [Failure(row, failures[row]) for row in sorted(failures)]

    def _call(self, rows: list[dict[str, Any]]) -> _Gave:
        function = self.function
        if _is_async(function):
            rows, function = await_all.get()([_result_of(function, row) for row in rows]), _unwrap
        is_flat = not any(dtype.is_nested() for dtype in self.output.schema.values())
        gave = _Gave([[] for _ in self.output.schema], [], {})
        loop = _loop(len(gave.columns), self.many)
        loop(function, rows, dict if is_flat else None, gave.ends, gave.errors, *self.output.schema, *gave.columns)
        return gave

    def describe(self, show: Show) -> str:
        return f"{'flat_map' if self.many else 'map'} to {_columns(self.output.schema)}"


@dataclass(frozen=True, eq=False)
class MapBatches(Fallible):
    """Its output rows cannot be traced to their records, so they have no origin."""

    function: Callable[[pl.DataFrame], Any]
    output: RowType

    def apply(self, batch: Batch) -> tuple[Batch, list[Failure]]:
        frames, failures = [self.output.convert([]).rows], []
        for row, result in isolate(self._call, batch.drop(CARRIED)) if batch.height else ():
            if isinstance(result, BaseException):
                failures.append(Failure(row, result))
            else:
                frames.append(result)
        return pl.concat(frames).with_columns(pl.lit(1, pl.Int64).alias(WEIGHT), no_origin), failures

    def _call(self, rows: pl.DataFrame) -> pl.DataFrame:
        if _is_async(self.function):
            result = _unwrap(await_all.get()([_result_of(self.function, rows.clone())])[0])
        else:
            result = self.function(rows.clone())
        if not isinstance(result, pl.DataFrame):
            raise TypeError(f"the function gave {type(result).__name__} where a Polars DataFrame was due")
        return pl.DataFrame(list(self._conform(result)))

    def _conform(self, result: pl.DataFrame) -> Iterable[pl.Series]:
        for name, dtype in self.output.schema.items():
            if name not in result:
                raise TypeError(f"the function's frame has no column {name!r}; it has {', '.join(result.columns)}")
            given = result[name]
            column = given.cast(dtype)
            if given.dtype not in (dtype, pl.Null) and not column.cast(given.dtype).equals(given):
                raise TypeError(f"the function's column {name!r} is {given.dtype}, and would lose values as {dtype}")
            yield column

    def describe(self, show: Show) -> str:
        return f"map_batches to {_columns(self.output.schema)}"


def _columns(schema: pl.Schema) -> str:
    return ", ".join(f"{name}: {spell(dtype)}" for name, dtype in schema.items())
