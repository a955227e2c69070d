"""`tidemill infer`: an inferred source as Python. What came from the file is only ever a literal or a comment."""

import builtins
import keyword
import re
from collections.abc import Iterator
from pathlib import PurePath

import msgspec

from tidemill.cli.terminal import printable
from tidemill.connectors.formats import Csv, Format
from tidemill.connectors.inference import Inferred, Shape
from tidemill.connectors.records import METADATA
from tidemill.errors import PlanError
from tidemill.rows import RowType
from tidemill.stream.job import Job

_TIMES = ("date", "datetime", "time")
_TAKEN = {"job", "tm", "pl", *_TIMES, *keyword.kwlist, *dir(builtins)}
_INDENT = "    "


def is_declarable(name: str, nested: bool) -> bool:
    """Whether a schema can have a field of this name, and get the record's own value in it."""
    try:
        schema = Job("trial").stream("trial", {"outer": {name: str}} if nested else {name: str}).node.schema
        msgspec.json.Decoder(RowType(schema).struct)
    except (PlanError, ValueError):
        return False
    return nested or name not in METADATA


def snippet(source: Inferred, path: str | None) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", PurePath(path or "").stem.lower()).strip("_")[:80] or "records"
    variable = f"{name}_source" if name in _TAKEN else f"source_{name}" if name[0].isdigit() else name
    arguments = [
        f"{_literal(name)},",
        *(_lines("", source.shape, ",") if source.shape.fields else ()),
        f"format={_format(source.format)},",
        *([f"location={_literal(path)},"] if path else ()),
    ]
    types = set(_scalars(source.shape))
    times = ", ".join(name for name in _TIMES if name in types)
    parts = [
        f"from datetime import {times}" * bool(times),
        "import polars as pl" * any(name.startswith("pl.") for name in types),
        "import tidemill as tm",
        "\n".join(
            [*map(_comment, source.notes), f"{variable} = job.stream(", *(_INDENT + each for each in arguments), ")"]
        ),
    ]
    return "\n\n".join(filter(None, parts))


def _lines(before: str, shape: Shape, after: str) -> Iterator[str]:
    if shape.item:
        yield from _lines(f"{before}list[", shape.item, f"]{after}")
    elif shape.scalar:
        yield f"{before}{_spelling(shape.scalar)}{after}"
    else:
        yield before + "{"
        for name, field in shape.fields.items():
            if field.declared is None:
                yield _INDENT + _comment(f"{name!r:.100} is left out: {field.note}")
            else:
                first, *rest = _lines(f"{_literal(name)}: ", field, ",")
                yield from (_INDENT + line for line in [first + f"  {_comment(field.note)}" * bool(field.note), *rest])
        yield "}" + after


def _scalars(shape: Shape) -> Iterator[str]:
    if shape.scalar:
        yield _spelling(shape.scalar)
    for inner in [shape.item] if shape.item else shape.fields.values():
        yield from _scalars(inner)


def _spelling(scalar: type) -> str:
    return "pl." * scalar.__module__.startswith("polars") + scalar.__name__


def _format(format: Format) -> str:
    if isinstance(format, Csv) and format != Csv(","):
        return f"tm.Csv(separator={_literal(format.separator or ',')}{', has_header=False' * (not format.has_header)})"
    return _literal(format.name)


def _literal(text: str) -> str:
    return repr(text) if '"' in text else f'"{repr(text)[1:-1]}"'


def _comment(text: str) -> str:
    return f"# {printable(text)}"
