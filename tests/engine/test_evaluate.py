"""`job.evaluate` takes input in any usual form, from any caller."""

import asyncio
from dataclasses import dataclass

import polars as pl
import pytest

import tidemill as tm

RECORDS = [{"line": "a b"}, {"line": "b"}]
COUNTS = [("a", 1), ("b", 2)]


@dataclass
class Line:
    line: str


def word_count(**options):
    job = tm.Job("words")
    words = job.stream("lines", format="text", **options).select(word=pl.col("line").str.split(" ")).explode("word")
    job.query("counts", words.group_by("word").reduce(n=tm.count()), sink="kafka:counts")
    return job


def one_dict_again_and_again():
    record = {}
    for each in RECORDS:
        record.update(each)
        yield record


@pytest.mark.parametrize(
    "given",
    [
        lambda: RECORDS,
        lambda: iter(RECORDS),
        one_dict_again_and_again,
        lambda: ["a b", "b"],
        lambda: [Line("a b"), Line("b")],
        lambda: pl.DataFrame(RECORDS).with_columns(other=1),
        lambda: pl.LazyFrame(RECORDS),
    ],
    ids=["list", "iterator", "one dict", "lines", "dataclasses", "frame", "lazy frame"],
)
def test_python_values(given):
    results = word_count().evaluate(lines=given())
    assert {name: frame.rows() for name, frame in results.items()} == {"counts": COUNTS, "_rejected": []}


def test_paths_globs_and_the_location_in_the_job_leave_no_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "book.txt").write_text("a b\nb")
    job = word_count()
    for given in (path, "book.txt", "*.txt"):
        assert job.evaluate(lines=given)["counts"].rows() == COUNTS
    assert word_count(location=path).evaluate()["counts"].rows() == COUNTS
    assert list(tmp_path.iterdir()) == [path]


def test_inside_a_running_event_loop():
    async def notebook():
        return word_count().evaluate(lines=RECORDS)

    assert asyncio.run(notebook())["counts"].rows() == COUNTS


def test_a_stream_gives_every_row_in_order_whatever_its_history():
    job = tm.Job("many")
    job.query("all", job.stream("rows", {"n": int}), history="1ms")
    assert job.evaluate(rows=({"n": n} for n in range(120_000)))["all"]["n"].to_list() == list(range(120_000))


def test_the_error_of_an_input_reaches_the_caller():
    def broken():
        yield "a"
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        word_count().evaluate(lines=broken())


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, r"evaluate\(lines=rows\)"),
        ({"lines": [], "line": []}, "no source 'line'. It has: lines"),
        ({"lines": RECORDS[0]}, "a list of dicts, not dict"),
        ({"lines": "no-such-book.txt"}, "no-such-book.txt"),
    ],
)
def test_wrong_inputs_are_refused(inputs, message):
    with pytest.raises(tm.SetupError, match=message):
        word_count().evaluate(**inputs)
