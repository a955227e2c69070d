"""A table with groups is a sorted dict, wherever its rows are."""

from random import Random

import polars as pl
import pytest

from tests.engine.test_table import PLENTY, SHARDS, commit, entries
from tidemill.batch import HASH, LIMIT, ORDER, SLOT, START, WEIGHT
from tidemill.layout import Layout
from tidemill.operators.groups import NO_LIMIT, spans_of
from tidemill.state import placement, table
from tidemill.state.store import Writes
from tidemill.state.table import Table

SCHEMA = pl.Schema({"key": pl.String, "at": pl.Int64, "turn": pl.Int64, WEIGHT: pl.Int64})
KEYS = [None, "", "a", "a\0", "b", "hot"]


def placed(rows, changes):
    return rows.place(pl.DataFrame(list(changes), SCHEMA, orient="row"))


@pytest.mark.parametrize("by_shard", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_spans_give_the_first_live_rows(store, monkeypatch, seed, by_shard):
    random = Random(seed)
    monkeypatch.setattr(table, "JOURNAL_COMMITS", random.choice([2, 5]))
    monkeypatch.setattr(table, "SLICE_ROWS", random.choice([4, 30]))
    if seed % 2:  # Two hashes in all, so that groups share them.
        hashes_of = placement.hashes_of
        monkeypatch.setattr(placement, "hashes_of", lambda *arguments: hashes_of(*arguments) & 0x80000000)
    layout, memory = Layout(SCHEMA, ("key",), {"at": True}, by_shard), [0, 5000, PLENTY][seed % 3]
    rows, model, committed = Table(store, "t", layout, SHARDS), {}, {}
    for turn in range(40):
        live = random.choice([0, 1, 1])  # Many deletes in a row hide long stretches of older runs.
        start = random.randrange(-100, 100)
        places = {("hot", at) for at in range(start, start + random.choice([1, 5, 90]))}
        places |= {(random.choice(KEYS), random.randrange(4)) for _ in range(4)}
        changes = {place: (*place, turn, live) for place in sorted(places, key=repr)}
        rows.put(placed(rows, changes.values()))
        model = {place: row for place, row in (model | changes).items() if row[-1]}

        limit, in_order = random.choice([1, 3, 50, NO_LIMIT]), sorted(model.values(), key=lambda row: -row[1])
        if by_shard:
            shard_of = {key: SHARDS.of(placed(rows, [(key, 0, 0, 1)])[HASH])[0] for key in KEYS}
            found = rows.earliest(limit)
            for shard in SHARDS.owned:
                theirs = found.filter(pl.col(SLOT) == shard)[SCHEMA.names()]
                assert theirs["at"].to_list() == [row[1] for row in in_order if shard_of[row[0]] == shard][:limit]
                assert set(theirs.rows()) <= set(in_order)
        else:
            firsts = placed(rows, [(key, random.choice([999, 2, start]), 0, 1) for key in KEYS])
            spans = spans_of(rows, firsts).with_columns(firsts[ORDER].alias(START), pl.lit(limit).alias(LIMIT))
            found = rows.between(spans)
            for slot, (key, at) in enumerate(firsts["key", "at"].rows()):
                expected = [row for row in in_order if row[0] == key and row[1] <= at][:limit]
                assert found.filter(pl.col(SLOT) == slot)[SCHEMA.names()].rows() == expected

        if fails := random.random() < 0.1:
            rows.flush(Writes(), memory)
            model = committed
        else:
            commit(store, rows, memory)
            committed = model
        rows = Table(store, "t", layout, SHARDS) if fails or random.random() < 0.1 else rows
    assert entries(store, "rows")


def test_one_huge_group_is_written_behind_in_slices(store, monkeypatch):
    monkeypatch.setattr(table, "JOURNAL_COMMITS", 1)
    monkeypatch.setattr(table, "SLICE_ROWS", 100)
    layout, given = Layout(SCHEMA, ("key",), {"at": False}), [("hot", at, 0, 1) for at in range(1000)]
    rows, written = Table(store, "t", layout, SHARDS), [0]
    rows.put(placed(rows, given))
    while written[-1] < len(given):
        commit(store, rows, PLENTY)
        written.append(entries(store, "rows"))
        assert 0 < written[-1] - written[-2] <= 110
        reopened = Table(store, "t", layout, SHARDS)
        assert reopened.between(spans_of(reopened, placed(rows, given[:1])))[SCHEMA.names()].rows() == given
    assert entries(store, "journal") == 0
