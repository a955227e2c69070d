"""Which of a query's rows a reader wants, and in which order. The spelling is PostgREST's."""

import base64
import csv
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import polars as pl

from tidemill.connectors.formats.cells import parse_cells
from tidemill.errors import PlanError
from tidemill.state.keys import KeyRange, encode_keys
from tidemill.stream.outputs import served_schema
from tidemill.stream.plan import Query

_SORT = "_sort"
_COMPARISONS: dict[str, Callable[[pl.Expr, pl.Expr], pl.Expr]] = {
    "eq": operator.eq,
    "neq": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}
_TRUTHS = {"null": None, "true": True, "false": False}


class BadSelection(Exception):
    """The reader asked for something that cannot be."""


class Selection:
    def __init__(self, query: Query, parameters: Sequence[tuple[str, str]] = (), page: int | None = None) -> None:
        """With `page`, at most so many rows are given at once."""
        self.query, self.parameters, self.page_size = query, parameters, page
        self.schema = served_schema(query)
        self._conditions: list[pl.Expr] = []
        self._equal: dict[str, pl.Series] = {}
        self._order: dict[str, bool] = {}
        self._limit: int | None = None
        self._offset = 0
        self.range = KeyRange()
        for name, value in parameters:
            try:
                self._parse(name, value)
            except (ValueError, PlanError, csv.Error, pl.exceptions.PolarsError) as error:
                raise BadSelection(f"{name}={value:.100}: {error}") from None

    @property
    def one_key(self) -> list[pl.Series] | None:
        """The key's values, if the filters leave only one."""
        key = self.query.key
        return [self._equal[name] for name in key] if key and set(key) <= set(self._equal) else None

    def candidates(self, parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """The rows that may be on the page, and one more, in order. Any workers' candidates merge the same way."""
        most = None if self._size is None else self._offset + self._size + 1
        kept = [pl.DataFrame(schema={**self.schema, _SORT: pl.Binary})]
        for part in parts:
            rows = part[self.schema.names()].filter(True, *self._conditions)
            keys = encode_keys(rows, self.query.served_key).alias(_SORT)
            wanted = pl.col(_SORT) > self.range.after if self.range.after else pl.lit(True)
            wanted &= pl.lit(True) if self.range.before is None else pl.col(_SORT) < self.range.before
            kept.append(rows.with_columns(keys).filter(wanted))
            if most is not None and sum(map(len, kept)) > most + most // 4:
                kept = [self._sorted(kept, most)]
                if not self._order:  # The last row is kept, so nothing from its key on is of use.
                    self.range.before = kept[0][_SORT][-1]
        return self._sorted(kept, most).drop(_SORT)

    def page(self, candidates: pl.DataFrame) -> tuple[pl.DataFrame, list[tuple[str, str]] | None]:
        """The page's rows, and the parameters of the next page if there is one."""
        rows = candidates.slice(self._offset, self._size)
        if rows.is_empty() or self._offset + rows.height == candidates.height:
            return rows, None
        following = [
            (name, value) for name, value in self.parameters if not self._is_option(name, value, ("offset", "_after"))
        ]
        if self._order:
            return rows, [*following, ("offset", str(self._offset + rows.height))]
        # By key rather than by count, so that rows which come meanwhile move no other between pages.
        return rows, [*following, ("_after", encode_keys(rows.tail(1), self.query.served_key).item().hex())]

    @property
    def _size(self) -> int | None:
        return min((size for size in (self._limit, self.page_size) if size is not None), default=None)

    def _sorted(self, parts: list[pl.DataFrame], most: int | None) -> pl.DataFrame:
        rows = (
            pl.concat(parts)
            .lazy()
            .sort(*self._order, _SORT, descending=[*self._order.values(), False], nulls_last=True)
        )
        return (rows if most is None else rows.head(most)).collect(engine="in-memory")

    def _is_option(
        self, name: str, value: str, options: Sequence[str] = ("limit", "offset", "order", "_after")
    ) -> bool:
        """A column may be called `order` too."""
        return name in options and not (
            name in self.schema and value.partition(".")[0] in (*_COMPARISONS, "in", "is", "not")
        )

    def _parse(self, name: str, value: str) -> None:
        if not self._is_option(name, value):
            self._conditions.append(self._condition(self._column(name), value))
        elif name == "order":
            for part in value.split(","):
                self._order[self._column(part.removesuffix(".desc").removesuffix(".asc"))] = part.endswith(".desc")
        elif name == "_after":
            self.range.after = bytes.fromhex(value)
        elif not value.isdecimal() or len(value) > 9:
            raise ValueError("give a whole number, from 0 and below a billion")
        elif name == "limit":
            self._limit = int(value)
        else:
            self._offset = int(value)

    def _column(self, name: str) -> str:
        if name not in self.schema:
            raise ValueError(f"the query has no column {name!r}; it has {', '.join(self.schema)}")
        return name

    def _condition(self, name: str, text: str) -> pl.Expr:
        negated = text.startswith("not.")
        test, _, operand = text.removeprefix("not.").partition(".")
        column = pl.col(name).cast(pl.String) if self.schema[name] in (pl.Categorical, pl.Enum) else pl.col(name)
        if test == "is" and operand in _TRUTHS and (operand == "null" or self.schema[name] == pl.Boolean):
            condition = column.is_null() if operand == "null" else column.eq_missing(_TRUTHS[operand])
        elif test == "in" and operand.startswith("(") and operand.endswith(")"):
            condition = column.is_in(self._values(name, next(csv.reader([operand[1:-1]]))).implode())
        elif test in _COMPARISONS:
            value = self._values(name, [operand])
            condition = _COMPARISONS[test](column, pl.lit(value).first())
            if test == "eq" and not negated and value.dtype == self.schema[name]:
                self._equal[name] = value
        else:
            raise ValueError("a filter is eq., neq., gt., gte., lt. or lte. and a value, in.(a,b), or is.null")
        return ~condition if negated else condition

    def _values(self, name: str, texts: list[str]) -> pl.Series:
        dtype: Any = self.schema[name]
        if dtype in (pl.String, pl.Categorical, pl.Enum):
            return pl.Series(texts, dtype=pl.String)
        if dtype == pl.Binary:
            return pl.Series([base64.b64decode(text, validate=True) for text in texts], dtype=pl.Binary)
        if dtype.is_nested() or dtype == pl.Duration:
            raise ValueError(f"a column of {dtype} cannot be compared")
        values, _ = parse_cells(pl.DataFrame({name: texts}, {name: pl.String}), {name: dtype}, (), decimal_comma=False)
        if values[name].null_count():
            raise ValueError(f"the column is {dtype}, and this value is not")
        return values[name]
