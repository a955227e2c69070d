"""Turns the ways that users declare columns into one Polars schema."""

import dataclasses
import enum
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

import msgspec
import polars as pl

from tidemill.errors import PlanError

SchemaLike: TypeAlias = Mapping[str, Any] | type

RECORD = "_record"
UNTYPED = pl.Schema({RECORD: pl.Object()})  # Of a source with no schema: each record whole, as a dict.
LINE = "line"  # The one column of text.
MAX_DEPTH = 32
DEFAULT_DECIMAL = pl.Decimal(38, 9)

_SCALARS: dict[object, pl.DataType] = {
    bool: pl.Boolean(),
    int: pl.Int64(),
    float: pl.Float64(),
    str: pl.String(),
    bytes: pl.Binary(),
    datetime: pl.Datetime("us"),
    date: pl.Date(),
    time: pl.Time(),
    timedelta: pl.Duration("us"),
    Decimal: DEFAULT_DECIMAL,
    UUID: pl.String(),
}


def to_schema(declared: SchemaLike, within: tuple[str, ...] = ()) -> pl.Schema:
    fields = declared if isinstance(declared, Mapping) else _fields_of(declared)
    if not fields:
        raise PlanError(
            f"{_column(within)} has no fields that Tidemill can read from {declared!r}. "
            "Give a dict such as {'name': str, 'n': int}, or an annotated class."
        )
    for name in fields:
        if not isinstance(name, str):
            raise PlanError(f"{_column(within)} has {name!r} where a name is due. Write it as in {{'n': int}}.")
    return pl.Schema({name: _to_dtype(kind, (*within, name)) for name, kind in fields.items()})


def map_dtype(dtype: Any, leaf: Callable[[Any], Any]) -> Any:
    """Replace each scalar type inside `dtype`."""
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: map_dtype(field.dtype, leaf) for field in dtype.fields})
    if isinstance(dtype, pl.List):
        return pl.List(map_dtype(dtype.inner, leaf))
    if isinstance(dtype, pl.Array):
        return pl.Array(map_dtype(dtype.inner, leaf), dtype.size)
    return leaf(dtype)


def has_leaf(dtype: Any, test: Callable[[Any], bool]) -> bool:
    """Whether any scalar type inside `dtype` passes the test."""
    return bool(map_dtype(dtype, lambda leaf: pl.Unknown if test(leaf) else leaf) != dtype)


def spell(dtype: Any) -> str:
    """A type's name in stored descriptions, which must not change when Polars's way of printing it does."""
    if isinstance(dtype, pl.Struct):
        parts = [f"{field.name}: {spell(field.dtype)}" for field in dtype.fields]
    elif isinstance(dtype, pl.Enum):
        parts = dtype.categories.to_list()
    else:
        details = (getattr(dtype, name, None) for name in ("size", "precision", "scale", "time_unit", "time_zone"))
        parts = [spell(dtype.inner)] if isinstance(dtype, pl.List | pl.Array) else []
        parts += (str(detail) for detail in details if detail is not None)
    name: str = dtype.base_type().__name__
    return f"{name}({', '.join(parts)})" if parts else name


def _column(path: tuple[str, ...]) -> str:
    return f"The column {'.'.join(path)!r}" if path else "The schema"


def _fields_of(declared: Any) -> dict[str, Any]:
    """An annotated class's fields, under the names that they have in records."""
    if not isinstance(declared, type):
        return {}
    if issubclass(declared, msgspec.Struct):
        return {field.encode_name: field.type for field in msgspec.structs.fields(declared)}
    if hasattr(declared, "model_fields"):
        return {
            field.validation_alias if isinstance(field.validation_alias, str) else name: field.annotation
            for name, field in declared.model_fields.items()
        }
    try:
        hints = typing.get_type_hints(declared)
    except NameError as error:
        raise PlanError(
            f"{declared.__name__} is annotated with {error.name!r}. Define or import that at the top of its module."
        ) from None
    if dataclasses.is_dataclass(declared):
        return {field.name: hints[field.name] for field in dataclasses.fields(declared)}
    return hints


def _to_dtype(kind: Any, path: tuple[str, ...]) -> pl.DataType:
    if len(path) > MAX_DEPTH:
        raise PlanError(f"{_column(path[:3])} nests more than {MAX_DEPTH} deep. A schema cannot contain itself.")
    if isinstance(kind, type) and issubclass(kind, pl.DataType):
        if kind.is_nested() or kind is pl.Enum:
            raise PlanError(f"{_column(path)} is a bare pl.{kind}. Say what it holds, as in pl.List(pl.Int64).")
        kind = _SCALARS[Decimal] if kind is pl.Decimal else kind()
    if isinstance(kind, typing.NewType):
        return _to_dtype(kind.__supertype__, path)
    if isinstance(kind, pl.Datetime):
        try:
            pl.Series(dtype=pl.Datetime).dt.replace_time_zone(kind.time_zone)
        except pl.exceptions.PolarsError:
            raise PlanError(f"{_column(path)} has an unknown time zone. Use one such as 'Europe/Paris'.") from None
    if isinstance(kind, pl.Struct):
        return pl.Struct(to_schema({field.name: field.dtype for field in kind.fields}, path))
    if isinstance(kind, pl.List):
        return pl.List(_to_dtype(kind.inner, path))
    if isinstance(kind, pl.DataType):
        return kind
    if isinstance(kind, Mapping):
        return pl.Struct(to_schema(kind, path))

    origin, arguments = typing.get_origin(kind), [part for part in typing.get_args(kind) if part is not type(None)]
    if origin is typing.Annotated or (origin in (typing.Union, types.UnionType) and len(arguments) == 1):
        return _to_dtype(arguments[0], path)
    if origin in (list, Sequence) and arguments:
        return pl.List(_to_dtype(arguments[0], path))
    if origin is typing.Literal and len(set(map(type, arguments))) == 1:
        return _to_dtype(type(arguments[0]), path)
    if isinstance(kind, type):
        if kind in _SCALARS:
            return _SCALARS[kind]
        if issubclass(kind, enum.Enum):
            return _to_dtype(type(next(iter(kind)).value), path)
        if _fields_of(kind):
            return pl.Struct(to_schema(kind, path))
    raise PlanError(
        f"{_column(path)} has the type {kind!r}, which is no column type. Use int, float, str, bool, bytes, "
        "datetime, date, time, timedelta, Decimal, list[...], a dict or class of fields, or a Polars type."
    )
