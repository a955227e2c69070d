"""Every way to declare columns gives the same Polars schema."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, ClassVar, Literal, NewType, NotRequired, Optional, TypedDict
from uuid import UUID

import msgspec
import polars as pl
import pydantic
import pytest

import tidemill as tm
from tests.engine.evaluating import evaluate

ITEM = pl.Struct({"sku": pl.String, "n": pl.Int64})
ORDER = pl.Schema({"id": pl.Int64, "note": pl.String, "first": ITEM, "items": pl.List(ITEM)})


@dataclass
class DataItem:
    sku: str
    n: int


@dataclass
class DataOrder:
    id: int
    note: "str | None"
    first: DataItem | None
    items: list[DataItem]
    version: ClassVar[int] = 1


class DictItem(TypedDict):
    sku: str
    n: int


class DictOrder(TypedDict):
    id: int
    note: NotRequired[str]
    first: DictItem
    items: list[DictItem | None]


class StructItem(msgspec.Struct):
    sku: str
    n: Annotated[int, msgspec.Meta(gt=0)]


class StructOrder(msgspec.Struct, rename={"number": "id"}):
    number: int
    note: str | None
    first: StructItem
    items: list[StructItem] = []


class ModelItem(pydantic.BaseModel):
    sku: str
    n: pydantic.PositiveInt | None


class ModelOrder(pydantic.BaseModel):
    number: int = pydantic.Field(alias="id")
    remark: str | None = pydantic.Field(validation_alias="note")
    first: ModelItem
    items: list[ModelItem]


class Size(enum.Enum):
    SMALL = "s"


@pytest.mark.parametrize(
    "declared",
    [
        {"id": int, "note": str | None, "first": {"sku": str, "n": int}, "items": list[DataItem]},
        {"id": pl.Int64, "note": pl.String(), "first": ITEM, "items": pl.List(ITEM)},
        ORDER,
        DataOrder,
        DictOrder,
        StructOrder,
        ModelOrder,
    ],
    ids=["Python types", "Polars types", "Polars schema", "dataclass", "TypedDict", "msgspec", "Pydantic"],
)
def test_nested_records_lists_and_optionals(declared):
    item = {"sku": "a", "n": 1}
    records = [{"id": 1, "note": "x", "first": item, "items": [item, {"n": 2}, None], "other": 1}, {}]
    result, rejected = evaluate(lambda rows: rows, declared, records)
    assert result.schema == ORDER
    assert result.rows() == [(1, "x", item, [item, {"sku": None, "n": 2}, None]), (None, None, None, None)]
    assert rejected.is_empty()


@pytest.mark.parametrize(
    ("declared", "dtype"),
    [
        (bool, pl.Boolean()),
        (float, pl.Float64()),
        (bytes, pl.Binary()),
        (date, pl.Date()),
        (time, pl.Time()),
        (datetime, pl.Datetime("us")),
        (timedelta, pl.Duration("us")),
        (Decimal, pl.Decimal(38, 9)),
        (pl.Decimal, pl.Decimal(38, 9)),
        (pl.Datetime, pl.Datetime("us")),
        (UUID, pl.String()),
        (Size, pl.String()),
        (Literal[1, 2], pl.Int64()),
        (NewType("Name", str), pl.String()),
        (Optional[pl.Int32], pl.Int32()),  # noqa: UP045
        (Sequence[list[int]], pl.List(pl.List(pl.Int64))),
    ],
    ids=str,
)
def test_the_column_type_of(declared, dtype):
    assert tm.Job("types").stream("rows", {"value": declared}).schema == {"value": dtype}
