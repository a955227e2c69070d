from contextlib import ExitStack, closing

import pytest

from tests.broker import Broker
from tests.kafka.deployment import Deployment
from tests.kafka.stock import Kafka
from tests.kafka.workers import REPOSITORY

pytest.register_assert_rewrite("tests.kafka.ids")

SETTINGS = {"group.min.session.timeout.ms": 1000, "num.partitions": 3}


@pytest.fixture(scope="session")
def kafka():
    with Broker(settings=SETTINGS) as broker:
        with closing(Kafka(broker.servers)) as clients:
            yield clients
        broker.kill()  # A clean stop would first flush every partition.


@pytest.fixture
def deploy(kafka, tmp_path):
    with ExitStack() as held:
        yield lambda script, on=kafka, **layout: held.enter_context(closing(Deployment(on, tmp_path, script, **layout)))


@pytest.fixture
def data():
    folder = REPOSITORY.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"The book and the flights are not part of the project, and {folder} is absent.")
    return folder
