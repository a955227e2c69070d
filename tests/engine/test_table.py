"""A table is a dict from key to row, wherever the row is: in a run, in the journal or in the store."""

import zlib
from random import Random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.engine.samples import SAMPLES, with_null
from tidemill.batch import HASH, SLOT, WEIGHT
from tidemill.encoding import encode_keys
from tidemill.layout import Layout
from tidemill.state import keys, placement, table
from tidemill.state.keys import KeyRange, Shards, with_hash
from tidemill.state.store import MAX_VALUE, Writes, prefix
from tidemill.state.table import Table

SHARDS = Shards(4, frozenset(range(4)))
SCHEMA = pl.Schema({"key": pl.String, "value": pl.String, WEIGHT: pl.Int64})
PLENTY = 1 << 30


def opened(store, schema=SCHEMA):
    return Table(store, "t", Layout(schema, ("key",)), SHARDS)


def hashed(rows):
    return placement.with_hash(rows, ["key"])


def commit(store, rows, memory):
    writes = Writes()
    rows.flush(writes, memory)
    store.write(writes)
    return writes


def scanned(store, rows):
    return pl.concat([pl.DataFrame(schema=rows.schema), *rows.scan(rows.runs, store.snapshot(), KeyRange())])


def entries(store, space):
    """Without the note of a journal's extent."""
    starts = [prefix(shard, f"{space}/t") for shard in SHARDS.owned]
    return sum(key != start for start in starts for key, _ in store.snapshot().scan(start))


def with_few_hashes(rows, key):
    few = [0, 1, 2**31, 2**32 - 1]
    hashes = [few[zlib.crc32(each) % len(few)] for each in encode_keys(rows, key)]
    return rows.with_columns(pl.Series(HASH, hashes, pl.UInt32)).sort(HASH)


@pytest.mark.parametrize("seed", range(12))
def test_a_table_is_a_dict(store, monkeypatch, seed):
    random = Random(seed)
    monkeypatch.setattr(table, "JOURNAL_COMMITS", random.choice([2, 5]))
    monkeypatch.setattr(table, "SLICE_ROWS", random.choice([1, 8, 1000]))
    monkeypatch.setattr(placement, "with_hash", with_few_hashes if seed % 2 else keys.with_hash)
    memory = [0, 600, PLENTY][seed % 3]
    names = [None, "", *(f"key {number}" for number in range(30))] + ["k" * (MAX_VALUE + 1)] * (seed % 4 == 0)
    rows, model, committed = opened(store), {}, {}
    for turn in range(50):
        for _ in range(random.randrange(3)):
            changes = {}
            for name in random.sample(names, random.choice([1, 1, 3, 12])):
                value = f"{turn}" + "v" * MAX_VALUE * (seed > 5 and random.random() < 0.05)
                changes[name] = (name, value, random.choice([0, 0, 1, 1, 2, -1]))
            rows.put(hashed(pl.DataFrame(list(changes.values()), SCHEMA, orient="row")))
            model = {name: row for name, row in (model | changes).items() if row[2]}

        asked = hashed(pl.DataFrame({"key": names}))
        found = rows.get(asked)
        assert asked["key"].gather(found[SLOT]).equals(found["key"])
        assert sorted(found.drop(SLOT).rows(), key=repr) == sorted(model.values(), key=repr)

        if random.random() < 0.1:  # A commit that fails.
            rows.flush(Writes(), memory)
            rows, model = opened(store), committed
        else:
            writes, committed = commit(store, rows, memory), model
            assert all(len(value or b"") <= MAX_VALUE for each in writes.shards.values() for value in each.values())
            rows = opened(store) if random.random() < 0.1 else rows
        assert sorted(scanned(store, rows).rows(), key=repr) == sorted(model.values(), key=repr)
    assert entries(store, "rows")


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("memory", [PLENTY, 0], ids=["journal", "written behind"])
def test_every_type_comes_back_as_key_and_as_value(store, name, memory):
    column = with_null(name)
    given = pl.DataFrame({"key": column, "value": column.reverse(), WEIGHT: range(1, len(column) + 1)})
    rows = opened(store, given.schema)
    for part in (given.head(-1), given.tail(1)):
        rows.put(hashed(part))
        commit(store, rows, memory)
    assert entries(store, "rows") == (0 if memory else given.height)
    assert bool(entries(store, "journal")) == bool(memory)
    for each in (rows, opened(store, given.schema)):
        assert_frame_equal(each.get(hashed(given)).drop(SLOT).sort(WEIGHT), given, check_exact=True)
        assert_frame_equal(scanned(store, each).sort(WEIGHT), given, check_exact=True)
        assert_frame_equal(each.get(hashed(given.tail(1))).drop(SLOT), given.tail(1), check_exact=True)


def batch_of(names, weight=1):
    return hashed(pl.DataFrame({"key": names}).with_columns(value=pl.lit("v"), **{WEIGHT: pl.lit(weight, pl.Int64)}))


def test_write_behind_spans_commits_and_its_last_slice_trims_the_journal(store, monkeypatch):
    monkeypatch.setattr(table, "JOURNAL_COMMITS", 2)
    monkeypatch.setattr(table, "SLICE_ROWS", 50)
    rows = opened(store)
    for names in ([str(number) for number in range(400)], ["0"]):
        rows.put(batch_of(names))
        commit(store, rows, PLENTY)
    written = []
    while entries(store, "journal"):
        written.append(entries(store, "rows"))
        assert scanned(store, opened(store)).height == 400
        commit(store, rows, PLENTY)
    assert len(written) > 4
    assert written == sorted(set(written))
    assert entries(store, "rows") == 400


def test_deleted_rows_leave_nothing_behind(store):
    rows = opened(store)
    for weight in (1, 0):
        rows.put(batch_of(["a", "b", "c"], weight))
        commit(store, rows, 0)
    assert entries(store, "rows") == entries(store, "journal") == 0
    assert rows.size == 0


def test_a_reader_keeps_the_view_of_its_commit(store):
    rows = opened(store)
    rows.put(batch_of(["a", "b"]))
    commit(store, rows, 0)
    view = rows.scan(rows.runs, store.snapshot(), KeyRange())
    rows.put(batch_of(["a", "c"], weight=5))
    commit(store, rows, 0)
    assert sorted(pl.concat(view).rows()) == [("a", "v", 1), ("b", "v", 1)]


def test_a_journal_of_hot_rows_is_trimmed_without_writing_each_key(store, monkeypatch):
    monkeypatch.setattr("tidemill.state.table.SLICE_ROWS", 20)
    schema = pl.Schema({"k": pl.Int64, "turn": pl.Int64, WEIGHT: pl.Int64})
    rows = Table(store, "t", Layout(schema, ("k",)), SHARDS)
    expected = {}
    for turn in range(120):
        # Some keys are put only at the start, and one is deleted there.
        keys = range(60) if turn == 0 else range(turn % 2, 50)
        put = [(key, turn, 1) for key in keys] + [(59, turn, 0)] * (turn == 1)
        expected |= {key: (key, turn, live) for key, turn, live in put}
        rows.put(with_hash(pl.DataFrame(put, schema, orient="row"), ["k"]))
        rows.flush(writes := Writes(), 1 << 30)
        store.write(writes)
        reopened = Table(store, "t", Layout(schema, ("k",)), SHARDS)
        stored = pl.concat(reopened.scan(reopened.runs, store.snapshot(), KeyRange()))
        assert sorted(stored.rows()) == sorted(row for row in expected.values() if row[2])
    assert entries(store, "rows") == 0
    assert entries(store, "journal") < 40 * len(SHARDS.owned)
