"""Reads of a table that is partly in memory and partly in RocksDB: what they give, and what they cost."""

import operator
import random
from collections import Counter

import polars as pl
import pytest

import tidemill as tm
from tests.engine.driver import Driver
from tidemill.operators.contract import MAIN
from tidemill.state import ordered, table
from tidemill.state.store import Snapshot
from tidemill.stream.selection import Selection

COLUMNS = ["word", "number", "n"]
VALUES = {"word": ["", "a", "a\0", "ab", "b", "c", "é"], "number": range(-30, 30), "n": range(-3, 4)}
TESTS = {
    "eq": operator.eq,
    "neq": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}


def job():
    job = tm.Job("reads")
    rows = job.stream("rows", {"word": str, "number": int, "n": int})
    job.query("totals", rows.group_by("word", "number").reduce(n=tm.sum("n")).filter(pl.col("n") != 0))
    return job


def rows_in_memory(driver):
    (tables,) = driver.worker.readers._view.engine.tables.values()
    return sum(map(len, tables[MAIN].runs))


def random_filter(chance):
    """Its spelling, and the same test of a row in plain Python."""
    name = chance.choice(["word", "word", "number", "number", "n"])
    place, test = COLUMNS.index(name), chance.choice([*TESTS, "eq", "in", "in", "is"])
    if test == "is":
        return (name, "is.null"), lambda row: row[place] is None
    if test == "in":
        values = chance.choices(VALUES[name][1:], k=chance.choice([1, 5, 20]))
        return (name, f"in.({','.join(map(str, values))})"), lambda row: row[place] in values
    value = chance.choice(VALUES[name])
    return (name, f"{test}.{value}"), lambda row: row[place] is not None and TESTS[test](row[place], value)


def in_order(rows, order):
    for name, descending in reversed([*order, ("word", False), ("number", False)]):
        place = COLUMNS.index(name)
        present = sorted((r for r in rows if r[place] is not None), key=operator.itemgetter(place), reverse=descending)
        rows = present + [row for row in rows if row[place] is None]
    return rows


def all_pages(driver, parameters):
    rows = []
    while parameters is not None:
        selection = Selection(driver.worker.plan.queries["totals"], parameters)
        page, parameters = selection.page(driver._call(driver.worker.readers.read(selection)).rows)
        assert page.height == selection.limit or parameters is None
        rows += page[COLUMNS].rows()
    return rows


@pytest.mark.parametrize("seed", range(2))
def test_reads_equal_plain_python(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(ordered, "_FEW_ROWS", 8)
    monkeypatch.setattr(ordered, "_FENCE", 4)
    chance, totals, mixed = random.Random(seed), Counter(), 0
    with Driver(job(), tmp_path, shards=[1, 5][seed % 2], memory=40_000) as driver:
        for turn in range(12):
            words, numbers = ([*VALUES[name], None] for name in ("word", "number"))
            sent = [(chance.choice(words), chance.choice(numbers), chance.choice([-1, 1, 2])) for _ in range(70)]
            driver.send("rows", [dict(zip(COLUMNS, row, strict=True)) for row in sent])
            for word, number, n in sent:
                totals[word, number] += n
            if turn == 6:
                driver.restart()
            mixed += ordered._FEW_ROWS < rows_in_memory(driver) < len(totals)
            for _ in range(12):
                filters = [random_filter(chance) for _ in range(chance.randint(0, 3))]
                order = [(name, chance.random() < 0.4) for name in chance.sample(COLUMNS, chance.choice([0, 0, 1, 2]))]
                live = ((*key, n) for key, n in totals.items() if n)
                expected = in_order([row for row in live if all(passes(row) for _, passes in filters)], order)
                offset, limit = chance.choice([0, 0, 3]), max(1, len(expected) // chance.randint(1, 4))
                parameters = [*(spelled for spelled, _ in filters), ("limit", str(limit)), ("offset", str(offset))]
                if order:
                    parameters.append(("order", ",".join(name + ".desc" * down for name, down in order)))
                assert all_pages(driver, parameters) == expected[offset:], parameters
    assert mixed >= 4


@pytest.mark.parametrize("memory", [1 << 30, 4 << 20], ids=["in memory", "mostly on disk"])
def test_a_range_costs_what_it_returns(tmp_path, monkeypatch, memory):
    touched = Counter()

    def counting(kind, parts, size):
        def counted(*arguments):
            for part in parts(*arguments):
                touched[kind] += size(part)
                yield part

        return counted

    size = 60_000
    with Driver(job(), tmp_path, shards=4, memory=memory) as driver:
        for turn in range(6):
            driver.send("rows", pl.select(word=pl.lit("a"), number=pl.int_range(turn, size, 6), n=1))
        assert (rows_in_memory(driver) < size // 2) == (memory < 1 << 30)
        driver.rows("totals", limit=1)  # The first such read has each run sorted, in the background.
        ordered._builder.submit(int).result()

        monkeypatch.setattr(ordered, "within", counting("memory", ordered.within, len))
        monkeypatch.setattr(Snapshot, "scan", counting("disk", Snapshot.scan, lambda entry: 1))
        monkeypatch.setattr(ordered, "encode_keys", None)  # None is sorted again.
        monkeypatch.setattr(table.Table, "lookup", None)
        for filters, numbers in [
            ({"limit": 20}, range(20)),
            ({"word": "eq.a", "number": "gte.30000", "limit": 20}, range(30_000, 30_020)),
            ({"word": "eq.a", "number": "gt.59979"}, range(59_980, size)),
            ({"word": "eq.a", "number": "lt.2000"}, range(2000)),
            ({"word": "gt.a"}, []),
        ]:
            touched.clear()
            assert driver.frame("totals", filters)["number"].to_list() == list(numbers)
            assert len(numbers) <= touched.total() < 2 * len(numbers) + 1000, (filters, touched)
