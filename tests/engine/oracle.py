"""Random records, and the batch answer over them from DuckDB. Nothing here knows the engine."""

import json
import math
from collections import Counter
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple

import duckdb
import msgpack


class Field(NamedTuple):
    kind: str
    declared: object
    sql: str
    values: list  # Few, so that rows collide and cancel.


FIELDS = {
    "i": Field("int", int, "BIGINT", [-2, 0, 1, 2, 3, 7]),
    "j": Field("int", int, "BIGINT", [0, 1, 2, 3]),
    "big": Field("big", int, "BIGINT", [2**53, 2**53 + 1, 2**63 - 1, -(2**63)]),
    "s": Field("text", str, "VARCHAR", ["", "a", "b", "a b", "b a b", "é", "longer than a view can hold"]),
    "f": Field("float", float, "DOUBLE", [0.0, -0.0, 0.25, -1.5, 8.0]),
    "b": Field("bool", bool, "BOOLEAN", [True, False]),
    "day": Field("date", date, "DATE", ["1969-12-31", "2024-02-29", "2024-03-01"]),
    "t": Field("time", datetime, "TIMESTAMP", ["1960-01-01T00:00:00.000001", "2024-03-01T12:00:00"]),
    "d": Field("decimal", Decimal, "DECIMAL(38, 9)", ["0", "-0.1", "0.1", "12345.000000001"]),
    "l": Field("list", list[int], "BIGINT[]", [[], [1], [1, 1], [2, None, 3]]),
    "r": Field(
        "record",
        {"x": int, "y": str},
        "STRUCT(x BIGINT, y VARCHAR)",
        [{"x": 1, "y": "a"}, {"x": 1, "y": None}, {"x": None, "y": None}, {"x": 2, "y": "b"}],
    ),
}
SOURCES = ("one", "two")
TABLE = "three"  # Its key is `id`.
LATEST = f"SELECT * EXCLUDE (deleted) FROM {TABLE} QUALIFY pos = max(pos) OVER (PARTITION BY id) AND NOT deleted"
_NO_INTEGERS = (1.5, True, "7", 2**63, [1])


class Oracle:
    """Each source is a table, whose `src` and `pos` say which record a row came from."""

    def __init__(self, random, format, id_is_read):
        self._random, self._format, self._id_is_read = random, format, id_is_read
        self._db = duckdb.connect(config={"threads": 1})
        self._offsets = Counter()
        self.undecodable = []
        columns = ", ".join(f"{name} {field.sql}" for name, field in FIELDS.items())
        for source in SOURCES:
            self._db.execute(f"CREATE TABLE {source} (src VARCHAR, pos BIGINT, id BIGINT, {columns})")
        self._db.execute(f"CREATE TABLE {TABLE} AS SELECT *, false AS deleted FROM one")

    def records(self, source, count):
        """Make up encoded records, some of them bad, and take them into account."""
        encode = msgpack.packb if self._format == "msgpack" else lambda record: json.dumps(record).encode()
        values, rows = [], []
        for _ in range(count):
            self._offsets[source] += 1
            record = {"id": self._offsets.total(), **{name: self._value(name) for name in FIELDS}}
            if source == TABLE:
                record["id"], deleted = self._random.randrange(8), self._random.random() < 0.3
                rows.append(f"({', '.join(map(_literal, [source, self._offsets[source], *record.values(), deleted]))})")
                values.append(encode({"id": record["id"], "_op": "delete"} if deleted else record))
                continue
            if self._random.random() < 0.1:
                bad = [encode(record)[:-1], encode([1]), b"\xc1"]
                bad += [encode(record | {"id": value}) for value in _NO_INTEGERS if self._id_is_read]
                values.append(self._random.choice(bad))
                self.undecodable.append((source, self._offsets[source]))
                continue
            rows.append(f"({', '.join(map(_literal, [source, self._offsets[source], *record.values()]))})")
            omit_nulls = self._random.random() < 0.5
            values.append(encode({name: v for name, v in record.items() if v is not None or not omit_nulls}))
        for row in rows:
            self._db.execute(f"INSERT INTO {source} VALUES {row}")
        return values

    def rows(self, sql):
        return self._db.execute(sql).fetchall()

    def _value(self, name):
        if self._random.random() < 0.15:
            return None
        if name == "f" and self._format == "msgpack" and self._random.random() < 0.15:
            return self._random.choice([math.nan, math.inf])
        return self._random.choice(FIELDS[name].values)


def bag(rows):
    """Rows in a form that compares without order, and floats to rounding."""
    return Counter(map(_comparable, rows))


def _comparable(value):
    if isinstance(value, float):
        return f"{round(value, 7) + 0.0:.9g}"
    if isinstance(value, dict):
        return tuple((name, _comparable(item)) for name, item in value.items())
    return tuple(map(_comparable, value)) if isinstance(value, list | tuple) else value


def _literal(value):
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name}: {_literal(item)}' for name, item in value.items())}}}"
    return "NULL" if value is None else f"'{value}'"
