"""CSV. A file's header says where the columns are; records without one have them in the schema's order."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import polars as pl

from tidemill.connectors.formats.base import Cut, Format, whole_lines
from tidemill.connectors.formats.cells import advice, parse_cells
from tidemill.connectors.formats.text import decode_lines
from tidemill.connectors.records import MAX_RECORD
from tidemill.errors import DataError, PlanError
from tidemill.rows import Decoded, RowType
from tidemill.schema import UNTYPED

SEPARATORS = ",;\t|"
HEADER_LINES = 50  # How far down a header may stand.
RECORD_LINES = 10_000  # A quote that is open for longer is a stray one.

_QUOTED = r' *"(?:[^"]|"")*" *'

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))


class Layout(NamedTuple):
    separator: str
    names: tuple[str, ...]  # Of each cell: as the schema spells it, if it has that column.


@dataclass(frozen=True)
class Csv(Format):
    """By default the separator is whichever of `,` `;` tab and `|` the header uses. Spaces outside quotes are dropped.

    An empty cell is null, and so is each of `null_values`. Without them, so are `NA`, `N/A` and `null` outside text.
    """

    separator: str | None = None
    has_header: bool = True
    null_values: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.separator is not None and not re.fullmatch(r"[\x01-\t !#-~]", self.separator):
            raise PlanError(f"A separator is one ASCII character other than a quote, not {self.separator!r}.")

    def cut(self, data: bytes, final: bool, header: bytes | None, columns: Sequence[str]) -> Cut:
        lines, size = whole_lines(data, final)
        start = 0
        if self.has_header and header is None:
            found = self._find_header(lines, columns, certain=final or len(lines) >= HEADER_LINES)
            if found is None:
                return Cut([], [], 0, 0)
            header, start = lines[found], found + 1
        separator = self.layout(header, columns).separator
        numbers: Sequence[int] = range(start, len(lines))
        values, count = lines[start:], len(lines)
        if b'"' in data and any(line.count(b'"') % 2 for line in values):
            whole = data[:size].splitlines(keepends=True)
            spans = list(_spans(whole, start, separator, final))
            count = spans[-1][1] if spans else start
            size = sum(map(len, whole[:count]))
            numbers = [first for first, _ in spans]
            values = [b"".join(whole[first : end - 1]) + lines[end - 1] for first, end in spans]
        # Spreadsheets save empty rows as separators alone, and joined files repeat their header.
        padding = separator.encode() + b' \t"'
        kept = [index for index, value in enumerate(values) if value.strip(padding) and value != header]
        if len(kept) < len(values):
            values, numbers = [values[index] for index in kept], [numbers[index] for index in kept]
        return Cut(values, numbers, count, size, header)

    def decode(self, values: list[Any], row_type: RowType, header: bytes | None, columns: Sequence[str]) -> Decoded:
        separator, names = self.layout(header, columns)
        lines, failures = decode_lines(values)
        cells = _Cells(lines.fill_null(""), separator)
        for index in cells.misquoted:
            failures.setdefault(index, "a quote is out of place")
        for index in (cells.widths != len(names)).arg_true():
            row = cells.row(index)
            if any(row[len(names) :]) or any(names[len(row) :]):
                failures.setdefault(index, f"the row has {len(row)} cells, where {len(names)} are due")

        typed = row_type.schema != UNTYPED
        schema = row_type.schema if typed else dict.fromkeys(filter(None, names), pl.String())
        if not schema:
            return Decoded(pl.DataFrame(height=len(values)), failures)
        texts = cells.columns({name: names.index(name) for name in schema})
        nulls = [self.null_values] if isinstance(self.null_values, str) else self.null_values
        rows, misfits = parse_cells(texts, schema, nulls, decimal_comma=separator == ";")
        for index, name in misfits:
            failures.setdefault(index, advice(name, texts[name][index], schema[name]))
        return Decoded(rows if typed else row_type.convert(rows.to_dicts()).rows, failures)

    def encode(self, rows: pl.DataFrame) -> list[bytes]:
        separator = self.separator or ","
        text = rows.write_csv(include_header=False, separator=separator, quote_style="non_numeric")
        lines = text.encode().splitlines(keepends=True)
        return [b"".join(lines[first:end])[:-1] for first, end in _spans(lines, 0, separator, final=True)]

    def layout(self, header: bytes | None, columns: Sequence[str]) -> Layout:
        if header is None:
            return Layout(self.separator or ",", tuple(columns))
        return _read_header(header, self.separator or SEPARATORS, tuple(columns))

    def _find_header(self, lines: list[bytes], columns: Sequence[str], certain: bool) -> int | None:
        """The first line that names every column. A title may stand above it."""
        candidates = []
        for number, line in enumerate(lines[:HEADER_LINES]):
            if any(names := self.layout(line, columns).names):
                if twice := [name for name in columns if names.count(name) > 1]:
                    raise DataError(f"the header has the column {twice[0]!r} twice. Rename one of them")
                if set(columns) <= set(names):
                    return number
                candidates.append(names)
        best = max(candidates, key=lambda names: len(set(columns) & set(names)), default=None)
        if best is None or not (certain or set(columns) & set(best)):
            return None
        raise DataError(
            f"the header lacks {', '.join(repr(name) for name in columns if name not in best)}; it has "
            f"{', '.join(best)!r:.300}. Fix the schema, or if there is no header, use format=tm.Csv(has_header=False)"
        )


class _Cells:
    """Lines cut into cells. Only the cells that are asked for are unquoted."""

    def __init__(self, lines: pl.Series, separator: str) -> None:
        self._any_quoted = lines.str.contains('"', literal=True).any()
        self.misquoted: Sequence[int] = ()
        if self._any_quoted:
            end, closed = rf"\x{ord(separator):02x}", lines + separator
            quoted = _QUOTED.replace(" *", "") if separator == " " else _QUOTED
            sound = closed.str.contains(rf'\A(?:(?:{quoted}| *(?:[^" {end}][^{end}]*)?){end})*\z')
            self.misquoted = (~sound).arg_true().to_list()
            self._lists = closed.str.extract_all(rf"(?:{quoted}|[^{end}]*){end}")
        else:
            self._lists = lines.str.split(separator)
        self.widths = self._lists.list.len()

    def columns(self, places: dict[str, int]) -> pl.DataFrame:
        picked = (
            self._text(pl.first().list.get(place, null_on_oob=True)).alias(name) for name, place in places.items()
        )
        return self._lists.to_frame().select(picked)

    def row(self, index: int) -> list[str]:
        cells: pl.Series = self._lists[index]
        return cells.to_frame().select(self._text(pl.first())).to_series().to_list()

    def _text(self, cell: pl.Expr) -> pl.Expr:
        if not self._any_quoted:
            return cell.str.strip_chars(" ")
        cell = cell.str.head(-1).str.strip_chars(" ")
        unquoted = cell.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
        return pl.when(cell.str.starts_with('"')).then(unquoted).otherwise(cell)


def _plain_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold() or name


@lru_cache(256)
def _read_header(header: bytes, separators: str, columns: tuple[str, ...]) -> Layout:
    """A name matches in any letter case, and with spaces or hyphens for underscores."""
    spelling = {_plain_name(name): name for name in columns}
    layouts = []
    for separator in separators:
        cells = [cell.strip() for cell in _Cells(pl.Series([header.decode(errors="replace")]), separator).row(0)]
        exact = set(cells) & set(columns)
        matches = [spelling.get(_plain_name(cell), cell) for cell in cells]
        names = (cell if cell in exact or match in exact else match for cell, match in zip(cells, matches, strict=True))
        layouts.append(Layout(separator, tuple(names)))
    return max(layouts, key=lambda layout: (len(set(layout.names) & set(columns)), len(layout.names)))


def _spans(lines: list[bytes], start: int, separator: str, final: bool) -> Iterator[tuple[int, int]]:
    """The first line of each record, and the line after it. A stray quote costs its own line alone."""
    while start < len(lines):
        end = start + 1
        if lines[start].count(b'"') % 2:
            following = range(start, min(len(lines), start + RECORD_LINES))
            texts = (lines[number].decode("latin-1") for number in following)
            reader = csv.reader(texts, delimiter=separator, skipinitialspace=separator != " ", strict=True)
            try:
                next(reader)
                end = start + reader.line_num
            except csv.Error as error:
                if "end of data" in str(error) and not final and reader.line_num < RECORD_LINES:
                    return
        yield start, end
        start = end
