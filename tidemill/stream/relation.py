"""The steps of a job. Where Polars has a word for a step, it has that word and that meaning."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Concatenate, Literal, Never, ParamSpec, TypeAlias, TypeVar, get_args

import polars as pl

from tidemill.batch import free_name
from tidemill.durations import milliseconds
from tidemill.errors import PlanError
from tidemill.objects import OBJECTS
from tidemill.operators.expressions import Explode, Require, Unnest
from tidemill.operators.folds import Aggregate
from tidemill.operators.join import How
from tidemill.operators.pairs import KEY, VALUE, PairColumn, Reducer
from tidemill.operators.process import State
from tidemill.operators.python import MapBatches, MapRows
from tidemill.operators.scripts import Script
from tidemill.rows import RowType
from tidemill.schema import SchemaLike, to_schema
from tidemill.stream.checks import (
    all_of,
    checking,
    expressions,
    require_aggregate,
    require_free,
    require_function,
    require_type,
    storable,
)
from tidemill.stream.lowering import groups, joining, ranking, reducing, rows, scripts
from tidemill.stream.node import Node

MAX_TOP = 1_000_000

Column: TypeAlias = str | pl.Expr
Columns: TypeAlias = Column | Iterable[Column]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Relation:
    """Rows that keep coming: a stream, which only inserts, or a table, whose rows change."""

    node: Node

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema(self.node.schema)

    def __repr__(self) -> str:
        return f"<{'table' if self.node.retracts else 'stream'} of {', '.join(self.node.schema)}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name != "node" and name in self.node.schema:
                raise AttributeError(f"A column is no attribute. Write pl.col({name!r}).")
            steps = ", ".join(step for step in vars(Relation) if not step.startswith("_") and step != "schema")
            raise AttributeError(f"There is no step {name!r}. There are: {steps}. For rows, use job.evaluate.")

        def __getitem__(self, name):
            raise PlanError("A stream or a table has no items. Use pl.col('name') in a step, or job.evaluate for rows.")

    def select(self, /, *exprs: Columns, **named: Any) -> "Relation":
        """Keep only these columns."""
        with checking("select", self.node):
            return self._project(expressions(self.node, exprs, named), keep_others=False)

    def with_columns(self, /, *exprs: Columns, **named: Any) -> "Relation":
        """Add or replace columns."""
        with checking("with_columns", self.node):
            return self._project(expressions(self.node, exprs, named), keep_others=True)

    def drop(self, *columns: Columns) -> "Relation":
        """Remove columns."""
        with checking("drop", self.node):
            dropped = self._names(columns)
            return self._project([pl.col(name) for name in self.node.schema if name not in dropped], keep_others=False)

    def rename(self, mapping: Mapping[str, str] | Callable[[str], str]) -> "Relation":
        """Give columns other names."""
        if not (isinstance(mapping, Mapping) or callable(mapping)):
            raise PlanError("rename takes a dict, as in rename({'old': 'new'}), or a function of the name.")
        with checking("rename", self.node):
            renamed = pl.DataFrame(schema=self.node.schema).rename(mapping).columns
            require_free(renamed)
            return _checked(rows.renamed(self.node, dict(zip(self.node.schema, renamed, strict=True))))

    def filter(self, /, *conditions: Columns, **equal: Any) -> "Relation":
        """Keep the rows for which every condition is true."""
        with checking("filter", self.node):
            return Relation(rows.filtered(self.node, all_of(self.node, conditions, equal)))

    def require(self, condition: Column, reason: str) -> "Relation":
        """Keep the rows for which the condition is true, and send the rest to `_rejected` with the reason."""
        if self.node.retracts:
            raise PlanError("require rejects records, and a changing table's rows are none. Use filter here.")
        with checking("require", self.node):
            return Relation(
                Node(Require(all_of(self.node, [condition], {}), str(reason)), (self.node,), self.node.schema)
            )

    def explode(self, *columns: Columns, empty_as_null: bool = False, keep_nulls: bool = True) -> "Relation":
        """One row for each item of the lists in these columns."""
        with checking("explode", self.node):
            names = self._names(columns)
            for name in names:
                if self.node.schema[name] not in (pl.List, pl.Array):
                    raise PlanError(f"explode takes lists, and {name!r} is {self.node.schema[name]}. Split it first.")
            return _checked(rows.then(self.node, Explode(names, empty_as_null, keep_nulls), None))

    def unnest(self, *columns: Columns, separator: str | None = None) -> "Relation":
        """A column for each field of these records; with none named, of all of them."""
        with checking("unnest", self.node):
            names = self._names(columns or [pl.selectors.struct() - pl.selectors.by_dtype(OBJECTS)])
            return _checked(rows.then(self.node, Unnest(names, separator), rows.unchanged(self.node, names)))

    def union(self, *others: "Relation") -> "Relation":
        """The rows of all, duplicates included. The columns must have the same names and types."""
        for other in others:
            if not isinstance(other, Relation):
                raise PlanError(f"union takes streams and tables, as in a.union(b, c), not a {type(other).__name__}.")
        nodes = (self.node, *(other.node for other in others))
        with checking("union", self.node):
            for node in nodes:
                if dict(node.schema) != dict(self.node.schema):
                    differing = sorted(
                        f"{name}: {dtype}" for name, dtype in node.schema.items() ^ self.node.schema.items()
                    )
                    raise PlanError(
                        f"union: only one side has {', '.join(differing)}. Select the same columns on both."
                    )
        return Relation(rows.union(nodes))

    def map(self, fn: Callable[[dict[str, Any]], Any], schema: SchemaLike) -> "Relation":
        """`fn` takes a row as a dict, and returns one."""
        return Relation(rows.mapped(self.node, MapRows(fn, _row_type(fn, schema), many=False)))

    def flat_map(self, fn: Callable[[dict[str, Any]], Any], schema: SchemaLike) -> "Relation":
        """`fn` takes a row as a dict, and returns or yields any number of them."""
        return Relation(rows.mapped(self.node, MapRows(fn, _row_type(fn, schema), many=True)))

    def map_batches(self, fn: Callable[[pl.DataFrame], Any], schema: SchemaLike) -> "Relation":
        """`fn` takes a frame and returns one. It must treat rows independently, since batches are cut anywhere."""
        with checking("map_batches", self.node):
            return Relation(rows.mapped(self.node, MapBatches(fn, _row_type(fn, schema, "frame").schema)))

    def pipe(
        self,
        fn: Callable[Concatenate["Relation", Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Apply steps that are kept in a function."""
        if not callable(fn):
            raise PlanError(f"pipe takes a function of a stream or a table, not {fn!r}.")
        return fn(self, *args, **kwargs)

    def group_by(self, /, *keys: Columns, **named: Column) -> "Groups":
        """Group by columns or expressions, for `reduce` or `process`. Null is a group too."""
        with checking("group_by", self.node):
            return Groups(self, expressions(self.node, keys, named))

    def reduce(self, /, *unnamed: Never, **aggregates: Aggregate) -> "Relation":
        """One row for all the input, which is there before any record is."""
        return Groups(self, []).reduce(*unnamed, **aggregates)

    def top(
        self,
        n: int,
        by: Columns,
        *,
        per: Columns | None = None,
        descending: bool | Sequence[bool] = True,
        rank: str | None = None,
        ties: bool = False,
    ) -> "Relation":
        """The first `n` rows, or so many `per` group. Nulls come last, and the other columns break ties, ascending.

        `rank` names a column for each row's place, from 1. With `ties`, rows equal to the last are kept too.
        """
        if type(n) is not int or not 1 <= n <= MAX_TOP:
            raise PlanError(
                f"top takes a number of rows from 1 to {MAX_TOP:,} first, as in top(10, by='n'), not {n!r}."
            )
        with checking("top", self.node):
            exprs, keys = self._keys(by), self._names([] if per is None else [per])
            names = [
                each.meta.output_name() if each.meta.is_column() else free_name(f"_by{place}", self.node.schema)
                for place, each in enumerate(exprs)
            ]
            downs = [descending] * len(names) if isinstance(descending, bool) else list(descending)
            if not names or len(downs) != len(names) or len({*names, *keys}) < len(names) + len(keys):
                raise PlanError(
                    "top takes columns in by= that are not in per=, and one descending= for all, or one for each."
                )
            if rank is not None and (not isinstance(rank, str) or rank in self.node.schema):
                raise PlanError(f"top: rank= names a new column, as in rank='place', and cannot be {rank!r}.")
            for name in names:
                require_type(name, self.node.schema)
            computed = [
                each.alias(name) for each, name in zip(exprs, names, strict=True) if name not in self.node.schema
            ]
            node = rows.project(self.node, computed, keep_others=True) if computed else self.node
            node = ranking.top(node, n, dict(zip(names, downs, strict=True)), keys, rank, ties)
            return _checked(rows.project(node, [*self.node.schema, *filter(None, [rank])]) if computed else node)

    def unique(
        self, subset: Columns | None = None, keep: Literal["first", "last", "any", "none"] = "first"
    ) -> "Relation":
        """One row for each value of `subset`: the first or the last in the input, or with "none", only a lone one."""
        if keep not in ("first", "last", "any", "none"):
            raise PlanError(f"unique: keep is 'first', 'last', 'any' or 'none', not {keep!r}.")
        with checking("unique", self.node):
            names = self._names([list(self.node.schema) if subset is None else subset])
            if not names:
                raise PlanError("unique needs at least one column. Leave subset out for all of them.")
            return Relation(reducing.unique(self.node, names, keep))

    def join(
        self,
        other: "Relation | pl.DataFrame | pl.LazyFrame",
        on: Columns | None = None,
        how: How = "inner",
        *,
        left_on: Columns | None = None,
        right_on: Columns | None = None,
        suffix: str = "_right",
        coalesce: bool | None = None,
    ) -> "Relation":
        """Pair rows with equal keys, as Polars does; null equals nothing. Changes on either side revise it."""
        if how not in get_args(How):
            raise PlanError(f"join: how is one of {', '.join(get_args(How))}, not {how!r}.")
        given = (left_on, right_on) if on is None else (on, on)
        if given[0] is None or given[1] is None or (on is not None and not (left_on is right_on is None)):
            raise PlanError("join takes either on=, or both left_on= and right_on=.")
        frame = other.lazy().collect() if isinstance(other, pl.DataFrame | pl.LazyFrame) else None
        right = _other("join", other) if frame is None else replace(self.node, schema=storable(frame.schema))
        keys = []
        for side, node, columns in (("left", self.node, given[0]), ("right", right, given[1])):
            with checking(f"join, on the {side}", node):
                keys.append(Relation(node)._keys(columns))
        if not keys[0] or len(keys[0]) != len(keys[1]):
            raise PlanError("join needs at least one key, and as many on the right as on the left.")
        _require_both_typed((self.node, right), keys)
        merges = how != "full" if coalesce is None else coalesce
        with checking("join", self.node):
            return _checked(joining.join(self.node, right if frame is None else frame, keys, how, suffix, merges))

    def cogroup(
        self,
        other: "Relation",
        on: Columns,
        fn: Callable[[Any, list[dict[str, Any]], list[dict[str, Any]]], Any],
        schema: SchemaLike,
    ) -> "Relation":
        """A table of the dicts that `fn(key, left_rows, right_rows)` yields, anew whenever a group changes."""
        sides = self.node, _other("cogroup", other)
        for side, node in zip(("right", "left"), sides[::-1], strict=True):
            with checking(f"cogroup, on the {side}", node):
                keys = Relation(node)._keys(on)
        if not keys:
            raise PlanError("cogroup needs at least one key. For a function of a whole table, use collate.")
        _require_both_typed(sides, [keys, keys])
        return Relation(groups.cogroup(sides, keys, fn, _row_type(fn, schema, "key, left_rows, right_rows")))

    def collate(self, fn: Callable[[pl.DataFrame], Any], schema: SchemaLike | None = None) -> "Relation":
        """The frame that `fn` makes of all rows, in key order. It is called again whenever they change.

        Without a schema, `fn` is tried on a made-up row, to learn its columns.
        """
        require_function(fn, "frame")
        with checking("collate", self.node):
            return Relation(groups.collate(self.node, fn, None if schema is None else storable(to_schema(schema))))

    def map_reduce(
        self,
        mapper: Callable[[dict[str, Any]], Any] | Script,
        reducer: Reducer | Script,
        combiner: Reducer | Script | None = None,
        *,
        key: Any = None,
        value: Any = None,
    ) -> "Relation":
        """A table of `key` and `value`. `mapper(row)` yields pairs, and `reducer(key, values)` returns a value.

        `combiner(key, values)` returns one value that can stand for several. Keys and values are any plain data, unless
        `key=` and `value=` declare the types of the two columns. A `tm.command` can stand for any of the functions.
        """
        if not isinstance(mapper, Script):
            require_function(mapper, "row")
        for function in (reducer, *filter(None, [combiner])):
            if not isinstance(function, Script):
                require_function(function, "key, values", returns=True)
        columns = _pair_column(KEY, key), _pair_column(VALUE, value)
        if isinstance(mapper, Script) or isinstance(reducer, Script) or isinstance(combiner, Script):
            return Relation(scripts.map_reduce(self.node, mapper, reducer, combiner, *columns))
        return Relation(groups.map_reduce(self.node, mapper, reducer, combiner, *columns))

    def _names(self, columns: Sequence[Any]) -> tuple[str, ...]:
        exprs = expressions(self.node, columns, {})
        for expr in exprs:
            if not expr.meta.is_column():
                raise PlanError(f"This step takes columns, not {expr}. Compute that with with_columns first.")
        return tuple(expr.meta.output_name() for expr in exprs)

    def _project(self, exprs: Sequence[pl.Expr], keep_others: bool) -> "Relation":
        require_free(pl.DataFrame(schema=self.node.schema).select(exprs).columns)
        return _checked(rows.project(self.node, exprs, keep_others))

    def _keys(self, given: Columns) -> list[pl.Expr]:
        return expressions(self.node, [given], {})


@dataclass(frozen=True, eq=False)
class Groups:
    rows: Relation
    keys: Sequence[pl.Expr]

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(f"After group_by comes reduce or process, not {name}, as in reduce(n=tm.count()).")

    def reduce(self, /, *unnamed: Never, **aggregates: Aggregate) -> Relation:
        """A table with one row for each group: its keys, and a column for each aggregator."""
        node = self.rows.node
        if unnamed:
            raise PlanError("reduce takes aggregators by name, as in reduce(n=tm.count()).")
        require_free(aggregates)
        with checking("reduce", node):
            keys = pl.DataFrame(schema=node.schema).select(self.keys).columns
            require_free(keys)
            if not keys and not aggregates:
                raise PlanError("reduce needs an aggregator, such as n=tm.count().")
            for name, aggregate in aggregates.items():
                if name in keys:
                    raise PlanError(f"reduce: {name!r} is a key already. Give the aggregate another name.")
                require_aggregate(name, aggregate, node)
            return _checked(reducing.reduce(node, self.keys, aggregates))

    def process(
        self,
        fn: Callable[[Any, list[dict[str, Any]], State], Any],
        schema: SchemaLike,
        ttl: str | timedelta | None = None,
    ) -> Relation:
        """A stream of the dicts that `fn(key, rows, state)` yields. A firing timer calls it with no rows.

        With a `ttl`, a key's value and timers are forgotten that long after its last row.
        """
        lifetime = None if ttl is None else milliseconds(ttl)
        if lifetime == 0:
            raise PlanError("process: a ttl of zero would keep nothing. Give a duration such as '1h', or none.")
        with checking("process", self.rows.node):
            output = _row_type(fn, schema, "key, rows, state")
            return Relation(groups.process(self.rows.node, self.keys, fn, output, lifetime))


def _checked(node: Node) -> Relation:
    storable(node.schema)
    return Relation(node)


def _require_both_typed(sides: Sequence[Node], keys: Sequence[Sequence[pl.Expr]]) -> None:
    """A key without a type can meet only another such."""
    for exprs in zip(*keys, strict=True):
        pair = [(expr.meta.output_name(), node.schema) for expr, node in zip(exprs, sides, strict=True)]
        if any(schema.get(name) != OBJECTS for name, schema in pair):
            for name, schema in pair:
                require_type(name, schema)


def _row_type(fn: object, schema: SchemaLike, parameters: str = "row") -> RowType:
    require_function(fn, parameters)
    return RowType(storable(to_schema(schema)))


def _pair_column(name: str, declared: Any) -> PairColumn:
    return PairColumn(name, None if declared is None else RowType(to_schema({name: declared})))


def _other(step: str, other: object) -> Node:
    if not isinstance(other, Relation):
        raise PlanError(f"{step} takes a stream or a table, not a {type(other).__name__}.")
    with checking(step, other.node):
        return other.node
