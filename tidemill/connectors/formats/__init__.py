"""The formats, by name, by media type and by file extension."""

from pathlib import PurePath

from tidemill.connectors.formats.base import Format
from tidemill.connectors.formats.csv import Csv
from tidemill.connectors.formats.debezium import Debezium
from tidemill.connectors.formats.json import Json
from tidemill.connectors.formats.msgpack import Msgpack
from tidemill.connectors.formats.text import Text

__all__ = ["FORMATS", "MEDIA_TYPES", "Csv", "Debezium", "Format", "Json", "Msgpack", "Text", "format_of"]

FORMATS: dict[str, Format] = {each.name: each for each in (Json(), Msgpack(), Text(), Csv(), Debezium())}
MEDIA_TYPES = {
    "text/csv": FORMATS["csv"],
    "application/x-ndjson": FORMATS["json"],
    "application/msgpack": FORMATS["msgpack"],
}

_EXTENSIONS = {
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".msgpack": "msgpack",
    ".mpk": "msgpack",
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "text",
    ".log": "text",
}


def format_of(path: str) -> Format | None:
    return FORMATS.get(_EXTENSIONS.get(PurePath(path).suffix.lower(), ""))
