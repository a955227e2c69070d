"""Row-wise steps written as Python functions. Each runs in one tight loop per batch."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tidemill.batch import CARRIED, CODE_ERRORS, WEIGHT, Batch, isolate, no_origin
from tidemill.operators.contract import Failure, Fallible, Show
from tidemill.rows import RowType, detached, to_dicts
from tidemill.schema import spell

# Set by whoever runs operators, since they own no event loop: gives each awaitable's result or exception, in order.
await_all: ContextVar[Callable[[Sequence[Awaitable[Any]]], list[Any]]] = ContextVar("await_all")

_SLICE = 4096  # Rows whose Python objects stay in the processor's cache together.


def _is_async(function: Callable[..., Any]) -> bool:
    candidates = (function, type(function).__call__)
    return any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in candidates)


async def _result_of(function: Callable[[Any], Any], argument: object) -> Any:
    result = function(argument)
    return [_copy(item) async for item in result] if inspect.isasyncgen(result) else await result


def _as_dicts(rows: pl.DataFrame) -> Iterator[tuple[int, Iterator[dict[str, Any]] | BaseException]]:
    """In slices. A row fails alone if Python cannot hold it, as with a time before the year 1."""
    for start in range(0, rows.height, _SLICE):
        yield from isolate(to_dicts, rows.slice(start, _SLICE), start)


def _unwrap(result: Any) -> Any:
    if isinstance(result, BaseException):  # A cancelled call must not pass for the worker's own cancellation.
        raise result if isinstance(result, CODE_ERRORS) else RuntimeError(f"the call ended with {result!r}")
    return result


def _copy(row: Any) -> Any:
    if not isinstance(row, dict):
        raise TypeError(f"the function gave {row!r:.80} where a row was due; give a dict of the schema's columns")
    return detached(row)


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
            outputs, ends, errors = ([], [0], {0: given}) if isinstance(given, BaseException) else self._call(given)
            rows, misfits = self.output.convert(outputs)
            for index, reason in misfits.items():
                error = TypeError(f"the function gave {outputs[index]!r:.200}, which does not fit its schema: {reason}")
                errors.setdefault(int(np.searchsorted(ends, index, side="right")), error)
            failures |= {start + row: error for row, error in errors.items()}
            frames.append(rows)
            counts.append(np.diff(np.array(ends), prepend=0))

        parents = np.repeat(np.arange(batch.height, dtype=np.uint32), np.concatenate(counts))
        mapped = pl.concat(frames, rechunk=True).hstack(batch.select(CARRIED).gather(parents))
        if failures:
            mapped = mapped.filter(pl.Series(~np.isin(parents, list(failures))))
        return mapped, [Failure(row, failures[row]) for row in sorted(failures)]

    def _call(self, rows: Iterator[dict[str, Any]]) -> tuple[list[Any], list[int], dict[int, BaseException]]:
        """Return all outputs, where each row's outputs end, and the errors by row."""
        function, many = self.function, self.many
        if _is_async(function):
            rows, function = iter(await_all.get()([_result_of(function, row) for row in rows])), _unwrap
        flat = None if many and any(dtype.is_nested() for dtype in self.output.schema.values()) else dict
        outputs: list[Any] = []
        ends: list[int] = []
        errors: dict[int, BaseException] = {}
        for row in rows:
            try:
                result = function(row)
                for item in (result or ()) if many else (result,):
                    outputs.append(item.copy() if type(item) is flat else _copy(item))
            except CODE_ERRORS as error:
                errors[len(ends)] = error
            ends.append(len(outputs))
        return outputs, ends, errors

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
