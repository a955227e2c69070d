"""msgpack, one map per record. In a file they follow each other, and a record's place is its number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgpack
import msgspec
import polars as pl

from tidemill.connectors.formats.base import Cut, Format
from tidemill.errors import DataError
from tidemill.rows import Decoded, RowType, to_dicts


@dataclass(frozen=True)
class Msgpack(Format):
    binary = True

    def cut(self, data: bytes, final: bool, header: bytes | None, columns: Sequence[str]) -> Cut:
        unpacker = msgpack.Unpacker(max_buffer_size=0)
        unpacker.feed(data)
        values, size = [], 0
        try:
            while size < len(data):
                unpacker.skip()
                values.append(data[size : (size := unpacker.tell())])
        except msgpack.OutOfData:
            if final:
                values.append(data[size:])
                size = len(data)
        except ValueError as error:
            if not values:
                raise DataError("the bytes here are not msgpack, so the next record cannot be found") from error
        return Cut(values, range(len(values)), len(values), size)

    def decode(self, values: list[Any], row_type: RowType, header: bytes | None, columns: Sequence[str]) -> Decoded:
        return row_type.decode(msgspec.msgpack.Decoder(row_type.struct).decode, values)

    def encode(self, rows: pl.DataFrame) -> list[bytes]:
        return list(map(msgspec.msgpack.encode, to_dicts(rows)))
