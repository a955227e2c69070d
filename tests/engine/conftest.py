from contextlib import closing

import pytest

from tidemill.state.store import Store
from tidemill.stream import worker


@pytest.fixture(autouse=True)
def no_pause_between_commits(monkeypatch):
    monkeypatch.setattr(worker, "SHORTEST_STEP", 0)


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "store", 8 << 20, durable=False)) as store:
        yield store
