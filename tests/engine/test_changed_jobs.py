"""A job that would misread its state is refused with a diff. Any other edit just starts."""

import os
import subprocess
import sys

import polars as pl
import pytest
from polars import col

import tidemill as tm
from tests.engine.driver import Driver

SCHEMA = {"k": str, "n": int}
RECORD = {"k": "a", "n": 2}


def job_of(schema=SCHEMA, **queries):
    job = tm.Job("changing")
    rows = job.stream("rows", schema)
    for name, steps in queries.items():
        job.query(name, steps(rows))
    return job


def sums(rows):
    return rows.group_by("k").reduce(n=tm.sum("n"))


def run(job, state):
    """Send one more record, and return the query `q`."""
    with Driver(job, state) as driver:
        driver.send("rows", [RECORD])
        return driver.rows("q")


def test_the_refusal_has_a_diff_and_the_way_out_and_harms_nothing(tmp_path):
    before = job_of(q=lambda rows: sums(rows.filter(col("n") > 1)))
    run(before, tmp_path)
    with pytest.raises(tm.StateError) as refused:
        run(job_of(q=lambda rows: sums(rows.filter(col("n") > 0))), tmp_path)
    _, heading, removed, added, way_out = str(refused.value).splitlines()
    assert heading == "The query 'q' differs:"
    assert removed.startswith("- filter")
    assert added == removed.replace("1", "0", 1).replace("-", "+", 1)
    assert "tidemill reset" in way_out
    assert run(before, tmp_path) == [("a", 4)]


def matching_in_python(values):
    return lambda rows: sums(rows.filter(col("k").map_elements(lambda k: k[:1], pl.String).is_in(values)))


def by_both(*order):
    return lambda rows: sums(rows).select(*order).union(sums(rows).select(*order))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (sums, lambda rows: rows.group_by("k").reduce(n=tm.mean("n"))),
        (sums, lambda rows: rows.group_by("k").reduce(n=tm.sum("n").filter(col("n") > 0))),
        (sums, lambda rows: rows.group_by("k").reduce(n=tm.sum("n"), rows=tm.count())),
        (sums, lambda rows: sums(rows.union(rows))),
        (sums, lambda rows: sums(rows.with_columns(col("n").cast(pl.Int32)))),
        (lambda rows: rows.group_by("k", "n").reduce(), lambda rows: rows.group_by("n", "k").reduce()),
        (lambda rows: sums(rows.filter(col("n").is_in([1]))), lambda rows: sums(rows.filter(col("n").is_in([2])))),
        (
            lambda rows: sums(rows.filter(col("k").str.contains("."))),
            lambda rows: sums(rows.filter(col("k").str.contains(".", literal=True))),
        ),
        (matching_in_python(["a"]), matching_in_python(["a", "b"])),
        (by_both("k", "n"), by_both("n", "k")),
        (
            lambda rows: sums(rows).select("k", "n").map(dict, SCHEMA),
            lambda rows: sums(rows).select("n", "k").map(dict, SCHEMA),
        ),
    ],
    ids=[
        *("aggregator", "its filter", "one more", "union", "type", "order of keys", "listed values", "an option"),
        *("values beside a function", "order of held columns", "order of remembered columns"),
    ],
)
def test_a_change_is_refused(tmp_path, before, after):
    run(job_of(q=before), tmp_path)
    with pytest.raises(tm.StateError, match="The query 'q' differs"):
        run(job_of(q=after), tmp_path)


def test_a_new_query_is_refused_even_if_it_was_there_once(tmp_path):
    run(job_of(q=sums, other=sums), tmp_path)
    assert run(job_of(q=sums), tmp_path) == [("a", 4)]
    with pytest.raises(tm.StateError, match="'other' is new, and has not seen the input so far"):
        run(job_of(q=sums, other=sums), tmp_path)


def test_a_shared_table_outlives_the_query_that_named_it(tmp_path):
    job = tm.Job("changing")
    shared = sums(job.stream("rows", SCHEMA))
    job.query("first", shared)
    job.query("q", shared)
    run(job, tmp_path)
    with pytest.raises(tm.StateError, match="shares its tables otherwise"):
        run(job_of(first=sums, q=sums), tmp_path)
    assert run(job_of(q=sums), tmp_path) == [("a", 4)]
    assert run(job_of(q=sums), tmp_path) == [("a", 6)]


def renamed_variables(source):
    groups = source.group_by(col("k"))
    return groups.reduce(n=tm.sum(col("n")))


def mapped(factor):
    return lambda rows: sums(rows.map(lambda row: row | {"n": row["n"] * factor}, SCHEMA))


def mapped_elements(factor):
    return lambda rows: sums(rows.with_columns(col("n").map_elements(lambda n: int(n * factor), pl.Int64)))


@pytest.mark.parametrize(
    ("before", "after", "total"),
    [
        (job_of(q=sums), job_of(q=renamed_variables), 4),
        (job_of(q=sums), job_of({"new": bool, "n": int, "k": str}, q=sums), 4),
        (job_of(q=mapped(1)), job_of(q=mapped(10)), 22),
        (job_of(q=mapped_elements(1)), job_of(q=mapped_elements(10)), 22),
    ],
    ids=["renamed variables", "unused field", "function body", "function in an expression"],
)
def test_a_harmless_edit_just_starts(tmp_path, before, after, total):
    run(before, tmp_path)
    assert run(after, tmp_path) == [("a", total)]


WITH_SETS = """
import pathlib, sys
from tests.engine.test_changed_jobs import col, job_of, run, sums

letters = set("abcdefghij")
plain = col("k").is_in(letters) & col("k").str.contains_any(list(letters))
with_function = col("k").map_elements(lambda k: k[:1], str).is_in(letters)
print(run(job_of(q=lambda rows: sums(rows.filter(plain).filter(with_function))), pathlib.Path(sys.argv[1])))
"""


def test_a_set_of_values_is_the_same_under_another_hash_seed(tmp_path, pytestconfig):
    for seed, total in [("1", 2), ("2", 4)]:
        command, env = [sys.executable, "-c", WITH_SETS, tmp_path], os.environ | {"PYTHONHASHSEED": seed}
        printed = subprocess.check_output(command, cwd=pytestconfig.rootpath, env=env, text=True)
        assert printed == f"[('a', {total})]\n"


def test_after_an_upgrade_of_polars_the_shape_is_still_compared(tmp_path, monkeypatch):
    run(job_of(q=sums), tmp_path)
    monkeypatch.setattr(pl, "__version__", "99.0")
    with pytest.raises(tm.StateError, match="differs"):
        run(job_of(q=lambda rows: sums(rows.filter(col("n") > 0))), tmp_path)
    assert run(job_of(q=sums), tmp_path) == [("a", 4)]


def test_the_number_of_shards_cannot_change(tmp_path):
    run(job_of(q=sums), tmp_path)
    with pytest.raises(tm.SetupError, match="has 16 shards, not 4"), Driver(job_of(q=sums), tmp_path, shards=4):
        pass
