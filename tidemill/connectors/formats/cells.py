"""Text cells to typed values, as people write them. A cell that could mean two things is not guessed at."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from tidemill.errors import PlanError

_USUAL_NULLS = ["NA", "N/A", "null", "NULL", "n/a", "#N/A"]
_TRUTHS = {word: index % 2 == 0 for index, word in enumerate("true false yes no t f y n 1 0".split())}  # noqa: SIM905
_DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"]
_CLOCKS = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
_MOMENTS = [f"{day} {clock}" for day in _DATES for clock in _CLOCKS] + _DATES
_ZONED = ["%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M%#z", "%Y-%m-%d %H:%M:%S%.f %#z"]


def parse_cells(
    texts: pl.DataFrame, schema: Mapping[str, pl.DataType], nulls: Sequence[str] | None, decimal_comma: bool
) -> tuple[pl.DataFrame, list[tuple[int, str]]]:
    """Return the typed columns, and the row and column of each cell that does not fit."""
    columns, misfits = [], []
    for name, dtype in schema.items():
        is_text = dtype in (pl.String, pl.Categorical, pl.Enum, pl.Binary)
        text = texts[name] if is_text else texts[name].str.strip_chars()
        null_words = ["", *(nulls if nulls is not None else () if is_text else _USUAL_NULLS)]
        text = text.set(text.is_in(null_words), None)
        column = _parse(text, dtype, decimal_comma)
        if column.null_count() > text.null_count():
            misfits += [(row, name) for row in (column.is_null() & text.is_not_null()).arg_true()]
        columns.append(column.alias(name))
    return pl.DataFrame(columns), misfits


def advice(column: str, cell: str, dtype: pl.DataType) -> str:
    misfit = f"{cell!r:.80} in the column {column!r} is not {dtype}"
    if dtype.is_temporal() and re.match(r"\s*\d\d?[/-]\d\d?[/-]\d", cell):
        return f"{misfit}: day or month may come first. Declare it str, and parse it with str.to_date(format)"
    if dtype.is_numeric() and re.search(r"\d[,.' ]\d{3}|\d,\d", cell):
        return f"{misfit}: its marks may be for decimals or thousands. Declare it str, and clean it with str.replace"
    return misfit


def _parse(text: pl.Series, dtype: Any, decimal_comma: bool) -> pl.Series:
    if dtype.is_numeric():
        return _number(text.str.replace(r"^([-+]?\d+),(\d+)$", "${1}.${2}") if decimal_comma else text, dtype)
    if dtype == pl.Boolean:
        return text.str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean)
    if dtype == pl.Time:
        return _first_fit(text, pl.Time, _CLOCKS)
    if dtype in (pl.Date, pl.Datetime):
        # A two-digit year would be read as the first century.
        moments = _moments(text.set(~text.str.contains(r"(^|[ .-])\d{4}($|[ T/-])").fill_null(False), None))
        if dtype == pl.Date:
            moments = moments.set((moments != moments.dt.truncate("1d")).fill_null(False), None)
        return moments.cast(dtype)
    if dtype.is_nested() or dtype == pl.Duration:
        raise PlanError(f"The column {text.name!r} is {dtype}, which CSV cannot hold. Declare it str, and parse it.")
    return text.cast(dtype, strict=False)


def _number(text: pl.Series, dtype: Any) -> pl.Series:
    if dtype.is_float():
        return text.cast(dtype, strict=False)
    if isinstance(dtype, pl.Decimal):  # Polars would round.
        too_fine = text.str.contains(rf"\.\d{{{dtype.scale}}}\d*[1-9]|[eE]-")
        return text.set(too_fine.fill_null(False), None).cast(dtype, strict=False)
    whole = text.cast(dtype, strict=False)
    if whole.null_count() > text.null_count():  # Spreadsheets write 5 as 5.0 or 5.00; 5.000 may be thousands.
        whole = text.str.replace(r"\.00?$", "").cast(dtype, strict=False)
    return whole


def _moments(text: pl.Series) -> pl.Series:
    text = text.str.replace(r"(\d)T(\d)", "${1} ${2}").str.replace(r" ?UTC$", "Z")
    zoned = text.str.contains(r":\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?)$").fill_null(False)
    with_zone = _first_fit(text.set(~zoned, None), pl.Datetime("us", "UTC"), _ZONED).dt.replace_time_zone(None)
    return with_zone.fill_null(_first_fit(text.set(zoned, None), pl.Datetime("us"), _MOMENTS))


def _first_fit(text: pl.Series, dtype: Any, formats: Sequence[str]) -> pl.Series:
    parsed = text.str.strptime(dtype, formats[0], strict=False)
    for spelling in formats[1:]:
        if parsed.null_count() == text.null_count():
            break
        parsed = parsed.fill_null(text.set(parsed.is_not_null(), None).str.strptime(dtype, spelling, strict=False))
    return parsed
