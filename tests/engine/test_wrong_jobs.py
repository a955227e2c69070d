"""A wrong job is refused where it is written, in words that say what to do."""

from dataclasses import dataclass, make_dataclass
from datetime import datetime
from types import SimpleNamespace
from typing import Any, Literal

import polars as pl
import pytest
from polars import col

import tidemill as tm

N = {"n": int}


@dataclass
class Tree:
    child: "Tree | None"


def schema(declared):
    return lambda it: it.job.stream("other", declared)


def reduce(**aggregates):
    return lambda it: it.rows.group_by("word").reduce(**aggregates)


WRONG = [
    (lambda it: it.rows.select("wrod"), "select: there is no column 'wrod'. Did you mean 'word'?"),
    (lambda it: it.rows.with_columns(col("zzz") + 1), "There are: word, n, x, items, at, who."),
    (lambda it: it.rows.select("_weight"), "there is no column '_weight'"),
    (lambda it: it.rows.select(col("who").struct["age"]), "the record has no field 'age'"),
    (lambda it: it.rows.select(col("word") + 1), "The columns here are word: String, n: Int64"),
    (lambda it: it.rows.select(col("n").str.to_uppercase()), "expected `String`"),
    (lambda it: it.rows.select("n", "n"), "two columns would be named 'n'"),
    (lambda it: it.rows.select(), "leaves no column"),
    (lambda it: it.rows.select({"a": "n"}), "Name columns by keyword"),
    (lambda it: it.rows.select(n=tm.count()), "belongs in reduce"),
    (lambda it: it.rows.select(_weight="n"), "its own use for the column name '_weight'"),
    (lambda it: it.rows.select(col("n") - col("n").mean()), "looks at other rows"),
    (lambda it: it.rows.select(col("word").str.to_datetime()), "Give the time's format"),
    (lambda it: it.rows.filter(col("n").is_in(pl.Series([1]).implode())), "as a list, not as a Series"),
    (lambda it: it.rows.filter("n > 1"), "Write a condition as an expression"),
    (lambda it: it.rows.filter(col("n")), "must be true or false, and this one is Int64"),
    (lambda it: it.rows.filter(col("word") == 1), "cannot compare string with numeric"),
    (lambda it: it.rows.filter(), "A condition is needed"),
    (lambda it: it.rows.filter(word=None), "Use pl.col('word').is_null()"),
    (lambda it: it.rows.filter(lambda row: True), "For a function, use map or flat_map"),
    (lambda it: it.rows["n"], "Use pl.col('name')"),
    (lambda it: it.rows.drop("zzz"), "drop: there is no column 'zzz'"),
    (lambda it: it.rows.rename({"zzz": "a"}), "rename: there is no column 'zzz'"),
    (lambda it: it.rows.rename({"n": "x"}), "two columns would be named 'x'"),
    (lambda it: it.rows.rename({"n": "_hash"}), "its own use"),
    (lambda it: it.rows.rename("n"), "rename takes a dict"),
    (lambda it: it.rows.explode("word"), "explode takes lists, and 'word' is String"),
    (lambda it: it.rows.explode(col("items").list.head(1)), "Compute that with with_columns first"),
    (lambda it: it.rows.unnest("items"), "expected 'Struct'"),
    (lambda it: it.rows.with_columns(name=1).unnest("who"), "two columns would be named 'name'"),
    (lambda it: it.rows.select("n").union(it.rows.select(n="x")), "only one side has n: Float64, n: Int64"),
    (lambda it: it.rows.union([it.rows]), "as in a.union(b, c), not a list"),
    (lambda it: it.table.require(col("n") > 0, "why"), "Use filter here"),
    (lambda it: it.rows.map(N, dict), "takes a function, as in lambda row"),
    (lambda it: it.rows.map(lambda key, value: None, N), "must take one argument"),
    (lambda it: it.rows.flat_map(dict, ["n"]), "Give a dict such as"),
    (lambda it: it.rows.group_by("zzz"), "group_by: there is no column 'zzz'"),
    (lambda it: it.rows.group_by("n", "n").reduce(), "two columns would be named 'n'"),
    (lambda it: it.rows.reduce(), "reduce needs an aggregator"),
    (lambda it: it.rows.reduce(tm.count()), "takes aggregators by name"),
    (reduce(n=tm.count), "takes an aggregator such as tm.count()"),
    (reduce(n=col("n").sum()), "takes an aggregator such as tm.count()"),
    (reduce(word=tm.count()), "'word' is a key already"),
    (reduce(n=tm.sum("zzz")), "reduce: there is no column 'zzz'"),
    (reduce(n=tm.sum("word")), "n=tm.sum(...): it needs numbers or durations, and its input is String"),
    (reduce(n=tm.sum(col("n", "x"))), "takes one column"),
    (reduce(n=tm.sum(col("n").rank())), 'col("n").rank() looks at other rows'),
    (reduce(n=tm.count().filter(col("n"))), "expected `Boolean`"),
    (lambda it: tm.count().filter(lambda row: True), "takes a column's name or a Polars expression"),
    (lambda it: tm.count("*"), "To count rows, use tm.count()"),
    (lambda it: tm.sum("n") / tm.count(), "with_columns after the reduce"),
    (lambda it: tm.sum("n").alias("total"), "reduce(total=tm.sum('x'))"),
    (lambda it: it.table.reduce(n=tm.approx_n_unique("n")), "changing table. Use tm.n_unique"),
    (lambda it: it.table.reduce(n=tm.approx_quantile("n", 0.5)), "changing table. Use tm.quantile"),
    (lambda it: tm.approx_quantile("n", 50), "from 0 to 1"),
    (reduce(n=tm.approx_quantile("word", 0.5)), "it needs numbers"),
    (reduce(n=tm.std("at")), "it needs numbers"),
    (reduce(n=tm.any("n")), "it needs a condition"),
    (reduce(n=tm.min_by("n", "zzz")), "there is no column 'zzz'"),
    (lambda it: it.rows.join(it.rows, "n").reduce(x=tm.first("x")), "Use tm.min_by or tm.max_by"),
    (lambda it: tm.Aggregator("n", sum), "merge makes a Polars expression"),
    (lambda it: tm.Aggregator("n", lambda a, b: a + b), "as lambda p: p.sum() does"),
    (lambda it: tm.Aggregator("n", pl.Expr.sum, int), "finish makes a Polars expression"),
    (lambda it: tm.Aggregator("n", pl.Expr.sum, scale=lambda p: -p), "lambda p, weight"),
    (reduce(n=tm.Aggregator("n", lambda p: p + 1)), "its merge must give one value"),
    (reduce(n=tm.Aggregator("n", pl.Expr.sum, lambda p: p / p.sum())), "looks at other rows"),
    (lambda it: it.rows.pipe(it.rows), "pipe takes a function"),
    (lambda it: it.rows.top("n", 3), "as in top(10, by='n')"),
    (lambda it: it.rows.unique("wrod"), "Did you mean 'word'?"),
    (lambda it: it.rows.unique("word", keep="newest"), "keep is 'first', 'last'"),
    (lambda it: it.rows.cogroup(it.table, "at", print, N), "cogroup, on the right: there is no column 'at'"),
    (lambda it: it.rows.cogroup(it.table, "word", lambda left, right: [], N), "key, left_rows, right_rows"),
    (lambda it: it.table.collate(lambda table: table.sort("zzz")), "Give it a schema"),
    (lambda it: it.rows.map_reduce(dict, sum), "Write lambda key, values: sum(values)"),
    (lambda it: it.rows.map_reduce(dict, len), "must take 2 arguments: key, values"),
    (lambda it: it.rows.map_reduce(dict, lambda key, values: (yield key)), "Use return, not yield"),
    (lambda it: it.rows.map_reduce(dict, print).top(1, "value"), "Declare its type"),
    (lambda it: it.rows.map_reduce(dict, print).join(it.rows, left_on="key", right_on="word"), "'key' holds any"),
    (lambda it: it.table.group_by("word").process(print, N), "this is a changing table"),
    (lambda it: it.rows.group_by("word").process(lambda rows: [], N), "key, rows, state"),
    (lambda it: it.rows.group_by("word").process(print, N, ttl=5), "5 is no duration"),
    (lambda it: it.job.stream("other").filter(col("n") > 0), "this source has no schema"),
    (lambda it: it.job.query("q", it.job.stream("other")), "this source has no schema"),
    (lambda it: it.job.stream("rows"), "has a source 'rows' already"),
    (lambda it: it.job.stream("other", format="xml"), "There is no format 'xml'. Use one of: json"),
    (lambda it: it.job.stream("other", N, format="text"), "Leave the schema out"),
    (lambda it: it.job.stream("other", location=[{"n": 1}]), "location takes a path"),
    (lambda it: it.job.stream("other", on_code_error="skip"), "'stop' or 'reject'"),
    (schema("json"), "Give a dict such as"),
    (schema({int: "n"}), "where a name is due"),
    (schema({"n": "int"}), "The column 'n' has the type 'int', which is no column type"),
    (schema({"a": {"b": list}}), "The column 'a.b' has the type"),
    (schema({"n": int | str}), "no column type"),
    (schema({"n": Literal[1, "a"]}), "no column type"),
    (schema({"n": dict[str, Any]}), "no column type"),
    (schema({"n": pl.List}), "Say what it holds"),
    (schema({"n": pl.Array(pl.Int64, 2)}), "Use a plain or List type"),
    (schema({"at": pl.Datetime("ns")}), "Use microseconds"),
    (schema({"at": pl.Datetime("us", "Nowhere/Town")}), "unknown time zone"),
    (schema({'a "b"': int}), "Use another name and then rename"),
    (schema({"": int}), "its own use"),
    (schema({"^n$": int}), "its own use"),
    (schema({"_record": int}), "its own use"),
    (schema(Tree), "A schema cannot contain itself"),
    (schema(make_dataclass("Order", [("item", "Item")])), "Order is annotated with 'Item'"),
    (lambda it: tm.Job("my job"), "'my job' cannot name a job"),
    (lambda it: it.job.plan(), "has no query"),
    (lambda it: it.job.query("_rejected", it.rows), "cannot name a query"),
    (lambda it: it.job.query(it.rows, "q"), "takes the name first"),
    (lambda it: [it.job.query("q", it.rows) for _ in range(2)], "has a query 'q' already"),
    (lambda it: it.job.query("q", it.rows.group_by("n")), "After group_by, call reduce"),
    (lambda it: tm.Job("other").query("q", it.rows), "reads a source of another job"),
    (lambda it: it.job.query("q", it.rows, key="wrod"), "Did you mean 'word'?"),
    (lambda it: it.job.query("q", it.rows, key="_weight"), "there is no column '_weight'"),
    (lambda it: it.job.query("q", it.rows, key=col("n")), "key takes the name of a column"),
    (lambda it: it.job.query("q", it.rows, history="1 hour"), "Write one such as '30s'"),
    (lambda it: it.job.query("q", it.rows, sink=print), "sink takes a location"),
]


@pytest.fixture
def it():
    job = tm.Job("wrong")
    columns = {"word": str, "n": int, "x": float, "items": list[int], "at": datetime, "who": {"name": str}}
    rows = job.stream("rows", columns)
    return SimpleNamespace(job=job, rows=rows, table=rows.group_by("word").reduce(n=tm.count(), x=tm.sum("x")))


@pytest.mark.parametrize(("mistake", "words"), WRONG, ids=[words[:40] for _, words in WRONG])
def test_it_is_refused_in_one_line(it, mistake, words):
    with pytest.raises(tm.PlanError) as refused:
        mistake(it)
    assert words in str(refused.value)
    assert "\n" not in str(refused.value)
    assert refused.value.__context__ is None or refused.value.__suppress_context__


def test_habits_from_other_libraries_are_answered(it):
    with pytest.raises(AttributeError, match=r"Write pl\.col\('word'\)"):
        _ = it.rows.word
    with pytest.raises(AttributeError, match=r"no step 'groupby'\. There are: .*group_by"):
        it.rows.groupby("word")
    with pytest.raises(AttributeError, match="After group_by comes reduce or process, not agg"):
        it.rows.group_by("word").agg(pl.len())
