"""The producer on its own, at moments that a running job meets only by chance."""

import asyncio
import uuid

import pytest
from aiokafka.errors import NotCoordinatorForGroupError
from aiokafka.protocol.transaction import InitProducerIdRequest

from tidemill.connectors.kafka.cluster import Cluster, Partition
from tidemill.connectors.kafka.group import Lease
from tidemill.connectors.kafka.producer import Messages, Producer


class NewCluster(Cluster):
    """As on a broker's first transaction: the coordinator that it names does not know that yet."""

    refusals = 3

    async def send(self, node, request, *lane):
        answer = await super().send(node, request, *lane)
        if isinstance(request, InitProducerIdRequest) and self.refusals:
            self.refusals -= 1
            answer.error_code = NotCoordinatorForGroupError.errno
        return answer


def test_a_producer_starts_on_a_cluster_whose_coordinator_is_new(kafka):
    topic = uuid.uuid4().hex

    async def write():
        async with NewCluster(kafka.servers) as cluster:
            await cluster.create(topic, 1, None, {})
            producer = await Producer.start(cluster, topic)
            await producer.send({Partition(topic, 0): Messages([None], [b"1"])})
            await producer.commit()

    asyncio.run(write())

    assert kafka.values(topic) == [1]


@pytest.mark.parametrize(("generation", "offsets"), [(1, {}), (-1, {Partition("ids", 0): 0})])
def test_a_fence_that_the_broker_would_not_check_is_refused(kafka, generation, offsets):
    async def fence():
        async with Cluster(kafka.servers) as cluster:
            producer = await Producer.start(cluster, uuid.uuid4().hex)
            await producer.fence(Lease("group", 1, generation, "", frozenset(), {}), offsets)

    with pytest.raises(ValueError, match="checks no generation"):
        asyncio.run(fence())
