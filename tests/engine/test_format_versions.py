"""What a later Tidemill wrote, or what is cut short, is refused and never misread."""

import msgpack
import polars as pl
import pytest

import tidemill as tm
from tests.engine.driver import Driver
from tidemill.batch import from_arrow, to_arrow
from tidemill.errors import StateError
from tidemill.state.store import Store, Writes
from tidemill.stream import shuffle

NEWER = "has format 2, and this Tidemill reads format 1. Upgrade"


def test_a_newer_store_is_refused_and_left_unlocked(tmp_path):
    store = Store(tmp_path, 8 << 20, durable=True)
    store.note("store", "format", 2)
    store.close()
    with pytest.raises(StateError, match=NEWER) as first:
        Store(tmp_path, 8 << 20, durable=True)
    with pytest.raises(StateError, match=NEWER):
        Store(tmp_path, 8 << 20, durable=True)
    assert str(tmp_path) in str(first.value)


def test_a_newer_shard_is_refused(tmp_path):
    """As a restore from a newer changelog would leave it."""
    job = tm.Job("versions")
    job.query("n", job.stream("rows", {"n": int}).reduce(n=tm.count()))
    with Driver(job, tmp_path) as driver:
        writes = Writes()
        writes.note(3, "job", "manifest", {"format": 2})
        driver.store.write(writes)
    with pytest.raises(StateError, match=NEWER), Driver(job, tmp_path):
        pass


def test_a_newer_envelope_is_refused():
    with pytest.raises(StateError, match=NEWER):
        shuffle.unpack(msgpack.packb({"format": 2}))


@pytest.mark.parametrize("height", [3, 100])
def test_cut_rows_are_never_misread_wherever_the_cut_is(height):
    rows = pl.DataFrame({"n": range(height)})
    stored = to_arrow(rows)
    assert from_arrow(stored).equals(rows)
    for size in range(len(stored)):
        try:
            assert from_arrow(stored[:size]).equals(rows)  # Only padding and the end marker were cut.
        except StateError as error:
            assert "tidemill reset" in str(error)
