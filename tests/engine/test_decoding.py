"""Decoding loses nothing: a value arrives as it was, or its record is rejected and its neighbours are not."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pytest

import tidemill as tm
from tests.engine.evaluating import evaluate, rows_of

NOON = datetime(2024, 1, 1, 12)
NOONS = ['"2024-01-01T12:00:00"', '"2024-01-01T14:00:00+02:00"', '"2024-01-01T12:00:00Z"']

# A type, JSON that fits it with the values that it stands for, and JSON that does not fit.
CASES = [
    (int, {"-9223372036854775808": -(2**63), "9007199254740993": 2**53 + 1}, ["1.5", "1.0", "true", '"1"', 2**63]),
    (pl.Int8, {"-128": -128}, [128, -129]),
    (pl.UInt64, {str(2**64 - 1): 2**64 - 1}, [-1, 2**64]),
    (pl.Int128, {str(-(2**127)): -(2**127), "1": 1}, [2**127, 2**200, "1.5"]),
    (float, {"1": 1.0, "0.1": 0.1}, ["true", '"1"', "1e999"]),
    (pl.Float32, {"1.5": 1.5}, ["1e39"]),
    (bool, {"false": False}, [0, '"true"']),
    (str, {'"a\\u0000é"': "a\0é"}, [1, "[]", '"\\ud800"']),
    (bytes, {'"AP8="': b"\0\xff"}, ['"?"']),
    (pl.Enum(["a", "b"]), {'"b"': "b"}, ['"c"', 0]),
    (pl.Categorical, {'"b"': "b"}, [0]),
    (Decimal, {"12345678901234567890.123456789": Decimal("12345678901234567890.123456789")}, ["1e-10", '"NaN"']),
    (pl.Decimal(4, 2), {"1": Decimal(1), '"99.990"': Decimal("99.99"), "0.1": Decimal("0.1")}, ["100", "0.125"]),
    (date, {'"2024-02-29"': date(2024, 2, 29)}, ['"2023-02-29"', NOONS[0], 1]),
    (time, {'"12:00:00.000001"': time(12, 0, 0, 1)}, ['"12:00:00+02:00"']),
    (timedelta, {'"PT1.5S"': timedelta(seconds=1.5)}, [1]),
    (pl.Duration("ms"), {'"PT0.001S"': timedelta(milliseconds=1)}, ['"PT0.0015S"']),
    (datetime, dict.fromkeys(NOONS, NOON), ['"2024-01-01"', 1704110400]),
    (pl.Datetime("ms"), dict.fromkeys(NOONS, NOON), ['"2024-01-01T12:00:00.0005"']),
    (pl.Datetime("us", "Asia/Tokyo"), dict.fromkeys(NOONS, NOON.replace(tzinfo=UTC)), ['"noon"']),
]
# How to wrap a type, JSON values, and the values expected.
PLACES = {
    "list": (lambda kind: list[kind], lambda texts: f"[{','.join(texts)}]", list),
    "record": (lambda kind: {"in": kind}, lambda texts: f'{{"in":{texts[0]}}}', lambda values: {"in": values[0]}),
    "both": (
        lambda kind: {"in": list[kind]},
        lambda texts: f'{{"in":[{",".join(texts)}]}}',
        lambda values: {"in": list(values)},
    ),
    "list of lists": (
        lambda kind: list[list[kind]],
        lambda texts: f"[[],null,[{','.join(texts)}]]",
        lambda values: [[], None, values],
    ),
    "column": (lambda kind: kind, lambda texts: texts[0], lambda values: values[0]),
}


def file_of(tmp_path, lines):
    (path := tmp_path / "rows.jsonl").write_text("".join(f"{line}\n" for line in lines))
    return path


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("kind", "fitting", "misfits"), CASES, ids=[str(case[0])[:30] for case in CASES])
def test_a_value_arrives_whole_or_is_rejected(tmp_path, place, kind, fitting, misfits):
    wrap_type, wrap_json, wrap_values = PLACES[place]
    groups = [[(text, value), *fitting.items()] for text, value in [*fitting.items(), ("null", None)]]
    good = [f'{{"v":{wrap_json([text for text, _ in group])}}}' for group in groups]
    bad = [f'{{"v":{wrap_json([str(text)])}}}' for text in misfits]
    path = file_of(tmp_path, [good[0], *bad, *good[1:]])
    result, rejected = evaluate(lambda rows: rows, {"v": wrap_type(kind)}, path)
    assert result["v"].to_list() == [wrap_values([value for _, value in group]) for group in groups]
    assert rejected.select("offset", "raw").rows() == [(line, raw.encode()) for line, raw in enumerate(bad, start=2)]


def test_what_is_no_record_is_rejected_with_its_place_and_reason(tmp_path):
    path = file_of(tmp_path, ['{"n": 1}', "[1]", '{"n": "x"}', '{"n": 1', '{"other":' + "[" * 100_000, '{"n": 2}'])
    result, rejected = evaluate(lambda rows: rows, {"n": int}, path)
    assert result["n"].to_list() == [1, 2]
    assert rejected.select("source", "offset").rows() == [("rows", line) for line in (2, 3, 4, 5)]
    for reason, words in zip(rejected["reason"], ["`object`", "$.n", "truncated", "too deeply"], strict=True):
        assert words in reason


def test_only_fields_in_use_are_decoded():
    schema, records = {"n": int, "unused": int}, [{"n": 1, "unused": 1}, {"n": 2, "unused": "no number"}]
    assert rows_of(lambda rows: rows.rename({"unused": "u"}).reduce(n=tm.sum("n")), schema, records) == [(3,)]
    assert rows_of(lambda rows: rows.drop("unused").map(dict, {"n": int}), schema, records) == [(1,), (2,)]
    assert rows_of(lambda rows: rows.reduce(n=tm.count()), schema, records) == [(2,)]
    assert evaluate(lambda rows: rows.filter(pl.col("unused") > 0).select("n"), schema, records)[1].height == 1
    assert evaluate(lambda rows: rows.map(dict, {"n": int}), schema, records)[1].height == 1


def test_a_schema_may_name_the_place_of_a_record(tmp_path):
    path = file_of(tmp_path, ['{"n": 1}', "", '{"n": 2, "_offset": 9}'])
    assert rows_of(lambda rows: rows, {"n": int, "_offset": int, "_key": str}, path) == [(1, 1, None), (2, 3, None)]
