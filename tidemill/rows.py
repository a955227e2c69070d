"""Python values to columns and back. Nothing is coerced on the way in: 1.5 is not an integer."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

import msgspec
import numpy as np
import polars as pl

from tidemill.batch import CODE_ERRORS, isolate, lists_of
from tidemill.errors import PlanError
from tidemill.objects import to_python
from tidemill.schema import RECORD, UNTYPED, has_leaf, map_dtype

DECODE_ERRORS = (msgspec.DecodeError, RecursionError, TypeError, ValueError)

_PLAIN: dict[object, object] = {
    pl.Boolean: bool,
    pl.Float32: float,
    pl.Float64: float,
    pl.String: str,
    pl.Categorical: str,
    pl.Binary: bytes,
    pl.Date: date,
    pl.Time: Annotated[time, msgspec.Meta(tz=False)],
    pl.Datetime: datetime,
    pl.Duration: timedelta,
    pl.Decimal: Decimal,
    pl.Int128: int,  # msgspec bounds only 64 bits; building the column checks the rest.
    pl.UInt64: Annotated[int, msgspec.Meta(ge=0)],
}
_AS_IN_PYTHON = (pl.Boolean, pl.Int64, pl.Float64, pl.String, pl.Binary)
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103


class Decoded(NamedTuple):
    """One row for each item, and the reason for each index whose row is only a filler."""

    rows: pl.DataFrame
    failures: dict[int, str]


class RowType:
    """Checks items against a schema. `struct` is the msgspec type to decode them into."""

    def __init__(self, schema: pl.Schema, for_python: bool = False) -> None:
        """Rows `for_python` stay whole objects, where columns would only give the same values back."""
        self.schema = schema
        self._plain = all(dtype in _AS_IN_PYTHON for dtype in schema.values())
        self._whole = schema == UNTYPED or (for_python and self._plain)
        self.struct: Any = dict[str, Any]
        if schema == UNTYPED:
            return
        if unreadable := [name for name in schema if re.search(r'["\\\x00-\x1f]', name)]:
            raise PlanError(
                f"A schema cannot name {unreadable[0]!r}, which has a double quote, a backslash or a control "
                "character. Use another name and then rename; a source without a schema gives map any field."
            )
        names = {f"f{index}": name for index, name in enumerate(schema)}
        fields = [(field, _python_type(schema[name], name) | None, None) for field, name in names.items()]
        self._lists: list[Any] = [list[kind] for _, kind, _ in fields]  # type: ignore[valid-type]
        checks = {"__post_init__": check} if (check := _row_check(schema, names)) else {}
        self.struct = msgspec.defstruct("Row", fields, rename=names, namespace=checks, gc=False)
        self._columns = [
            (name, _column_getter(field), map_dtype(schema[name], _in_utc), schema[name])
            for field, name in names.items()
        ]

    def decode(self, decode_one: Callable[[Any], Any], items: list[Any]) -> Decoded:
        """Decode each item alone. A failure costs its own item and no more."""
        structs: list[Any] = []
        failures = {}
        remaining = map(decode_one, items)
        while len(structs) < len(items):
            try:
                structs.extend(remaining)  # Keeps what came before an error.
            except DECODE_ERRORS as error:
                failures[len(structs)] = _reason(items[len(structs)], error)
                structs.append(self._filler())
        return self.to_columns(structs, failures)

    def convert(self, items: list[Any]) -> Decoded:
        """Check Python dicts."""
        try:
            return self.to_columns(msgspec.convert(items, list[self.struct]), {})  # type: ignore[name-defined]
        except msgspec.ValidationError:
            return self.decode(self._convert_one, items)

    def convert_columns(self, columns: list[list[Any]]) -> Decoded:
        """Check Python values that are in columns already, which spares an object for each row."""
        if self._plain:
            with suppress(*CODE_ERRORS):
                checked = map(msgspec.convert, columns, self._lists)
                return Decoded(pl.DataFrame(list(map(pl.Series, self.schema, checked, self.schema.values()))), {})
        return self.convert(_dict_maker(tuple(self.schema))(zip(*columns, strict=True)))

    def _convert_one(self, item: Any) -> Any:
        try:
            return msgspec.convert(item, self.struct)
        except msgspec.ValidationError:  # Enum members, UUIDs, dataclasses and NumPy's scalars stand for plain values.
            kept = (bytes, datetime, date, time, timedelta, Decimal)
            return msgspec.convert(msgspec.to_builtins(item, builtin_types=kept, enc_hook=plain), self.struct)

    def _filler(self) -> Any:
        return {} if self.schema == UNTYPED else self.struct()

    def to_columns(self, structs: list[Any], failures: dict[int, str]) -> Decoded:
        frames = []
        for index, result in isolate(self._frame, structs):
            if isinstance(result, BaseException):
                failures[index] = f"a value does not fit its column: {str(result).splitlines()[0]}"
                result = self._frame([self._filler()])
            frames.append(result)
        return Decoded(pl.concat(frames), failures)

    def _frame(self, structs: list[Any]) -> pl.DataFrame:
        if self._whole:
            return pl.Series(RECORD, structs, pl.Object).to_frame()
        columns = []
        for name, values_of, built_as, dtype in self._columns:
            column = to_column(name, values_of(structs), built_as)
            columns.append(column if built_as == dtype else column.cast(dtype))
        return pl.DataFrame(columns) if columns else pl.DataFrame(height=len(structs))


def to_column(name: str, values: list[Any], dtype: Any) -> pl.Series:
    """Inside records Polars guesses types, and nulls what then does not fit. So most are built field by field."""
    if isinstance(dtype, pl.Struct) and not all(each.dtype in _AS_IN_PYTHON for each in dtype.fields):
        parts = pl.DataFrame(
            to_column(each.name, [value.get(each.name) if value else None for value in values], each.dtype)
            for each in dtype.fields
        )
        return parts.to_struct(name).gather(_present(values))
    if not (isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_nested()):
        return pl.Series(name, values, dtype)
    items = to_column(name, [item for value in values if value for item in value], dtype.inner)
    owners = pl.Series([index for index, value in enumerate(values) if value for _ in value], dtype=pl.UInt32)
    return lists_of(items, owners, len(values)).gather(_present(values)).cast(dtype)


def _present(values: list[Any]) -> pl.Series:
    return pl.Series([None if value is None else index for index, value in enumerate(values)], dtype=pl.UInt32)


def detached(value: Any) -> Any:
    """A copy, since a generator may change one dict, or a list in it, and yield it again."""
    if isinstance(value, dict):
        return {name: detached(item) for name, item in value.items()}
    return list(map(detached, value)) if isinstance(value, list) else value


def to_dicts(rows: pl.DataFrame) -> list[dict[str, Any]]:
    """Each row as a dict of its own."""
    if rows.columns != [RECORD]:
        return _dict_maker(tuple(rows.columns))(zip(*map(to_python, rows), strict=True))
    whole = rows[RECORD].to_list()
    if whole and isinstance(whole[0], msgspec.Struct):
        return _dict_maker(whole[0].__struct_encode_fields__, from_struct=True)(whole)
    return list(map(dict, whole))


# Spelled-out attributes and dict displays are two to three times as fast as `attrgetter` and `dict(zip())`.
# The code made here holds only our own field names: users' names are passed to it as values.


@cache
def _column_getter(field: str) -> Any:
    return eval(f"lambda rows: [row.{field} for row in rows]")


@cache
def _dict_maker(names: tuple[str, ...], from_struct: bool = False) -> Callable[[Iterable[Any]], list[dict[str, Any]]]:
    fields = [f"f{index}" for index in range(len(names))]
    each, owner = ("row", "row.") if from_struct else (f"{', '.join(fields)},", "")
    items = ", ".join(f"name_{field}: {owner}{field}" for field in fields)
    code = f"lambda rows: [{{{items}}} for {each} in rows]"
    return eval(code, {f"name_{field}": name for field, name in zip(fields, names, strict=True)})  # type: ignore[no-any-return]


def plain(value: Any) -> object:
    """What stands for a value that msgspec does not know."""
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=True)
    if isinstance(value, np.number | np.bool_ | np.str_):
        return value.item()
    raise TypeError(f"no column holds a {type(value).__name__}")


def _reason(item: object, error: BaseException) -> str:
    if item is None:
        return "the record has no value"
    if isinstance(error, RecursionError):
        return "the record nests too deeply"
    return str(error) if item != b"" else "the record is empty"


def _in_utc(dtype: pl.DataType) -> pl.DataType:
    # Times with and without a zone may share a column, and both are kept as UTC.
    return pl.Datetime(dtype.time_unit, "UTC") if isinstance(dtype, pl.Datetime) else dtype


def _python_type(dtype: Any, column: str) -> Any:
    if isinstance(dtype, pl.Struct):
        fields = {field.name: _python_type(field.dtype, column) | None for field in dtype.fields}
        return TypedDict("Record", fields, total=False)  # type: ignore[operator]
    if isinstance(dtype, pl.List):
        return list[_python_type(dtype.inner, column) | None]  # type: ignore[misc]
    if isinstance(dtype, pl.Enum):
        return Literal[tuple(dtype.categories)]
    if getattr(dtype, "time_unit", None) == "ns":
        raise PlanError(f"The column {column!r} is in nanoseconds, which Python's times do not hold. Use microseconds.")
    if dtype.base_type() in _PLAIN:
        return _PLAIN[dtype.base_type()]
    if dtype.is_integer() and dtype != pl.UInt128:
        least, most = pl.select(least=dtype.min(), most=dtype.max()).row(0)
        return Annotated[int, msgspec.Meta(ge=least, le=most)]
    raise PlanError(f"The column {column!r} has the type {dtype}, which records cannot hold. Use a plain or List type.")


def _row_check(schema: pl.Schema, fields: Iterable[str]) -> Callable[[Any], None] | None:
    """Polars would round some values without a word, so each row refuses them itself."""
    checked = {field: dtype for field, dtype in zip(fields, schema.values(), strict=True) if _may_round(dtype)}

    def check(row: Any) -> None:
        for field, dtype in checked.items():
            _check(getattr(row, field), dtype)

    return check if checked else None


def _may_round(dtype: Any) -> bool:
    return has_leaf(dtype, lambda leaf: leaf in (pl.Decimal, pl.Float32) or getattr(leaf, "time_unit", None) == "ms")


def _check(value: Any, dtype: Any) -> None:
    if value is None:
        return
    if isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            _check(value.get(field.name), field.dtype)
    elif isinstance(dtype, pl.List):
        for item in value:
            _check(item, dtype.inner)
    elif not _fits(value, dtype):
        raise ValueError(f"{value} does not fit {dtype}")


def _fits(value: Any, dtype: Any) -> bool:
    if isinstance(dtype, pl.Decimal):
        try:
            exact = Context(prec=dtype.precision, traps=[Inexact, InvalidOperation])
            return bool(value.quantize(Decimal(1).scaleb(-dtype.scale), context=exact).is_finite())
        except DecimalException:
            return False
    if isinstance(dtype, pl.Float32):
        return not (math.isfinite(value) and abs(value) >= _FLOAT32_OVERFLOW)
    if getattr(dtype, "time_unit", None) == "ms":
        return not (value.microsecond if isinstance(value, datetime) else value.microseconds) % 1000
    return True
