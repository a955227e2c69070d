"""The steps of a job. Where Polars has a word for a step, it has that word and that meaning."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Concatenate, Never, ParamSpec, TypeAlias, TypeVar

import polars as pl

from tidemill.batch import collect, free_name
from tidemill.errors import PlanError
from tidemill.operators.aggregators import Aggregate, Values
from tidemill.operators.contract import Fusable
from tidemill.operators.expressions import Explode, Filter, Project, Rename, Require, Union, Unnest
from tidemill.operators.python import MapBatches, MapRows
from tidemill.operators.reduce import Reduce
from tidemill.operators.remember import Remember
from tidemill.rows import RowType
from tidemill.schema import SchemaLike, to_schema
from tidemill.stream.checks import all_of, checking, expressions, require_free, schema_after, storable
from tidemill.stream.node import Node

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
            names = {old: new for old, new in zip(self.node.schema, renamed, strict=True) if old != new}
            require_free(names.values())
            return self._then(Rename(names), dict(zip(self.node.schema, renamed, strict=True)))

    def filter(self, /, *conditions: Columns, **equal: Any) -> "Relation":
        """Keep the rows for which every condition is true."""
        with checking("filter", self.node):
            return self._then(Filter(all_of(self.node, conditions, equal)), self._unchanged())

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
            return self._then(Explode(names, empty_as_null, keep_nulls), None)

    def unnest(self, *columns: Columns, separator: str | None = None) -> "Relation":
        """A column for each field of these records; with none named, of all of them."""
        with checking("unnest", self.node):
            names = self._names(columns or [pl.selectors.struct()])
            return self._then(Unnest(names, separator), self._unchanged(names))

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
        retracts = any(node.retracts for node in nodes)
        return Relation(Node(Union(tuple(self.node.schema)), nodes, self.node.schema, retracts=retracts))

    def map(self, fn: Callable[[dict[str, Any]], Any], schema: SchemaLike) -> "Relation":
        """`fn` takes a row as a dict, and returns one."""
        return self._python(MapRows(fn, _row_type(fn, schema), many=False))

    def flat_map(self, fn: Callable[[dict[str, Any]], Any], schema: SchemaLike) -> "Relation":
        """`fn` takes a row as a dict, and returns or yields any number of them."""
        return self._python(MapRows(fn, _row_type(fn, schema), many=True))

    def map_batches(self, fn: Callable[[pl.DataFrame], Any], schema: SchemaLike) -> "Relation":
        """`fn` takes a frame and returns one. It must treat rows independently, since batches are cut anywhere."""
        with checking("map_batches", self.node):
            return self._python(MapBatches(fn, _row_type(fn, schema)))

    def pipe(
        self,
        fn: Callable[Concatenate["Relation", Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Apply steps that are kept in a function."""
        return fn(self, *args, **kwargs)

    def group_by(self, /, *keys: Columns, **named: Column) -> "Groups":
        """Group by columns or expressions, for `reduce`. Null is a group too."""
        with checking("group_by", self.node):
            return Groups(self, expressions(self.node, keys, named))

    def reduce(self, /, *unnamed: Never, **aggregates: Aggregate) -> "Relation":
        """One row for all the input, which is there before any record is."""
        return Groups(self, []).reduce(*unnamed, **aggregates)

    def _names(self, columns: Sequence[Any]) -> tuple[str, ...]:
        exprs = expressions(self.node, columns, {})
        for expr in exprs:
            if not expr.meta.is_column():
                raise PlanError(f"This step takes columns, not {expr}. Compute that with with_columns first.")
        return tuple(expr.meta.output_name() for expr in exprs)

    def _unchanged(self, but: Iterable[str] = ()) -> dict[str, str]:
        return {name: name for name in self.node.schema if name not in but}

    def _project(self, exprs: Sequence[pl.Expr], keep_others: bool) -> "Relation":
        named = pl.DataFrame(schema=self.node.schema).select(exprs).columns
        require_free(named)
        computed = tuple(expr for expr in exprs if not expr.meta.is_column())
        made = frozenset(pl.DataFrame(schema=self.node.schema).select(computed).columns)
        columns = tuple(dict.fromkeys([*self.node.schema, *named] if keep_others else named))
        aliases = [expr.meta for expr in computed if expr.meta.undo_aliases().meta.is_column()]
        moved = {alias.root_names()[0]: alias.output_name() for alias in aliases}
        kept = {name: name for name in columns if name not in made}
        return self._then(Project(computed, made, columns), moved | kept)

    def _then(self, operator: Fusable, survivors: Mapping[str, str] | None) -> "Relation":
        """`survivors` has the new name of each column that passes unchanged, and so decides if the key does.

        It is None where rows multiply, which ends any key.
        """
        key = self.node.key
        keeps_key = key is not None and survivors is not None and all(name in survivors for name in key)
        key = tuple(survivors[name] for name in key or ()) if survivors is not None and keeps_key else None
        return Relation(Node(operator, (self.node,), schema_after(operator, self.node), key, self.node.retracts))

    def _python(self, mapper: MapRows | MapBatches) -> "Relation":
        operator = Remember(tuple(self.node.schema), mapper) if self.node.retracts else mapper
        return Relation(Node(operator, (self.node,), mapper.output.schema, retracts=self.node.retracts))


@dataclass(frozen=True, eq=False)
class Groups:
    rows: Relation
    keys: Sequence[pl.Expr]

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(f"After group_by comes reduce, not {name}, as in reduce(n=tm.count()).")

    def reduce(self, /, *unnamed: Never, **aggregates: Aggregate) -> Relation:
        """A table with one row for each group: its keys, and a column for each aggregator."""
        node = self.rows.node
        if unnamed:
            raise PlanError("reduce takes aggregators by name, as in reduce(n=tm.count()).")
        for name, aggregate in aggregates.items():
            if not isinstance(aggregate, Aggregate):
                raise PlanError(
                    f"reduce: {name}= takes an aggregator such as tm.count() or tm.sum('x'), not {aggregate}."
                )
        require_free(aggregates)
        with checking("reduce", node):
            keys = pl.DataFrame(schema=node.schema).select(self.keys).schema
            if taken := [name for name in aggregates if name in keys]:
                raise PlanError(f"reduce: {taken[0]!r} is a key already. Give the aggregate another name.")
            if not keys and not aggregates:
                raise PlanError("reduce needs an aggregator, such as n=tm.count().")
            arguments = {}
            for name, aggregate in aggregates.items():
                if pl.DataFrame(schema=node.schema).select(aggregate.argument).width != 1:
                    raise PlanError(f"reduce: {name}=tm.{aggregate.name}(...) takes one column. Write one for each.")
                arguments[free_name(f"_{name}.input", keys)] = aggregate.argument
            inputs = self.rows._project(expressions(node, self.keys, arguments), keep_others=False).node
            folds = {}
            for (name, aggregate), column in zip(aggregates.items(), arguments, strict=True):
                try:
                    folds[name] = aggregate.fit(Values(pl.col(column), inputs.schema[column], node.retracts))
                except PlanError as error:
                    raise PlanError(f"reduce: {name}=tm.{aggregate.name}(...): {error}.") from None
            outputs = ", ".join(f"{name}={aggregate.name}" for name, aggregate in aggregates.items())
            reduce = Reduce(keys, folds, f"reduce {outputs} by {', '.join(keys) or 'nothing'}")
            rows = collect(reduce.finish(reduce.merge(reduce.lift(inputs.empty().lazy()))))
        return Relation(Node(reduce, (inputs,), rows.select(*keys, *aggregates).schema, tuple(keys), retracts=True))


def _row_type(fn: object, schema: SchemaLike) -> RowType:
    if not callable(fn):
        raise PlanError(f"The first argument must be a function, not {fn!r}.")
    try:
        inspect.signature(fn).bind(None)
    except TypeError:
        raise PlanError("The function must take one argument: the row, or for map_batches the frame.") from None
    except ValueError:  # Some built-in functions tell no signature.
        pass
    return RowType(storable(to_schema(schema)))
