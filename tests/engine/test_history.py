"""A stream serves its rows for a time, and up to a size."""

import math
from random import Random

import polars as pl
import pytest

import tidemill as tm
from tests.engine.driver import Driver
from tidemill.batch import ID
from tidemill.state.history import History, Retention
from tidemill.state.keys import KeyRange, Shards
from tidemill.state.store import MAX_VALUE, Writes

SHARDS = Shards(2, frozenset({0, 1}))


def commit(store, history, now, *values):
    writes = Writes()
    if values:
        history.append([(0, pl.DataFrame({"value": values}))], now, writes)
    history.trim(now, writes)
    store.write(writes)
    return writes


def served(store, history, now):
    return [
        value for rows in history.scan(store.snapshot(), history.extents, now, KeyRange()) for value in rows["value"]
    ]


def test_rows_expire_for_readers_at_once_and_leave_the_store_with_the_next_commit(store):
    history = History(store, "h", SHARDS, Retention(100, math.inf))
    commit(store, history, 1000, 1, 2)
    commit(store, history, 1050, 3)
    assert served(store, history, 1100) == [1, 2, 3]
    assert served(store, history, 1101) == [3]
    commit(store, History(store, "h", SHARDS, Retention(100, math.inf)), 1151)
    assert len(list(store.snapshot().scan(b"\0"))) == 1  # Only the count of frames so far.


def test_the_oldest_rows_go_when_there_are_too_many_but_never_the_last_commit(store):
    history = History(store, "h", SHARDS, Retention(math.inf, 5 * MAX_VALUE))
    values = [Random(seed).randbytes(size * MAX_VALUE) for seed, size in enumerate([2, 2, 2, 9])]
    for value in values[:3]:
        commit(store, history, 0, value)
    assert served(store, history, 0) == values[1:3]
    commit(store, history, 0, values[3])
    assert served(store, history, 0) == values[3:]


def test_ids_sort_in_order_of_commit_even_if_the_clock_goes_back(store):
    for now, value in [(2000, 1), (1000, 2), (3000, 3)]:
        commit(store, history := History(store, "h", SHARDS, Retention(math.inf, math.inf)), now, value, -value)
    assert pl.concat(history.scan(store.snapshot(), history.extents, 3000, KeyRange())).sort(ID)["value"].to_list() == [
        1,
        -1,
        2,
        -2,
        3,
        -3,
    ]


def test_trimmed_keys_are_used_again(store):
    history = History(store, "h", SHARDS, Retention(2, math.inf, frames=4))
    assert (
        len({key for now in range(1, 50) for key in commit(store, history, now, now).shards[0]}) == 4 + 1
    )  # And their count.
    assert served(store, history, 49) == [47, 48, 49]


@pytest.mark.parametrize(("minutes", "default", "stated", "rejected"), [(59, 1, 1, 1), (61, 0, 1, 1), (91, 0, 0, 1)])
def test_a_query_keeps_the_history_that_it_states(tmp_path, minutes, default, stated, rejected):
    job = tm.Job("history")
    rows = job.stream("rows", {"n": int})
    job.query("default", rows)
    job.query("stated", rows, history="1h30m")
    with Driver(job, tmp_path) as driver:
        driver.send("rows", [{"n": 1}, b"bad"])
        driver.advance(f"{minutes}m")
        driver.restart()
        assert [len(driver.rows(name)) for name in ("default", "stated", "_rejected")] == [default, stated, rejected]
