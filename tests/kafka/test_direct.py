"""The contract with aiokafka's private parts, which an upgrade of it may break."""

import asyncio
import random
import uuid

import pytest
import uvloop
from aiokafka.protocol.fetch import FetchRequest

from tests.kafka.stock import NODE
from tidemill.connectors.kafka.cluster import Cluster
from tidemill.connectors.kafka.direct import DirectConnection
from tidemill.errors import Unavailable

on_each_loop = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


@pytest.fixture
def topic(kafka):
    name = uuid.uuid4().hex
    kafka.create(name, 2)
    return name


def fetch(topic, partition, wait_ms=0):
    return FetchRequest(wait_ms, 1, 1 << 26, 1, [(topic, [(partition, 0, 1 << 26)])])


@on_each_loop
def test_answers_equal_those_of_the_stock_connection(kafka, topic, run):
    kafka.append(topic, [b"small"], partition=0)
    kafka.append(topic, [random.Random(seed).randbytes(500_000) for seed in range(8)], partition=1)

    async def compare():
        async with Cluster(kafka.servers) as cluster, DirectConnection(cluster, NODE) as connection:
            for partition, kind in [(0, bytes), (1, memoryview), (0, bytes)]:
                direct = await connection.ask(fetch(topic, partition))
                assert direct.topics == (await cluster.send(NODE, fetch(topic, partition))).topics
                assert type(direct.topics[0][1][0][-1]) is kind

    run(compare())


@on_each_loop
def test_the_client_lets_go_of_the_connection_and_nothing_outlives_it(kafka, topic, run):
    async def use():
        async with Cluster(kafka.servers) as cluster:
            await cluster.describe([topic])
            tasks, connections = asyncio.all_tasks(), dict(cluster.client._conns)
            async with DirectConnection(cluster, NODE) as connection:
                assert cluster.client._conns == connections
                assert connection._opened._idle_handle.cancelled()  # It would close a connection that seems unused.
                await connection.ask(fetch(topic, 0))
            await asyncio.gather(*asyncio.all_tasks() - tasks, return_exceptions=True)
            assert connection._transport.is_closing()
            assert asyncio.all_tasks() <= tasks

    run(use())


@on_each_loop
def test_a_lost_connection_is_a_passing_fault(kafka, topic, run):
    async def lose():
        async with Cluster(kafka.servers) as cluster, DirectConnection(cluster, NODE) as connection:
            asyncio.get_running_loop().call_soon(connection._transport.abort)
            for _ in ("during a request", "before one"):
                with pytest.raises(Unavailable, match=f"No Kafka broker answers at {kafka.servers}"):
                    await connection.ask(fetch(topic, 0, wait_ms=20_000))

    run(lose())
