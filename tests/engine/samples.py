"""Values of every column type, each list in ascending order. The saved stores hold them: change none."""

import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl

_TIMES = [datetime(1900, 1, 1), datetime(1969, 12, 31, 23, 59, 59, 999000), datetime(2024, 10, 27, 1, 30)]
_ZONED = [moment.replace(tzinfo=UTC) for moment in [*_TIMES[:2], datetime(2024, 10, 27, 0, 30), _TIMES[2]]]
_DECIMALS = [Decimal(text) for text in ("-" + "9" * 29 + ".999999999", "-0.000000001", "0", "1.5", "9" * 29)]
_EVERYTHING = pl.Struct(
    {
        "wide": pl.Int128,
        "money": pl.Decimal(38, 9),
        "at": pl.List(pl.Datetime("us", "Europe/Berlin")),
        "size": pl.Enum(["large", "small"]),
        "raw": pl.Binary,
    }
)

SAMPLES = {
    column.name: column
    for column in (
        pl.Series("bool", [False, True]),
        pl.Series("int8", [-128, -1, 0, 127], pl.Int8),
        pl.Series("int64", [-(2**63), -1, 0, 255, 256, 2**53, 2**53 + 1, 2**63 - 1]),
        pl.Series("uint32", [0, 2**32 - 1], pl.UInt32),
        pl.Series("uint64", [0, 2**63 - 1, 2**63, 2**64 - 1], pl.UInt64),
        pl.Series("int128", [-(2**127), -(2**64), -1, 0, 2**64 - 1, 2**64, 2**127 - 1], pl.Int128),
        pl.Series("uint128", [0, 2**64, 2**128 - 1], pl.UInt128),
        pl.Series("float32", [-1.5, 0.0, 0.1, math.inf, math.nan], pl.Float32),
        pl.Series("float64", [-math.inf, -1.5, -5e-324, 0.0, 5e-324, 0.1, math.inf, math.nan]),
        pl.Series("decimal", _DECIMALS, pl.Decimal(38, 9)),
        pl.Series("text", ["", "\0", "\0\0", "\0\x01", "\x01", "a", "a\0", "a\0b", "ab", "x" * 40, "é", "😀"]),
        pl.Series("bytes", [b"", b"\0", b"\0\0", b"\x01", b"a", b"\xff", b"\xff\0"]),
        pl.Series("categorical", ["", "a", "b"], pl.Categorical),
        pl.Series("enum", ["large", "small"], pl.Enum(["large", "small"])),
        pl.Series("date", [date(1, 1, 1), date(1969, 12, 31), date(2024, 2, 29)]),
        pl.Series("time", [time(0), time(0, 0, 0, 1), time(23, 59, 59)]),
        pl.Series("datetime", _TIMES, pl.Datetime("ms")),
        pl.Series("nanoseconds", [-1, 0, 1]).cast(pl.Datetime("ns")),
        pl.Series("zoned", _ZONED).dt.convert_time_zone("Europe/Berlin"),
        pl.Series("duration", [timedelta(days=-1), timedelta(0), timedelta(microseconds=1)]),
        pl.Series("list", [[], [-1], [1], [1, 1], [1, None], [2], [None]]),
        pl.Series(
            "lists of text",
            [[], [[]], [[], []], [[""]], [["a"], ["b"]], [["a", "b"]], [None]],
            pl.List(pl.List(pl.String)),
        ),
        pl.Series("array", [[1, 2], [1, None], [2, 1]], pl.Array(pl.Int64, 2)),
        pl.Series("record", [{"a": "", "b": "x"}, {"a": "x", "b": ""}, {"a": "x", "b": None}, {"a": None, "b": None}]),
        pl.Series("list of records", [[], [{"a": 1}], [{"a": None}], [None]], pl.List(pl.Struct({"a": pl.Int64}))),
        pl.DataFrame(
            [
                pl.Series("wide", [[1, -(2**127)], [2**64, None]], pl.List(pl.Int128)),
                pl.Series("deep", [[[], ["a"]], None], pl.List(pl.List(pl.String))),
            ]
        ).to_struct("record of lists"),
        pl.Series(
            "record of everything",
            [
                {"wide": -(2**100), "money": _DECIMALS[0], "at": _ZONED, "size": "small", "raw": b"\xff"},
                {"wide": 2**100, "money": None, "at": [], "size": None, "raw": b""},
            ],
            _EVERYTHING,
        ),
    )
}


def with_null(name):
    return SAMPLES[name].extend_constant(None, 1)


def picked(name, index):
    """The sample at each row's index, so that a job can have types that no record holds."""
    column = SAMPLES[name]
    return index.map_batches(column.gather, column.dtype, is_elementwise=True)
