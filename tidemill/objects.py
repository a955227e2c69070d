"""A column of any plain Python data, as the keys and values of `map_reduce` are when no type is declared.

It is a record with one field filled. Integers and text have their own, so they cost no packing and sort as expected.
"""

from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

import msgspec
import polars as pl

from tidemill.batch import items_of
from tidemill.packing import pack, unpack

INTEGER, TEXT, PACKED = "_integer", "_text", "_packed"
OBJECTS = pl.Struct({INTEGER: pl.Int64(), TEXT: pl.String(), PACKED: pl.Binary()})
EXACTLY = "_packed:"  # In a filter, before the hex of a packed value.

_SCALARS = (bool, int, float, str, bytes, date, datetime, time, timedelta)


def holds_objects(dtype: Any) -> bool:
    if isinstance(dtype, pl.Struct):
        return dtype == OBJECTS or any(holds_objects(field.dtype) for field in dtype.fields)
    return isinstance(dtype, pl.List) and holds_objects(dtype.inner)


def shown_type(dtype: pl.DataType) -> str:
    return "Object" if dtype == OBJECTS else str(dtype)


def from_python(name: str, values: list[Any], as_keys: bool = False) -> pl.Series:
    """Raises TypeError or ValueError for a value that would not come back as it is."""
    kinds, nothing = set(map(type, values)), [None] * len(values)
    integers: list[Any] = nothing
    if int in kinds:
        integers = [value if type(value) is int and value.bit_length() < 64 else None for value in values]
    texts = [value if type(value) is str else None for value in values] if str in kinds else nothing
    packed = [
        None if value is None or integer is not None or text is not None else pack(value, as_keys)
        for value, integer, text in zip(values, integers, texts, strict=True)
    ]
    return pl.DataFrame([integers, texts, packed], OBJECTS.to_schema(), orient="col").to_struct(name)


def to_python(column: pl.Series) -> list[Any]:
    """Any column's values. Each call makes its own copies."""
    dtype = column.dtype
    if not holds_objects(dtype):
        return column.to_list()
    if dtype == OBJECTS:
        if (plain := _plain_field(column)) is not None:
            return plain.to_list()
        fields = zip(*(field.to_list() for field in column.struct.unnest()), strict=True)
        return [unpack(packed) if packed else integer if text is None else text for integer, text, packed in fields]
    if isinstance(dtype, pl.Struct):
        rows = zip(*map(to_python, column.struct.unnest()), strict=True)
        values: list[Any] = [dict(zip(column.struct.fields, row, strict=True)) for row in rows]
    else:
        items = iter(to_python(items_of(column)[0]))
        values = [[next(items) for _ in range(size or 0)] for size in column.list.len()]
    return [value if present else None for value, present in zip(values, column.is_not_null(), strict=True)]


def inferred(rows: pl.DataFrame, nested: bool = False) -> pl.DataFrame:
    """With real types where all of a column's values have one, and otherwise as Polars's Object.

    With `nested`, lists, tuples and dicts become lists and records if they fit, and integers among floats, floats.
    """
    return rows.with_columns(_inferred(column, nested) for column in rows if holds_objects(column.dtype))


def in_python_order(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Packed values are stored in the order of their bytes, which is not that of floats or tuples."""
    if not any(simplest(rows[name]).dtype == OBJECTS for name in key):
        return rows
    keys = list(zip(*(to_python(rows[name]) for name in key), strict=True))
    try:
        return rows.gather(sorted(range(rows.height), key=keys.__getitem__))
    except (TypeError, ArithmeticError):
        return rows


def as_json_texts(column: pl.Series) -> pl.Series:
    """Each value as JSON text. Tuples and sets are arrays, dataclasses are objects, and other keys become text."""
    return pl.Series(column.name, [_json(value).decode() for value in to_python(column)], pl.String)


def simplest(column: pl.Series) -> pl.Series:
    """As plain integers or text, if that is all that it holds."""
    plain = _plain_field(column) if column.dtype == OBJECTS else None
    return column if plain is None else plain


def _plain_field(column: pl.Series) -> pl.Series | None:
    integers, texts, packed = column.struct.unnest()
    if packed.count() or (integers.count() and texts.count()):
        return None
    return (integers if integers.count() else texts).alias(column.name)


def _inferred(column: pl.Series, nested: bool) -> pl.Series:
    if not holds_objects((column := simplest(column)).dtype):
        return (
            column if column.count() else column.cast(pl.Null) if len(column) else pl.Series(column.name, [], pl.Null)
        )
    values = to_python(column)
    kinds = set(map(type, values)) - {type(None)}
    if nested and kinds == {int, float}:
        return pl.Series(column.name, values, pl.Float64)
    if len(kinds) == 1 and (nested or kinds <= set(_SCALARS)):
        try:
            typed = pl.Series(column.name, values)
            if typed.dtype != pl.Object and _listed(typed.to_list()) == _listed(values):
                return typed
        except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            pass
    return pl.Series(column.name, values, pl.Object)


def _listed(value: Any) -> Any:
    """For comparing values with what a typed column has made of them."""
    if isinstance(value, list | tuple):
        return list(map(_listed, value))
    return "NaN" if value != value else value


def _json(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except TypeError:
        return msgspec.json.encode(_for_json(value))


def _for_json(value: Any) -> Any:
    if hasattr(value, "__dataclass_fields__"):
        value = {name: getattr(value, name) for name in value.__dataclass_fields__}
    if isinstance(value, dict):
        return {key if isinstance(key, str) else _json(key).decode(): _for_json(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return list(map(_for_json, value))
    return str(value) if type(value).__name__ in ("complex", "Fraction") else value
