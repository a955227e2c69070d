"""The stored form of one row: a msgpack array of its columns, each as a plain number, text or bytes.

Records and lists are arrays. Decimals and integers beyond 64 bits are text, and times are integers.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import Any

import msgspec
import numpy as np
import polars as pl

from tidemill.batch import items_of, lists_of


def pack_rows(rows: pl.DataFrame) -> list[bytes]:
    return list(map(msgspec.msgpack.Encoder().encode, zip(*map(_values, rows), strict=True)))


def unpack_rows(packed: Iterable[bytes], schema: pl.Schema) -> pl.DataFrame:
    return _frame(list(map(msgspec.msgpack.Decoder().decode, packed)), schema)


# Polars converts nested values one by one, so only flat columns pass through it.


def _values(column: pl.Series) -> list[Any]:
    dtype = column.dtype
    values: list[Any]
    if isinstance(dtype, pl.Struct):
        values = list(zip(*map(_values, column.struct.unnest()), strict=True))
    elif isinstance(dtype, pl.List | pl.Array):
        lists = column.cast(pl.List(dtype.inner))
        items, ends = _values(items_of(lists)[0]), accumulate(lists.list.len().fill_null(0).to_list(), initial=0)
        values = [items[start:end] for start, end in pairwise(ends)]
    else:
        return column.cast(_plain(dtype)).to_list()
    for index in column.is_null().arg_true().to_list() if column.null_count() else ():
        values[index] = None
    return values


def _frame(rows: list[Any], schema: Mapping[str, Any]) -> pl.DataFrame:
    fields = enumerate(schema.items())
    return pl.DataFrame(
        [_column([row and row[index] for row in rows], dtype).alias(name) for index, (name, dtype) in fields]
    )


def _column(values: list[Any], dtype: Any) -> pl.Series:
    if isinstance(dtype, pl.Struct):
        column = _frame(values, dtype.to_schema()).to_struct()
    elif isinstance(dtype, pl.List | pl.Array):
        items = _column(list(chain.from_iterable(filter(None, values))), dtype.inner)
        owners = np.repeat(np.arange(len(values), dtype=np.uint32), [len(value or ()) for value in values])
        column = lists_of(items, pl.Series(owners), len(values))
    else:
        column = pl.Series(values, dtype=_plain(dtype))
        return column if column.dtype == dtype else column.cast(dtype)
    if None in values:
        column = column.gather(
            pl.Series([None if value is None else n for n, value in enumerate(values)], dtype=pl.UInt32)
        )
    return column.cast(dtype)


@lru_cache(1024)
def _plain(dtype: pl.DataType) -> Any:
    if dtype in (pl.Decimal, pl.Categorical, pl.Enum, pl.Int128, pl.UInt128):
        return pl.String
    return pl.Int64 if dtype.is_temporal() else dtype
