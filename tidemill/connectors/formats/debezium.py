"""Debezium's change events in JSON, with or without the `schema` and `payload` wrapper."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

import msgspec
import polars as pl

from tidemill.connectors.formats.base import utf8_failures
from tidemill.connectors.formats.json import Json
from tidemill.errors import PlanError
from tidemill.rows import DECODE_ERRORS, Decoded, RowType
from tidemill.schema import DEFAULT_DECIMAL

OP = "_op"  # In a table's record: "delete" removes its key's row.
BEFORE = "_before"  # The key that an updated row had.

_EPOCH = datetime(1970, 1, 1)
_NANOSECONDS = {"ms": 1_000_000, "us": 1000, "ns": 1}
_YEAR_2200, _YEAR_9999, _YEAR_10000 = 7_258_118_400_000, 253_370_764_800_000, 253_402_300_800_000  # In milliseconds.
_FILLER = "__debezium_unavailable_value"
_UNAVAILABLE = (_FILLER, [_FILLER], base64.b64encode(_FILLER.encode()).decode())


class _Event(msgspec.Struct, gc=False):
    op: str | None = None
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None
    payload: "_Event | None" = None
    schema: msgspec.Raw = msgspec.Raw(b"null")


_decode_event = msgspec.json.Decoder(_Event).decode


@dataclass(frozen=True)
class Debezium(Json):
    """Without the wrapper, a time's unit is told from its size, or else refused. `time_unit` says it outright.

    Likewise `decimals`, the connector's `decimal.handling.mode`, tells base64 that is all digits from a number.
    """

    reads_blocks = False

    time_unit: Literal["ms", "us", "ns"] | None = None
    decimals: Literal["precise", "string"] | None = None

    def __post_init__(self) -> None:
        if self.time_unit not in (None, *_NANOSECONDS):
            raise PlanError(f"time_unit is 'ms', 'us' or 'ns', not {self.time_unit!r}.")
        if self.decimals not in (None, "precise", "string"):
            raise PlanError(f"decimals is 'precise' or 'string', not {self.decimals!r}.")

    def decode(self, values: list[Any], row_type: RowType, header: bytes | None, columns: Sequence[str]) -> Decoded:
        values = [value if isinstance(value, bytes | None) else msgspec.json.encode(value) for value in values]
        converted = {name: dtype for name, dtype in row_type.schema.items() if name not in (OP, BEFORE)}
        key = dict(row_type.schema[BEFORE].to_schema()) if BEFORE in row_type.schema else {}  # type: ignore[attr-defined]
        rows: list[dict[str, Any]] = []
        failures = {}
        for value in values:
            try:
                rows.append(self._row(_decode_event(value), converted, key))
            except (*DECODE_ERRORS, ArithmeticError) as error:
                failures[len(rows)] = str(error)
                rows.append({})
        decoded = row_type.convert(rows)
        return Decoded(decoded.rows, decoded.failures | failures | utf8_failures(values))

    def encode(self, rows: pl.DataFrame) -> list[bytes]:
        return [b'{"op":"c","after":%b}' % row for row in super().encode(rows)]

    def _row(self, outer: _Event, schema: Mapping[str, Any], key: Mapping[str, Any]) -> dict[str, Any]:
        event, described = outer.payload or outer, _described(bytes(outer.schema))
        fields = event.before if event.op == "d" else event.after
        if event.op == "t":
            raise ValueError("it truncates the table, which needs a fresh snapshot and `tidemill reset`")
        if event.op not in ("c", "r", "u", "d") or fields is None:
            raise ValueError("it is no Debezium event, which has an `op` of c, r, u or d, and `before` or `after`")
        # Of a deleted row some databases give only the key, with fillers for the rest.
        row = self._fields(fields, (key or schema) if event.op == "d" else schema, described)
        if event.op == "u" and event.before and key:
            row[BEFORE] = self._fields(event.before, key, described)
        row[OP] = "delete" if event.op == "d" else None
        return row

    def _fields(
        self, fields: Mapping[str, Any], schema: Mapping[str, Any], described: Mapping[str, Any]
    ) -> dict[str, Any]:
        row = {}
        for name, dtype in schema.items():
            row[name] = value = fields.get(name)
            if value in _UNAVAILABLE:
                raise ValueError(f"the database has left {name!r} out; set its table's REPLICA IDENTITY to FULL")
            if value is not None and type(dtype) not in (pl.String, pl.Int64):
                row[name] = self._logical(name, value, dtype, described.get(name, {}))
        return row

    def _logical(self, name: str, value: Any, dtype: Any, field: Mapping[str, Any]) -> Any:
        kind = str(field.get("name", "")).rpartition(".")[2]
        if dtype.is_decimal() or dtype.is_float():
            if not field and self._is_base64_of_digits(name, value, dtype):
                value = {"value": value, "scale": dtype.scale}
            number = _decimal(name, value, dtype, field)
            return float(number) if dtype.is_float() else number
        if type(value) is not int:
            return value.removesuffix("Z") if dtype == pl.Time and isinstance(value, str) else value
        if dtype == pl.Date or kind == "Date":
            day = _EPOCH + (timedelta(value) if kind in ("", "Date") else self._span(name, value, kind))
            return date(day.year, day.month, day.day) if dtype == pl.Date else day
        if dtype == pl.Datetime:
            return _EPOCH + self._span(name, value, kind)
        if dtype in (pl.Time, pl.Duration):
            span = self._span(name, value, kind or ("" if self.time_unit else "MicroTime"))
            if dtype == pl.Time and span.days:
                raise ValueError(f"{name!r} is no time of day; declare it a timedelta")
            return span if dtype == pl.Duration else (_EPOCH + span).time()
        return bool(value) if dtype == pl.Boolean and value in (0, 1) else value

    def _is_base64_of_digits(self, name: str, value: Any, dtype: Any) -> bool:
        """Some negative numbers look like whole ones in base64. As text, a column with a scale would show a point."""
        looks_whole = isinstance(value, str) and len(value) % 4 == 0 and re.fullmatch(r"\d+(E\+?\d+)?", value)
        if not (looks_whole and dtype.is_decimal() and dtype.scale and dtype != DEFAULT_DECIMAL):
            return False
        if self.decimals is None:
            raise ValueError(
                f"{name!r} may be base64 or digits; use format=tm.Debezium(decimals='precise' or 'string')"
            )
        return self.decimals == "precise"

    def _span(self, name: str, number: int, kind: str) -> timedelta:
        unit = ("us" if "Micro" in kind else "ns" if "Nano" in kind else "ms") if kind else self.time_unit
        if unit is None:
            if _YEAR_2200 < abs(number) < _YEAR_9999:
                raise ValueError(
                    f"{name!r} may be in milliseconds or microseconds; use format=tm.Debezium(time_unit=...)"
                )
            unit = "ms" if abs(number) < _YEAR_10000 else "us" if abs(number) < 1000 * _YEAR_10000 else "ns"
        return timedelta(microseconds=number * _NANOSECONDS[unit] // 1000)


def delete_event(key: bytes) -> bytes:
    return b'{"op":"d","before":%b}' % key


def without_before(value: bytes) -> bytes:
    """An update that no longer tells what it replaces."""
    event = msgspec.json.decode(value, type=dict[str, msgspec.Raw])
    if bytes(event.get("payload", b"null")) != b"null":
        return msgspec.json.encode(event | {"payload": msgspec.Raw(without_before(bytes(event["payload"])))})
    return msgspec.json.encode(event | {"before": None})


def is_tombstone(value: Any) -> bool:
    """Also as a converter or a console consumer spells one."""
    return value is None or (
        isinstance(value, bytes) and bool(re.fullmatch(rb'null|\{"schema":.*,\s*"payload":\s*null\}', value))
    )


@lru_cache(64)
def _described(schema: bytes) -> dict[str, Any]:
    """Each column's entry in the wrapper's schema."""
    try:
        parts = (msgspec.json.decode(schema) or {}).get("fields", ())
        rows = [part for part in parts if part.get("field") in ("before", "after")]
        return {field["field"]: field for part in rows for field in part.get("fields", ())}
    except (AttributeError, KeyError):
        raise ValueError("its `schema` is not Kafka Connect's") from None


def _decimal(name: str, value: Any, dtype: Any, field: Mapping[str, Any]) -> Decimal:
    """A precise decimal is the bytes of an integer, in base64. Its scale is in the wrapper, or else in the job."""
    scale = field.get("parameters", {}).get("scale")
    if isinstance(value, dict):
        scale, value = value.get("scale"), value.get("value")
    if not isinstance(value, str) or (
        scale is None and re.fullmatch(r"-?\d+(\.\d+)?(E[-+]?\d+)?|NaN|-?Infinity", value)
    ):
        return Decimal(str(value))
    if scale is None and (not dtype.is_decimal() or dtype == DEFAULT_DECIMAL):
        raise ValueError(
            f"the scale of {name!r} is not in the record; declare it as in the database, such as pl.Decimal(10, 2)"
        )
    integer = int.from_bytes(base64.b64decode(value, validate=True), signed=True)
    return Decimal(f"{integer}E{-int(dtype.scale if scale is None else scale)}")
