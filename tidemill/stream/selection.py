"""Which of a query's rows a reader wants, and in which order. The spelling is PostgREST's."""

import csv
import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import TypeAlias

import polars as pl

from tidemill.batch import ID, collect
from tidemill.encoding import PAST, encode_keys
from tidemill.errors import PlanError
from tidemill.objects import OBJECTS
from tidemill.state.keys import ENCODED, KeyRange
from tidemill.stream.filters import TESTS, Filter, parse_filter
from tidemill.stream.outputs import identified, served_schema
from tidemill.stream.plan import Query

Parameters: TypeAlias = Sequence[tuple[str, str]]

SORT = ENCODED  # Each candidate's encoded key.
AFTER = "_after"
_MOST_KEYS = _MOST_FOLLOWED = 10_000
_OPTIONS = ("limit", "offset", "order", "select", AFTER)


class BadSelection(Exception):
    """The reader asked for something that cannot be."""


class Selection:
    """It narrows its range as it is read, so unless it names its keys, it serves one read."""

    def __init__(self, query: Query, parameters: Parameters = (), page: int | None = None) -> None:
        """With `page`, at most so many rows are given at once."""
        self.query, self.parameters, self.page_size = query, parameters, page
        self.schema = served_schema(query)
        self.columns = self.schema.names()  # Those that the reader gets.
        self.limit: int | None = None
        self.offset = 0
        self.range = KeyRange()
        self._filters: list[Filter] = []
        self._order: dict[str, bool] = {}
        for name, value in parameters:
            try:
                self._parse(name, value)
            except (ValueError, PlanError, csv.Error, pl.exceptions.PolarsError) as error:
                raise BadSelection(f"{name}={value:.100}: {error}") from None
        self._uses_id = ID in (*self._order, *(each.column for each in self._filters))
        self._order = self._order or ({} if query.order is None or self.range.start else dict(query.order))
        self.keys = self._only_keys()
        if self.keys is None:
            self._bound_range()

    @property
    def is_ordered(self) -> bool:
        """Whether its rows come in another order than that of their keys."""
        return bool(self._order)

    @property
    def names_one_key(self) -> bool:
        """A key without a type counts as one, though its text may stand for a number too."""
        return self.keys is not None and all(each.dtype == OBJECTS or each.n_unique() == 1 for each in self.keys)

    def require_followable(self) -> None:
        if (self.offset and self.limit is None) or (self.limit or 0) > _MOST_FOLLOWED:
            raise BadSelection(f"A subscription with an offset or a limit takes a limit of up to {_MOST_FOLLOWED:,}.")

    def afresh(self) -> "Selection":
        return Selection(self.query, self.parameters, self.page_size)

    def without(self, *options: str) -> list[tuple[str, str]]:
        return [(name, value) for name, value in self.parameters if not self._is_option(name, value, options)]

    def matching(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = identified(self.query, rows) if self._uses_id else rows
        return rows.filter(each.condition for each in self._filters) if self._filters else rows

    def candidates(self, parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """The rows that may be on the page, and one more, in order. Any workers' candidates merge the same way."""
        most, kept, spare = self._most, [], 0
        for part in parts:
            if SORT not in part:
                part = part[[name for name in (*self.query.node.schema, ID) if name in part]]
                if self.keys is None or len(self._filters) > self.keys.width:  # Else the lookup has applied them all.
                    part = self.matching(part)
                if self.keys is not None and self.keys.height == 1 and not self.range.start:
                    return part  # There is nothing to order.
                part = part.with_columns(encode_keys(part, self.query.sort_key).alias(SORT))
            if self.range.start:
                part = part.filter(pl.col(SORT) >= self.range.start)
            kept.append(part if self.range.end is None else part.filter(pl.col(SORT) < self.range.end))
            if most is not None and sum(map(len, kept)) >= most + spare:
                kept, spare = [self._sorted(kept)], most // 4
                if self.range.backward:  # The last row is kept, so nothing beyond its key is of use.
                    self.range.start = kept[0][SORT][-1]
                elif not self._order:
                    self.range.end = kept[0][SORT][-1]
        return self._sorted(kept) if kept else self.candidates([self._no_rows()])

    def page(self, candidates: pl.DataFrame) -> tuple[pl.DataFrame, list[tuple[str, str]] | None]:
        """The page's rows, with their encoded keys, and the parameters of the next page if there is one."""
        rows = identified(self.query, candidates.slice(self.offset, self._size))
        if rows.is_empty() or self.offset + rows.height == candidates.height:
            return rows, None
        if self._order:
            return rows, [*self.without("offset"), ("offset", str(self.offset + rows.height))]
        # By key rather than by count, so that rows which come meanwhile move no other between pages.
        return rows, [*self.without("offset", AFTER), (AFTER, rows[SORT][-1].hex())]

    def in_order(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self._sorted([rows]) if self._order else rows

    @property
    def _size(self) -> int | None:
        return min((size for size in (self.limit, self.page_size) if size is not None), default=None)

    @property
    def _most(self) -> int | None:
        return None if self._size is None else self.offset + self._size + 1

    def _no_rows(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.query.node.schema if self.query.view else self.schema)

    def _sorted(self, parts: list[pl.DataFrame]) -> pl.DataFrame:
        rows = pl.concat(parts)
        if rows.height <= 1:
            return rows
        ordered = rows.lazy().sort(*self._order, SORT, descending=[*self._order.values(), False], nulls_last=True)
        return collect(ordered if self._most is None else ordered.head(self._most))

    def _is_option(self, name: str, value: str, options: Sequence[str] = _OPTIONS) -> bool:
        """A column may be called `order` too."""
        return name in options and not (name in self.schema and value.partition(".")[0] in TESTS)

    def _parse(self, name: str, value: str) -> None:
        if not self._is_option(name, value):
            self._filters.append(parse_filter(name, self.schema[self._column(name)], value))
        elif name == "order":
            for part in value.split(","):
                self._order[self._column(part.removesuffix(".desc").removesuffix(".asc"))] = part.endswith(".desc")
        elif name == "select":
            self.columns = self.columns if value == "*" else list(dict.fromkeys(map(self._column, value.split(","))))
        elif name == AFTER:
            self.range.start = bytes.fromhex(value) + b"\0"
        elif not value.isdecimal() or len(value) > 9:
            raise ValueError("give a whole number, from 0 and below a billion")
        elif name == "limit":
            self.limit = int(value)
        else:
            self.offset = int(value)

    def _column(self, name: str) -> str:
        if name not in self.schema:
            raise ValueError(f"the query has no column {name!r}; it has {', '.join(self.schema)}")
        return name

    def _only_keys(self) -> pl.DataFrame | None:
        """The keys that the filters leave, if they name them."""
        named = {each.column: each.values for each in self._filters if each.test == "in"}
        key = self.query.key
        if not key or not set(key) <= set(named) or math.prod(len(named[name]) for name in key) > _MOST_KEYS:
            return None
        columns = [named[name] for name in key]
        if all(len(column) == 1 for column in columns):
            return pl.DataFrame(columns)
        return reduce(lambda rows, more: rows.join(more, how="cross"), (each.unique().to_frame() for each in columns))

    def _bound_range(self) -> None:
        """Single values of the key's first columns, and bounds on the next, make one range of encoded keys."""
        key, wanted, fixed = self.query.sort_key, self.range, b""
        for name in key:
            filters = [each for each in self._filters if each.column == name and len(each.values) == 1]
            encoded = {each.test: fixed + encode_keys(each.values.to_frame(), [name]).item() for each in filters}
            for test, bound in encoded.items():
                if test in ("in", "gte", "gt"):
                    wanted.start = max(wanted.start, bound + PAST * (test == "gt"))
                if test in ("in", "lte", "lt"):
                    wanted.end = min(wanted.end or PAST, bound + PAST * (test != "lt"))
            if "in" not in encoded:
                break
            fixed = encoded["in"]
        if list(self._order.items()) == [(name, False) for name in key[: len(self._order)]]:
            self._order = {}
        wanted.backward = not self.query.view and self._order == {ID: True}
        if wanted.backward or not self._order:
            wanted.rows = self._most
