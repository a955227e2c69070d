"""Classic MapReduce: a mapper gives pairs of a key and a value, and a reducer makes one value of each key's."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import polars as pl

from tidemill.batch import CARRIED, CODE_ERRORS, SLICE, SLOT, WEIGHT, Batch, isolate, items_of, lists_of, no_origin
from tidemill.layout import Layout
from tidemill.objects import OBJECTS, from_python, to_python
from tidemill.operators.calling import by_slot, for_each_key, is_async, misfit, snapshot
from tidemill.operators.contract import MAIN, Context, Failure, RowFailed, Served, Show
from tidemill.operators.groups import copies, grouped
from tidemill.operators.python import Gave, RowMapper, spell_columns
from tidemill.operators.regroup import given_rows, replace_output
from tidemill.packing import pack
from tidemill.rows import Decoded, RowType, to_dicts

KEY, VALUE = "key", "value"
Reducer = Callable[[Any, list[Any]], Any]

_COMBINED, _GAVE = "_rows", "_gave"
_VALUES_PER_CALL = 8


@dataclass(frozen=True, eq=False)
class PairColumn:
    """The keys or the values: of a declared type, or else any plain data."""

    name: str
    declared: RowType | None

    @property
    def dtype(self) -> pl.DataType:
        return self.declared.schema[self.name] if self.declared else OBJECTS

    def convert(self, values: list[Any]) -> Decoded:
        if self.declared:
            return self.declared.convert_columns([values])
        parts, failures = [], {}
        for index, part in isolate(lambda some: from_python(self.name, some, self.name == KEY), values):
            if isinstance(part, BaseException):
                failures[index], part = str(part), from_python(self.name, [None])
            parts.append(part)
        return Decoded(pl.concat(parts).to_frame(), failures)

    def of_keys(self, values: list[Any], keys: pl.DataFrame) -> pl.Series:
        """`keys` has the key that each value was given for."""
        rows, failures = self.convert(values)
        for index, reason in failures.items():
            raise RowFailed(keys.slice(index, 1), misfit(values[index], reason))
        return rows.to_series()


ANY_VALUE = PairColumn(VALUE, None)


@dataclass(frozen=True, eq=False)
class MapPairs(RowMapper):
    """With a combiner, a batch gives one pair for each key, and that has no origin."""

    function: Callable[[dict[str, Any]], Any]
    key: PairColumn
    combiner: Reducer | None

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({KEY: self.key.dtype, VALUE: OBJECTS})

    def apply(self, batch: Batch) -> tuple[Batch, list[Failure]]:
        if self.combiner and not (is_async(self.combiner) or is_async(self.function)):
            with suppress(*CODE_ERRORS):  # Mapped again without the combiner, a fault shows with its record or its key.
                return self._combined(batch, self.combiner), []
        return super().apply(batch)

    def loop(self, function: Callable[[Any], Any], rows: list[Any], gave: Gave) -> None:
        (keys, values), ends, errors = gave
        for row in rows:
            try:
                for pair in function(row) or ():
                    try:
                        hash(pair)  # A cheap sign that nothing in it can change after it was yielded.
                    except TypeError:
                        pair = snapshot(pair)
                    key, value = pair if type(pair) is tuple else _as_pair(pair)
                    keys.append(key)
                    values.append(value)
            except CODE_ERRORS as error:
                errors[len(ends)] = error
            ends.append(len(keys))

    def convert(self, columns: list[list[Any]]) -> Decoded:
        keys, values = self.key.convert(columns[0]), ANY_VALUE.convert(columns[1])
        return Decoded(keys.rows.hstack(values.rows), keys.failures | values.failures)

    def _combined(self, batch: Batch, combiner: Reducer) -> Batch:
        # A dict would take 1, 1.0 and True for one key, and keep whichever came first. So others go by their bytes.
        groups: defaultdict[Any, list[Any]] = defaultdict(list)
        others: dict[bytes, Any] = {}
        uncombined, function = 0, self.function
        for rows in batch.drop(CARRIED).iter_slices(SLICE // 2):
            for row in to_dicts(rows):
                for pair in function(row) or ():
                    key, value = pair if type(pair) is tuple else _as_pair(pair)
                    try:
                        hash(value)
                    except TypeError:
                        value = snapshot(value)
                    if type(key) is not str and type(key) is not int:
                        if (packed := pack(key, as_key=True)) not in others:
                            others[packed] = snapshot(key)
                        key = packed
                    groups[key].append(value)
            if (uncombined := uncombined + rows.height) >= _VALUES_PER_CALL * len(
                groups
            ):  # While they are in the cache.
                _combine(groups, others, combiner)
                uncombined = 0
        _combine(groups, others, combiner)
        keys = [others.get(key, key) for key, values in groups.items() if values]
        rows, failures = self.convert([keys, list(chain.from_iterable(groups.values()))])
        if failures:
            raise TypeError("a pair does not fit")
        return rows.with_columns(pl.lit(1, pl.Int64).alias(WEIGHT), no_origin)

    def describe(self, show: Show) -> str:
        return f"map to pairs of {spell_columns(self.schema)}"


@dataclass(frozen=True, eq=False)
class ReduceValues:
    """A reducer, as a function of whole groups. A key with no values, or whose reducer gives None, has no row."""

    reducer: Reducer
    value: PairColumn

    def __call__(self, keys: pl.DataFrame, rows: Batch) -> pl.DataFrame:
        rows = copies(rows[[SLOT, VALUE, WEIGHT]])
        return self.of_lists(keys, by_slot(to_python(rows[VALUE]), rows[SLOT], keys.height))

    def of_lists(self, keys: pl.DataFrame, lists: list[list[Any]]) -> pl.DataFrame:
        keys = keys.with_row_index(SLOT).filter(pl.Series(list(map(bool, lists)), dtype=pl.Boolean))
        calls = list(zip(to_python(keys[KEY]), filter(None, lists), strict=True))
        results = for_each_key(self.reducer, calls, keys[[KEY]], snapshot)
        keys = keys.filter(pl.Series([result is not None for result in results], dtype=pl.Boolean))
        return keys.with_columns(self.value.of_keys([each for each in results if each is not None], keys[[KEY]]))


@dataclass(frozen=True, eq=False)
class CombineValues(Served):
    """On a stream, a combiner lets one value stand for all that a key has had."""

    keys = (KEY,)
    combines = False
    heft = 4

    combiner: Reducer
    reduce: ReduceValues
    output: pl.Schema

    def merge(self, partials: Batch) -> Batch:
        return partials

    def layouts(self, partials: pl.Schema) -> Mapping[str, Layout]:
        lists = {_COMBINED: pl.List(OBJECTS), _GAVE: pl.List(pl.Struct(self.output))}
        return {MAIN: Layout(pl.Schema({KEY: partials[KEY], **lists, WEIGHT: pl.Int64()}), self.keys)}

    def step(self, partials: Batch, context: Context) -> Batch:
        groups, partials = grouped(partials, self.keys)
        keys, stored = groups[[KEY]], context.table.get(groups)
        lists = by_slot(to_python(partials[VALUE]), partials[SLOT], keys.height)
        earlier, owners = items_of(stored[_COMBINED])
        for slot, value in zip(stored[SLOT].gather(owners), to_python(earlier), strict=True):
            lists[slot].insert(0, value)

        several = [slot for slot, values in enumerate(lists) if len(values) > 1]
        calls = list(zip(to_python(keys[KEY].gather(several)), (lists[slot] for slot in several), strict=True))
        for slot, value in zip(
            several, for_each_key(self.combiner, calls, keys.gather(several), snapshot), strict=True
        ):
            lists[slot] = [] if value is None else [value]
        filled = pl.Series([slot for slot, values in enumerate(lists) if values], dtype=pl.UInt32)
        combined = ANY_VALUE.of_keys([values[0] for values in lists if values], keys.gather(filled))
        groups = groups.with_columns(lists_of(combined.alias(_COMBINED), filled, keys.height))
        return replace_output(groups, self.reduce.of_lists(keys, lists), self.output.names(), context, keep_empty=True)

    def finish(self, stored: pl.LazyFrame) -> pl.LazyFrame:
        return given_rows(stored)

    def grows_with(self) -> str:
        return "each distinct key"

    def describe(self, show: Show) -> str:
        return f"combine and reduce to {spell_columns(self.output)}"


def _combine(groups: dict[Any, list[Any]], others: Mapping[Any, Any], combiner: Reducer) -> None:
    for key, values in groups.items():
        if len(values) > 1:
            combined = combiner(others.get(key, key), values)
            groups[key] = [] if combined is None else [combined]


def _as_pair(given: Any) -> Any:
    if not isinstance(given, tuple | list):
        raise TypeError(
            f"the mapper gave {given!r:.80} where a pair was due; write `yield key, value`, or return a list of pairs"
        )
    return given
