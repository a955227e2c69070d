"""Keys outlive an upgrade: a store that an earlier Tidemill wrote goes on with one row for each key."""

import os
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.engine.driver import Driver
from tests.engine.samples import SAMPLES
from tests.engine.saved.make import archive, job
from tidemill.state.store import Store, prefix


def add_and_check(state):
    with Driver(job(), Path(state)) as driver:
        assert driver.frame("totals").select("index", "n").rows() == [(0, 1), (1, 2), (2, 1), (None, 1)]
        driver.send("rows", [{"index": index} for index in (0, 1, 2, 3, None)])
        driver.restart()
        totals = driver.frame("totals")
        expected = [(0, 2, 0, 0), (1, 3, 3, 1), (2, 2, 4, 2), (3, 1, 3, 3), (None, 2, None, None)]
        assert totals.select("index", "n", "total", "most").rows() == expected
        for name, column in SAMPLES.items():
            assert totals[name].equals(column.gather(totals["index"] % len(column))), name
        assert sorted(driver.frame("counts")["n"]) == [1, 2, 2, 2, 3]
        assert driver.rows("global") == [(10, 1.25)]


@pytest.fixture
def state(tmp_path):
    with tarfile.open(archive(1)) as saved:
        for entry in saved:
            (path := tmp_path / entry.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(saved.extractfile(entry).read())
    return tmp_path


def test_it_has_rows_both_in_the_journal_and_written_behind(state):
    with closing(Store(state / "saved/worker-0/store", 8 << 20, durable=False)) as store:
        keys = [key for key, _ in store.snapshot().scan(b"")]
    for space in ("journal", "rows"):
        assert any(key.startswith(prefix(shard, f"{space}/counts.0")) for key in keys for shard in range(2))


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_it_goes_on_under_any_hash_seed(state, pytestconfig, hash_seed):
    script = f"import sys, {__name__} as test; test.add_and_check(sys.argv[1])"
    env = os.environ | {"PYTHONHASHSEED": hash_seed}
    assert subprocess.run([sys.executable, "-c", script, state], cwd=pytestconfig.rootpath, env=env).returncode == 0
