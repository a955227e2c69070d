"""Refuses a wrong step where it is written, by trying it on no rows."""

import difflib
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from tidemill.batch import CARRIED, CODE_ERRORS, collect
from tidemill.errors import PlanError
from tidemill.objects import OBJECTS, shown_type
from tidemill.operators.contract import Fusable
from tidemill.operators.expressions import require_row_wise
from tidemill.operators.folds import Aggregate
from tidemill.schema import UNTYPED
from tidemill.stream.node import RESERVED, Node


@contextmanager
def checking(step: str, node: Node) -> Iterator[None]:
    if node.schema == UNTYPED:
        raise PlanError(
            f"{step} needs columns, and this source has no schema. Give it one, or use map or flat_map first."
        )
    try:
        yield
    except PlanError:
        raise
    except pl.exceptions.ColumnNotFoundError as error:
        raise PlanError(f"{step}: {_missing_column(str(error), node.schema.names())}") from None
    except CODE_ERRORS as error:
        cause = first_line(error)
        if isinstance(error, pl.exceptions.DuplicateError):
            name = quoted[1] if (quoted := re.search(r"'(.*?)'(?:\.| |$)", cause)) else cause
            raise PlanError(f"{step}: two columns would be named {name!r}. Give one another name.") from None
        if isinstance(error, pl.exceptions.StructFieldNotFoundError):
            cause = f"the record has no field {cause!r}"
        columns = ", ".join(f"{name}: {shown_type(dtype)}" for name, dtype in node.schema.items())
        raise PlanError(f"{step}: {cause}. The columns here are {columns}.") from None


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def expressions(node: Node, given: Sequence[Any], named: Mapping[str, Any]) -> list[pl.Expr]:
    """Arguments as Polars takes them, each checked to be row-wise. Selections of columns are spelled out."""
    if any(isinstance(each, Mapping) for each in given):
        raise PlanError("This step takes no dict. Name columns by keyword, as in select(total=pl.col('n') + 1).")
    flat = [
        item
        for each in given
        for item in (each if isinstance(each, Iterable) and not isinstance(each, str) else [each])
    ]
    rows = pl.LazyFrame(schema=node.schema)
    exprs: list[pl.Expr] = []
    for expr in [*map(_expression, flat), *(_expression(each).alias(name) for name, each in named.items())]:
        _require_types(expr, node.schema)
        names = collect(rows.select(expr)).columns
        require_row_wise(expr, node.schema)
        exprs += map(pl.col, names) if expr.meta.is_column_selection() and expr.meta.has_multiple_outputs() else [expr]
    return exprs


def all_of(node: Node, given: Iterable[Any], equal: Mapping[str, Any]) -> pl.Expr:
    for name, value in equal.items():
        if value is None:
            raise PlanError(f"Nothing equals null. Use pl.col({name!r}).is_null().")
    parts = expressions(node, [*given, *(pl.col(name) == value for name, value in equal.items())], {})
    if not parts:
        raise PlanError("A condition is needed, such as pl.col('n') > 0.")
    for dtype in (dtype for part in parts for dtype in pl.DataFrame(schema=node.schema).select(part).dtypes):
        if dtype != pl.Boolean:
            raise PlanError(f"A condition must be true or false, and this one is {dtype}. Compare it with something.")
    return parts[0] if len(parts) == 1 and not parts[0].meta.has_multiple_outputs() else pl.all_horizontal(parts)


def schema_after(operator: Fusable, node: Node) -> pl.Schema:
    return collect(operator.extend(node.empty().lazy())).drop(CARRIED).schema


def storable(schema: pl.Schema) -> pl.Schema:
    if not schema:
        raise PlanError("This step leaves no column. Keep at least one.")
    require_free(schema)
    for name, dtype in schema.items():
        if dtype == pl.Object:
            raise PlanError(f"The column {name!r} holds Python objects. Give it a Polars type, with return_dtype=.")
    return schema


def require_free(names: Iterable[str]) -> None:
    for name in names:
        if name in RESERVED or (name.startswith("^") and name.endswith("$")):
            raise PlanError(f"Tidemill or Polars has its own use for the column name {name!r}. Choose another.")


def require_aggregate(name: str, aggregate: object, node: Node) -> None:
    if not isinstance(aggregate, Aggregate):
        raise PlanError(f"reduce: {name}= takes an aggregator such as tm.count() or tm.sum('x'), not {aggregate}.")
    for expr in (aggregate.argument, *[aggregate.by] * isinstance(aggregate.by, pl.Expr)):
        assert isinstance(expr, pl.Expr)
        if pl.DataFrame(schema=node.schema).select(expr).width != 1:
            raise PlanError(f"reduce: {name}=tm.{aggregate.name}(...) takes one column. Write one for each.")
        for column in expr.meta.root_names():
            require_type(column, node.schema)
        expressions(node, [expr], {})


def require_function(function: object, parameters: str, returns: bool = False) -> None:
    if not callable(function):
        raise PlanError(f"This step takes a function, as in lambda {parameters}: ..., not {function!r}.")
    if returns and (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
        raise PlanError("A reducer or a combiner returns one value. Use return, not yield; None gives no row.")
    if returns and function in (sum, min, max):  # They take two arguments, but not these.
        raise PlanError(f"The function gets a key too. Write lambda {parameters}: {function.__name__}(values).")
    try:
        inspect.signature(function).bind(*parameters.split(", "))
    except TypeError:
        count = len(parameters.split(", "))
        raise PlanError(
            f"The function must take {'one argument' if count == 1 else f'{count} arguments'}: {parameters}."
        ) from None
    except ValueError:  # Some built-in functions tell no signature.
        pass


def _require_types(expr: pl.Expr, schema: pl.Schema) -> None:
    if not expr.meta.undo_aliases().meta.is_column():
        for name in expr.meta.root_names():
            require_type(name, schema)


def require_type(name: str, schema: pl.Schema) -> None:
    if schema.get(name) == OBJECTS:
        raise PlanError(
            f"The column {name!r} holds any Python data, which only functions can work with. "
            "Declare its type, as in map_reduce(..., key=str, value=int) or collate(fn, schema)."
        )


def _expression(value: Any) -> pl.Expr:
    if isinstance(value, Aggregate):
        raise PlanError(f"tm.{value.name}(...) belongs in reduce, as in group_by('key').reduce(n=tm.count()).")
    if callable(value) and not isinstance(value, pl.Expr):
        raise PlanError(
            "This step takes Polars expressions, such as pl.col('n') > 0. For a function, use map or flat_map."
        )
    return value if isinstance(value, pl.Expr) else pl.col(value) if isinstance(value, str) else pl.lit(value)


def _missing_column(message: str, columns: list[str]) -> str:
    quoted = re.search(r'"(.*?)"', message)
    name = quoted[1] if quoted else message.partition("\n")[0]
    if re.search(r"[<>=]", name):
        return f"there is no column {name!r}. Write a condition as an expression, such as pl.col('n') > 0."
    close = difflib.get_close_matches(name, columns, n=1)
    return f"there is no column {name!r}. " + (
        f"Did you mean {close[0]!r}?" if close else f"There are: {', '.join(columns)}."
    )
