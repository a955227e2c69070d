from contextlib import closing

import pytest

from tidemill.state.store import Store


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "store", 8 << 20, durable=False)) as store:
        yield store
