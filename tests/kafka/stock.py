"""Kafka as any other program sees it: through aiokafka's stock clients, with none of Tidemill's code."""

import asyncio
import functools
import json
import struct
import threading
import uuid

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest

from tests.kafka.waiting import DEADLINE_SECONDS, until

NODE = 1
_START, _END = -2, -1
_BATCH_HEADER = struct.Struct(">8xi9xh34xi")  # Length, attributes, record count.


def blocking(method):
    """Run on the clients' own loop, which goes on between calls."""

    @functools.wraps(method)
    def call(self, *arguments, **named):
        limited = asyncio.wait_for(method(self, *arguments, **named), DEADLINE_SECONDS)
        return asyncio.run_coroutine_threadsafe(limited, self.loop).result()

    return call


def encoded(value):
    return json.dumps(value).encode() if isinstance(value, dict) else value


class Kafka:
    def __init__(self, servers):
        self.servers = servers
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        self._connect()

    def close(self):
        self._disconnect()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    @blocking
    async def _connect(self):
        self._admin = AIOKafkaAdminClient(bootstrap_servers=self.servers)
        self._client = AIOKafkaClient(bootstrap_servers=self.servers)
        await self._admin.start()
        await self._client.bootstrap()

    @blocking
    async def _disconnect(self):
        await self._admin.close()
        await self._client.close()

    @blocking
    async def _ask_admin(self, method, *arguments):
        return await getattr(self._admin, method)(*arguments)

    @blocking
    async def _ask_broker(self, request):
        return await self._client.send(NODE, request)

    def topics(self):
        """Each topic's number of partitions."""
        return {each["topic"]: len(each["partitions"]) for each in self._ask_admin("describe_topics")}

    def create(self, topic, partitions=1, settings=None):
        answer = self._ask_admin("create_topics", [NewTopic(topic, partitions, 1, topic_configs=settings)])
        assert answer.topic_errors[0][1] == 0, answer
        self.await_partitions(topic, partitions)

    def grow(self, topic, partitions):
        self._ask_admin("create_partitions", {topic: NewPartitions(partitions)})
        self.await_partitions(topic, partitions)

    def await_partitions(self, topic, count):
        until(lambda: len(self._offsets(topic, _END, count)) == count, f"{count} partitions of {topic} to serve")

    def delete(self, topic):
        self._ask_admin("delete_topics", [topic])
        until(lambda: topic not in self.topics(), f"{topic} to go")

    def delete_records(self, topic, ends):
        doomed = {TopicPartition(topic, partition): RecordsToDelete(end) for partition, end in ends.items()}
        self._ask_admin("delete_records", doomed)

    def settings(self, topic):
        (answer,) = self._ask_admin("describe_configs", [ConfigResource(ConfigResourceType.TOPIC, topic)])
        return {name: value for name, value, *_ in answer.resources[0][-1]}

    def configure(self, topic, settings):
        """Any other setting goes back to the broker's default."""
        self._ask_admin("alter_configs", [ConfigResource(ConfigResourceType.TOPIC, topic, settings)])
        until(lambda: settings.items() <= self.settings(topic).items(), f"the new settings of {topic}")

    def group(self, name):
        """Its state, and its number of members."""
        (answer,) = self._ask_admin("describe_consumer_groups", [name])
        _, _, state, _, _, members, *_ = answer.groups[0]
        return state, len(members)

    def starts(self, topic):
        return self._offsets(topic, _START, self.topics()[topic])

    def ends(self, topic):
        """The high watermarks, which count uncommitted records and markers too."""
        return self._offsets(topic, _END, self.topics()[topic])

    def _offsets(self, topic, edge, count):
        answer = self._ask_broker(OffsetRequest(-1, 0, [(topic, [(number, edge) for number in range(count)])]))
        return {number: offset for number, code, _, offset in answer.topics[0][1] if not code}

    def batches(self, topic, partition=0):
        """The attributes and the number of records of each batch, as the broker stores it."""
        found, offset, end = [], 0, self.ends(topic)[partition]
        while offset < end:
            answer = self._ask_broker(FetchRequest(0, 0, 1 << 26, 0, [(topic, [(partition, offset, 1 << 26)])]))
            data = answer.topics[0][1][0][-1]
            while data:
                length, attributes, count = _BATCH_HEADER.unpack_from(data)
                found.append((attributes, count))
                offset = int.from_bytes(data[:8]) + int.from_bytes(data[23:27]) + 1
                data = data[12 + length :]
        return found

    def spread(self, topic, values):
        """Deal the values out over the topic's partitions."""
        count = self.topics()[topic]
        self.write(topic, [{"value": value, "partition": index % count} for index, value in enumerate(values)])

    def append(self, topic, values, partition=0, **options):
        """Up to a megabyte of values is one batch, which a reader gets all at once."""
        self.write(topic, [{"value": value, "partition": partition} for value in values], **options)

    @blocking
    async def write(self, topic, records, **options):
        """Each record is the arguments of the producer's `send`."""
        async with self.producer(**options) as producer:
            await send_all(producer, topic, records)

    def producer(self, **options):
        return AIOKafkaProducer(
            bootstrap_servers=self.servers,
            acks="all",
            max_batch_size=1_000_000,
            max_request_size=1 << 26,
            retry_backoff_ms=10,
            **options,
        )

    def read(self, topic):
        """The committed records, in each partition's order. This waits for open transactions to end."""
        return self._read(topic, self.ends(topic))

    @blocking
    async def _read(self, topic, ends):
        ends = {TopicPartition(topic, number): end for number, end in ends.items()}
        records = []
        async with AIOKafkaConsumer(
            bootstrap_servers=self.servers,
            isolation_level="read_committed",
            auto_offset_reset="earliest",
            fetch_max_wait_ms=20,
        ) as consumer:
            consumer.assign(list(ends))
            for partition, end in ends.items():
                while await consumer.position(partition) < end:
                    for fetched in (await consumer.getmany(timeout_ms=20)).values():
                        records += fetched
        return records

    def values(self, topic):
        return [json.loads(record.value) for record in self.read(topic)]

    def latest(self, topic):
        """What compaction would leave: each key's last value, unless that is a tombstone."""
        latest = {record.key: record.value for record in self.read(topic)}
        return {key: value for key, value in latest.items() if value is not None}

    def table(self, topic, *order):
        rows = map(json.loads, self.latest(topic).values())
        return sorted(rows, key=lambda row: [row[column] for column in order])


class Transactions:
    """A transactional producer. Making a second of one name aborts what the first left open."""

    def __init__(self, kafka, name=None):
        self.loop, self.name = kafka.loop, name or uuid.uuid4().hex
        self._start(kafka)

    @blocking
    async def _start(self, kafka):
        self._producer = kafka.producer(transactional_id=self.name)
        await self._producer.start()

    @blocking
    async def begin(self, topic, records):
        await self._producer.begin_transaction()
        await send_all(self._producer, topic, records)

    @blocking
    async def commit(self):
        await self._producer.commit_transaction()

    @blocking
    async def abort(self):
        await self._producer.abort_transaction()

    @blocking
    async def close(self):
        await self._producer.stop()


async def send_all(producer, topic, records):
    sends = [await producer.send(topic, **{**record, "value": encoded(record["value"])}) for record in records]
    await asyncio.gather(*sends)
