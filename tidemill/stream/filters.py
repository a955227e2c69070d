"""One filter of a reader, in PostgREST's spelling: `gte.10`, `not.in.(a,b)`, `is.null`."""

import base64
import csv
import json
import operator
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from tidemill.batch import CODE_ERRORS
from tidemill.connectors.formats.cells import parse_cells
from tidemill.objects import EXACTLY, OBJECTS, TEXT, from_python, to_python
from tidemill.packing import unpack

_COMPARISONS: dict[str, Callable[[pl.Expr, pl.Expr], pl.Expr]] = {
    "eq": operator.eq,
    "neq": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}
_PATTERNS = {"like": "(?s)", "ilike": "(?si)"}
_TRUTHS = {"null": None, "true": True, "false": False}
TESTS = (*_COMPARISONS, *_PATTERNS, "in", "is", "not")
_TEXT = (pl.String, pl.Categorical, pl.Enum)


class Filter(NamedTuple):
    column: str
    test: str  # "in" wherever only `values` pass, and "not" for any negation.
    values: pl.Series
    condition: pl.Expr


def parse_filter(name: str, dtype: pl.DataType, text: str) -> Filter:
    """Raises ValueError with the cause."""
    negated = text.startswith("not.")
    test, _, operand = text.removeprefix("not.").partition(".")
    column = pl.col(name).cast(pl.String) if dtype in _TEXT else pl.col(name)
    if dtype == OBJECTS and test in _PATTERNS:
        column, dtype = column.struct[TEXT], pl.String()
    if dtype == OBJECTS and test in ("gt", "gte", "lt", "lte"):
        # With no value, it narrows no scan: such keys are not stored in the order of numbers.
        values, compare = from_python(name, []), partial(_compared, _COMPARISONS[test], operand)
        condition = column.map_batches(compare, pl.Boolean, is_elementwise=True)
    elif dtype == OBJECTS and test in ("eq", "neq", "in"):
        negated ^= test == "neq"
        test, values = "in", _objects(test, operand)
        condition = pl.any_horizontal(
            False, *(column.eq_missing(pl.lit(values[[n]]).first()) for n in range(len(values)))
        )
    elif dtype == OBJECTS and test == "is" and operand == "null":
        test, values = "in", from_python(name, [None])
        condition = column.eq_missing(pl.lit(values).first())
    elif test == "is" and operand in _TRUTHS and (operand == "null" or dtype == pl.Boolean):
        test, values = "in", pl.Series([_TRUTHS[operand]], dtype=pl.String if dtype in _TEXT else dtype)
        condition = column.is_null() if operand == "null" else column.eq_missing(_TRUTHS[operand])
    elif test == "in" and operand.startswith("(") and operand.endswith(")"):
        values = _values(dtype, _listed(operand))
        condition = column.is_in(values.implode())
    elif test in _PATTERNS and dtype in _TEXT:
        values = _values(dtype, [operand])
        wild = {"*": ".*", "%": ".*", "_": "."}
        parts = (wild.get(part) or pl.escape_regex(part[-1]) for part in re.findall(r"(?s)\\.|.", operand))
        condition = column.str.contains(rf"{_PATTERNS[test]}\A{''.join(parts)}\z")
    elif test in _COMPARISONS:
        values = _values(dtype, [operand])
        test, condition = "in" if test == "eq" else test, _COMPARISONS[test](column, pl.lit(values).first())
    else:
        raise ValueError(
            "a filter is eq., neq., gt., gte., lt. or lte. and a value, in.(a,b), is.null, or for text, like.a*"
        )
    return Filter(name, "not" if negated else test, values.alias(name), ~condition if negated else condition)


def _objects(test: str, operand: str) -> pl.Series:
    """Untyped values are matched as text and as JSON, so `eq.1` finds 1 and "1". A client names one by its bytes."""
    values: list[Any] = []
    for text in _listed(operand) if test == "in" else [operand]:
        values.append(text)
        with suppress(*CODE_ERRORS):
            if text.startswith(EXACTLY):
                values[-1] = unpack(bytes.fromhex(text.removeprefix(EXACTLY)))
                continue
            values.append(parsed := json.loads(text))
            values += [tuple(parsed)] if isinstance(parsed, list) else []
    return from_python("value", values, as_keys=True).unique()


def _compared(compare: Callable[[Any, Any], Any], operand: str, column: pl.Series) -> pl.Series:
    """Untyped numbers are compared as numbers, and text as text. Like null, other values pass no such filter."""
    bounds: dict[type, Any] = {str: operand}
    with suppress(ValueError):
        bounds |= dict.fromkeys((int, float), float(operand))
        bounds[int] = int(operand)
    passes = [compare(each, bounds[type(each)]) if type(each) in bounds else None for each in to_python(column)]
    return pl.Series(column.name, passes, pl.Boolean)


def _listed(operand: str) -> list[str]:
    return next(csv.reader([operand[1:-1]], escapechar="\\"))


def _values(dtype: Any, texts: list[str]) -> pl.Series:
    if dtype in _TEXT:
        return pl.Series(texts, dtype=pl.String)
    if dtype == pl.Binary:
        return pl.Series([base64.b64decode(text, validate=True) for text in texts], dtype=pl.Binary)
    if dtype.is_nested() or dtype == pl.Duration:
        raise ValueError(f"a column of {dtype} cannot be compared")
    if dtype == pl.Datetime:  # In a URL, the + of a zone reads as a space.
        texts = [re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text) for text in texts]
    values, _ = parse_cells(pl.DataFrame({"value": texts}, {"value": pl.String}), {"value": dtype}, (), False)
    if values["value"].null_count():
        raise ValueError(f"the column is {dtype}, and this value is not")
    return values["value"]
