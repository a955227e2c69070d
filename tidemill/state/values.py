"""The stored form of one row: a msgpack array of its columns, each as a plain number, text or bytes."""

from collections.abc import Iterable
from typing import Any

import msgpack
import polars as pl

from tidemill.rows import to_column
from tidemill.schema import map_dtype

_WIDE_INTEGER = 1


def pack_rows(rows: pl.DataFrame) -> list[bytes]:
    columns = (column.cast(map_dtype(column.dtype, _plain)).to_list() for column in rows)
    return list(map(msgpack.Packer(default=_pack_wide).pack, zip(*columns, strict=True)))


def unpack_rows(packed: Iterable[bytes], schema: pl.Schema) -> pl.DataFrame:
    unpacker = msgpack.Unpacker(ext_hook=_unpack_wide, max_buffer_size=0)
    unpacker.feed(b"".join(packed))
    rows = list(unpacker)
    return pl.DataFrame(
        to_column(name, [row[index] for row in rows], map_dtype(dtype, _plain)).cast(dtype)
        for index, (name, dtype) in enumerate(schema.items())
    )


def _plain(dtype: pl.DataType) -> Any:
    if dtype in (pl.Decimal, pl.Categorical, pl.Enum):
        return pl.String
    return pl.Int64 if dtype.is_temporal() else dtype


def _pack_wide(number: int) -> Any:
    return msgpack.ExtType(_WIDE_INTEGER, number.to_bytes(17, signed=True))


def _unpack_wide(code: int, data: bytes) -> int:
    return int.from_bytes(data, signed=True)
