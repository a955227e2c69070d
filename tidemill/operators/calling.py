"""Calls the job's Python functions, plain or `async`, and checks what they give."""

import inspect
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextvars import ContextVar
from copy import deepcopy
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from tidemill.batch import CODE_ERRORS, SLOT
from tidemill.objects import to_python
from tidemill.operators.contract import RowFailed
from tidemill.rows import RowType, detached

# Set by whoever runs operators, since they own no event loop: gives each awaitable's result or exception, in order.
await_all: ContextVar[Callable[[Sequence[Awaitable[Any]]], list[Any]]] = ContextVar("await_all")


def is_async(function: Callable[..., Any]) -> bool:
    candidates = (function, type(function).__call__)
    return any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in candidates)


def awaited(function: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> list[Any]:
    """Each call's result or exception, for `unwrap`. Several run at once."""

    async def result_of(arguments: Sequence[Any]) -> Any:
        result = function(*arguments)
        return [snapshot(item) async for item in result] if inspect.isasyncgen(result) else await result

    return await_all.get()(list(map(result_of, calls)))


def unwrap(result: Any) -> Any:
    if isinstance(result, BaseException):  # A cancelled call must not pass for the worker's own cancellation.
        raise result if isinstance(result, CODE_ERRORS) else RuntimeError(f"the call ended with {result!r}")
    return result


def snapshot(value: Any) -> Any:
    """A copy of what may yet change, since a generator may alter what it has yielded."""
    if type(value) in (list, tuple):
        return type(value)(map(snapshot, value))
    if type(value) is dict:
        return {key: snapshot(item) for key, item in value.items()}
    return value if isinstance(value, Hashable) else deepcopy(value)


def as_row(row: Any) -> Any:
    if not isinstance(row, dict):
        raise TypeError(f"the function gave {row!r:.80} where a row was due; give a dict of the schema's columns")
    return detached(row)


def as_rows(result: Any) -> list[Any]:
    if isinstance(result, dict):
        raise TypeError("the function returned one dict where rows were due; yield it, or put it in a list")
    return [as_row(row) for row in result or ()]


def for_each_key(
    function: Callable[..., Any],
    calls: Sequence[Sequence[Any]],
    keys: pl.DataFrame,
    take: Callable[[Any], Any] = lambda result: result,
) -> list[Any]:
    """What `take` makes of each call's result. `keys` has a row for each call, to name the one that fails."""
    if is_async(function):
        function, calls = unwrap, [(result,) for result in awaited(function, calls)]
    results: list[Any] = []
    try:
        results.extend(take(function(*arguments)) for arguments in calls)
    except CODE_ERRORS as error:
        raise RowFailed(keys.slice(len(results), 1), error) from None
    return results


def key_values(keys: pl.DataFrame) -> list[Any]:
    """As functions get them: a value if the key is one column, and otherwise a tuple."""
    return (
        to_python(keys.to_series())
        if keys.width == 1
        else list(zip(*map(to_python, keys), strict=True)) or [()] * keys.height
    )


def rows_with_slots(given: Sequence[list[Any]], output: RowType, keys: pl.DataFrame) -> pl.DataFrame:
    """The rows that were given for each key, each with the number of that key."""
    dicts = list(chain.from_iterable(given))
    slots = pl.Series(SLOT, np.repeat(np.arange(len(given), dtype=np.uint32), list(map(len, given))))
    rows, misfits = output.convert(dicts)
    for index, reason in misfits.items():
        raise RowFailed(keys.slice(slots[index], 1), misfit(dicts[index], reason))
    return rows.hstack([slots])


def by_slot(values: list[Any], slots: pl.Series, count: int) -> list[list[Any]]:
    """One list for each slot, of values that stand together by slot."""
    lists: list[list[Any]] = [[] for _ in range(count)]
    numbers = slots.to_numpy()
    starts = np.flatnonzero(np.diff(numbers.astype(np.int64), prepend=-1)).tolist()
    for slot, start, end in zip(numbers[starts].tolist(), starts, [*starts[1:], len(values)], strict=False):
        lists[slot] = values[start:end]
    return lists


def misfit(given: Any, reason: str) -> TypeError:
    return TypeError(f"the function gave {given!r:.200}, which does not fit its schema: {reason}")
