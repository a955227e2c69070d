"""Finds the format and the schema of a file from its first records, as the formats themselves read them.

A type is given only if every sampled value fits it. Where none does, CSV gets text, and other formats no column.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time
from statistics import median_low
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import msgspec
import polars as pl

from tidemill.connectors.cursor import Cursor
from tidemill.connectors.formats import Csv, Format, Json, Msgpack, Text, format_of
from tidemill.connectors.formats.cells import advice, parse_cells
from tidemill.connectors.formats.csv import HEADER_LINES, SEPARATORS
from tidemill.errors import DataError
from tidemill.rows import Decoded, RowType
from tidemill.schema import MAX_DEPTH, RECORD, UNTYPED, to_schema

SAMPLE_BYTES = 16 << 20
MAX_FIELDS = 1000  # With more, the names are data.
_GLANCE_BYTES = 256 << 10
_TRIED_CELLS = 1000
_RARE_SEPARATORS = ":^~\x01"
_MSGPACK_MAPS = (*range(0x80, 0x90), 0xDE, 0xDF)
_CELL_TYPES: dict[type, pl.DataType] = {
    int: pl.Int64(),
    float: pl.Float64(),
    bool: pl.Boolean(),
    date: pl.Date(),
    datetime: pl.Datetime("us"),
    time: pl.Time(),
}

IsDeclarable: TypeAlias = Callable[[str, bool], bool]  # Of a field's name, and whether it is nested.


@dataclass(frozen=True)
class Shape:
    """A scalar, a list or a record. With none of them, the values have no type, and the note says why."""

    scalar: type | None = None
    item: "Shape | None" = None
    fields: Mapping[str, "Shape"] = field(default_factory=dict)
    note: str = ""

    @property
    def declared(self) -> Any:
        """As a schema has it."""
        if self.item:
            return list[self.item.declared]  # type: ignore[name-defined]
        fields = {name: kind for name, each in self.fields.items() if (kind := each.declared)}
        return self.scalar or fields or None


class Inferred(NamedTuple):
    format: Format
    shape: Shape
    notes: list[str]


_UNSEEN = Shape(str, note="No record has a value for it, so this is a guess.")
_UNNAMEABLE = Shape(note="a schema cannot have that name.")


@dataclass(frozen=True)
class _Sample:
    name: str
    data: bytes
    is_whole: bool

    def glance(self) -> "_Sample":
        size = self.data.find(b"\n", _GLANCE_BYTES) + 1 or len(self.data)
        return _Sample(self.name, self.data[:size], self.is_whole and size == len(self.data))

    def cut(self, format: Format, columns: Sequence[str] = ()) -> dict[str, Any]:
        return Cursor(self.name, format, columns).take(self.data, self.is_whole)

    def decode(self, format: Format, schema: pl.Schema, columns: Sequence[str] = ()) -> tuple[Decoded, Sequence[int]]:
        """With each record's line."""
        taken = self.cut(format, columns)
        if not taken["items"]:
            raise DataError(f"{self.name} has no records to go by. Give a file with some.")
        return format.decode(taken["items"], RowType(schema), taken["header"], columns), taken["offsets"]


def infer_source(
    name: str, file: BinaryIO, format: Format | None, has_header: bool | None, is_declarable: IsDeclarable
) -> Inferred:
    data = file.read(SAMPLE_BYTES)
    sample = _Sample(name, data, not file.read(1))
    if not data.strip():
        raise DataError(f"{name} has no records to go by. Give a file with some.")
    format, notes = format or _guess_format(sample), []
    if isinstance(format, Csv):
        format, names, _ = _find_layout(sample, format.separator, has_header)
        shape = _shape_of_table(sample, format, names, is_declarable)
        if not format.has_header and has_header is None:
            notes.append("The first row looks like data. If it names the columns, infer again with --header.")
    elif isinstance(format, Text):
        shape = Shape()
        notes.append("Text has the one column line.")
    else:
        (rows, failures), lines = sample.decode(format, UNTYPED)
        if len(failures) == len(lines):
            raise DataError(f"{name}:{lines[0]}: {failures[0]}. No record is {format.name}: check --format.")
        records = [record for index, record in enumerate(rows[RECORD].to_list()) if index not in failures]
        shape = _shape_of_records(records, is_declarable, 0)
    if shape.declared is None and not isinstance(format, Text):
        if isinstance(format, Csv):
            raise DataError(f"{name} has no column that a schema can name. Rename them in its header.")
        notes.append(f"There is no schema, so only Python steps can read it: {shape.note}")
        shape = Shape()
    return Inferred(format, shape, [*_try_out(sample, format, shape), *notes])


def _try_out(sample: _Sample, format: Format, shape: Shape) -> list[str]:
    declared = shape.declared or {}
    (_, failures), lines = sample.decode(format, to_schema(declared) if declared else UNTYPED, list(declared))
    records = f"{len(lines):,} record{'s' * (len(lines) > 1)}"
    notes = [f"From {records}." if sample.is_whole else f"From the first {records}. Later ones may not fit."]
    if failures:
        first = min(failures)
        notes.append(f"{len(failures):,} would be rejected, the first at line {lines[first]}: {failures[first]}.")
    return notes


def _guess_format(sample: _Sample) -> Format:
    """A file that is called text may be anything, but prose with a comma in each line is no table."""
    named = format_of(sample.name)
    if named and not isinstance(named, Text):
        return named
    if sample.data[0] in _MSGPACK_MAPS:
        return Msgpack()
    (_, failures), lines = sample.glance().decode(Json(), UNTYPED)
    if 2 * len(failures) <= len(lines) or re.match(rb'\s*(\[\s*)?\{\s*"', sample.data):
        return Json()
    format, names, evenness = _find_layout(sample, "\t" if named else None, None)
    is_table = str(format.separator) in SEPARATORS and len(names) > 1 and len(lines) > 1 and evenness > 0.9
    return Csv(format.separator) if is_table else Text()


class _Layout(NamedTuple):
    format: Csv
    names: Sequence[str]
    evenness: float  # The share of the rows below any title that have the usual number of cells.


def _find_layout(sample: _Sample, separator: str | None, has_header: bool | None) -> _Layout:
    """The separator is the one that cuts most rows into the same number of cells."""
    glance, tables = sample.glance(), {}
    for each in separator or [each for each in SEPARATORS + _RARE_SEPARATORS if each.encode() in glance.data] or ",":
        format = Csv(each, has_header=False)
        rows = [format.layout(row, ()).names for row in glance.cut(format)["items"][: 2 * HEADER_LINES]]
        count, width = max(((n, width) for width, n in Counter(map(len, rows)).items()), default=(0, 0))
        if separator or each in SEPARATORS or count == len(rows):
            tables[each] = (width > 1, each in SEPARATORS, count, width), rows
    if not tables or not (separator or any(score[0] for score, _ in tables.values())):
        return _find_layout(sample, ",", has_header)
    separator = max(tables, key=lambda each: tables[each][0])
    (*_, width), rows = tables[separator]
    header = None if has_header is False else _find_header(rows, width, bool(has_header))
    names = [f"column_{number + 1}" for number in range(width)] if header is None else rows[header]
    below = rows[header or 0 :]
    return _Layout(
        Csv(separator, header is not None), names, sum(len(row) == width for row in below) / len(below or ".")
    )


def _find_header(rows: Sequence[Sequence[str]], width: int, must_have: bool) -> int | None:
    """The first of the widest rows above the data. A title is narrower, and data has numbers or dates."""
    spans = [max((place + 1 for place, cell in enumerate(row[:width]) if cell), default=0) for row in rows]
    usual, above = median_low(spans or [0]), []
    for number, row in enumerate(rows[:HEADER_LINES]):
        if (
            not must_have
            and spans[number] >= usual
            and any(re.fullmatch(r"[-+]?\d[\d\s.,:/TZ+-]*", cell) for cell in row)
        ):
            break
        above.append(number)
    return max((number for number in above if spans[number] >= usual), key=spans.__getitem__, default=None)


def _shape_of_table(sample: _Sample, format: Csv, names: Sequence[str], is_declarable: IsDeclarable) -> Shape:
    shapes = {}
    for name in filter(None, names):
        twice = Shape(note="the header has it twice.")
        shapes[name] = twice if name in shapes else Shape(str) if is_declarable(name, False) else _UNNAMEABLE
    if columns := [name for name, shape in shapes.items() if shape.scalar]:
        (texts, failures), _ = sample.decode(format, pl.Schema(dict.fromkeys(columns, pl.String())), columns)
        texts = texts.filter(~pl.int_range(pl.len()).is_in(list(failures)))
        shapes |= {name: _shape_of_cells(texts[name].drop_nulls(), format.separator == ";") for name in columns}
    return Shape(fields=shapes)


def _shape_of_cells(cells: pl.Series, decimal_comma: bool) -> Shape:
    def parse(texts: pl.Series, kind: type) -> tuple[pl.Series, list[int]]:
        rows, misfits = parse_cells(texts.to_frame("cell"), {"cell": _CELL_TYPES[kind]}, None, decimal_comma)
        return rows["cell"], [row for row, _ in misfits]

    texts = cells.unique(maintain_order=True).str.strip_chars()
    numbers, misfits = parse(texts, float)
    is_null = numbers.is_null().scatter(misfits, False)  # Such as NA.
    texts, nulls = texts.filter(~is_null), texts.filter(is_null & (texts != ""))
    if texts.is_empty():
        return _UNSEEN
    if not misfits and texts.str.contains(r"^0\d+$|^[-+]?\d{19,}$").any():
        fits = not texts.str.contains(r"^0\d").any() and not parse(texts, int)[1]
        return Shape(int) if fits else Shape(str, note="A number would lose leading zeros or last digits.")
    # The formats take more than this when told to: 5.0 for an int, F for false, and Nan for a float.
    plausible = {
        int: not texts.str.contains(r"\d[.,]\d").any(),
        float: texts.str.contains(r"\d").any(),
        bool: texts.str.contains("(?i)^(true|false|yes|no)$").any(),
    }
    unfit = {}
    for kind in (kind for kind in _CELL_TYPES if plausible.get(kind, True)):
        # A few first values rule most types out.
        unfit[kind] = parse(texts.head(_TRIED_CELLS), kind)[1] or parse(texts, kind)[1]
        if not unfit[kind]:
            return Shape(kind)
    for kind in sorted(unfit, key=lambda kind: len(unfit[kind])):
        reason = advice(cells.name, texts[unfit[kind][0]], _CELL_TYPES[kind])
        has_way_out = not reason.endswith(str(_CELL_TYPES[kind])) and texts.str.contains(r"^\W*\d").all()
        if has_way_out or 2 * len(unfit[kind]) <= min(len(texts), _TRIED_CELLS):
            return Shape(str, note=f"{reason}.")
    return Shape(str, note=f"{nulls[0]!r} stays text, unless it is in null_values=." if len(nulls) else "")


def _shape_of_records(records: Sequence[dict[Any, Any]], is_declarable: IsDeclarable, depth: int) -> Shape:
    columns = defaultdict(list)
    for record in records:
        for name, value in record.items():
            columns[name].append(value)
    if len(columns) > MAX_FIELDS or not all(isinstance(name, str) for name in columns):
        return Shape(note="the names of its fields are data.")
    fields = {
        name: _shape_of(values, is_declarable, depth + 1) if is_declarable(name, depth > 0) else _UNNAMEABLE
        for name, values in columns.items()
    }
    if any(each.declared for each in fields.values()):
        return Shape(fields=fields)
    return Shape(note=next((f"{name!r:.100}: {each.note}" for name, each in fields.items()), "it has no fields."))


def _shape_of(values: Sequence[Any], is_declarable: IsDeclarable, depth: int) -> Shape:
    values = [value for value in values if value is not None]
    kinds = Counter(map(type, values))
    if depth >= MAX_DEPTH:
        return Shape(note="it nests too deeply.")
    if not kinds:
        return _UNSEEN
    if kinds.keys() == {int, float}:
        return Shape(float)
    if len(kinds) > 1:
        counts = " and ".join(f"{count:,} {kind.__name__}" for kind, count in kinds.most_common())
        return Shape(note=f"its values conflict ({counts}). Declare one type, and the others are rejected.")
    (kind,) = kinds
    if kind is dict:
        return _shape_of_records(values, is_declarable, depth)
    if kind is list:
        item = _shape_of([each for value in values for each in value], is_declarable, depth + 1)
        return Shape(item=replace(item, note=""), note=item.note) if item.declared else item
    if kind is int:
        bits = max(max(values), ~min(values)).bit_length()
        return Shape(int if bits < 64 else pl.Int128 if bits < 128 else float)
    if kind is str:
        for moment in (date, datetime):
            with suppress(msgspec.ValidationError):
                msgspec.convert(values, list[moment])  # type: ignore[valid-type]
                return Shape(moment)
    return Shape(kind) if kind in (str, float, bool, bytes, datetime) else Shape(note="no column holds its values.")
