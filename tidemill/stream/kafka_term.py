"""Reading and committing on Kafka under one lease."""

import asyncio
import random
from collections import Counter
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from tidemill.connectors.kafka.batches import Fetched, KafkaRecords
from tidemill.connectors.kafka.cluster import Cluster, Edge, Partition
from tidemill.connectors.kafka.feed import Feed, read_until
from tidemill.connectors.kafka.group import Group, Lease
from tidemill.connectors.kafka.producer import TRANSACTION_SECONDS, Messages, Producer
from tidemill.connectors.kafka.sender import by_key
from tidemill.connectors.kafka.sink import sink_messages
from tidemill.connectors.records import PartitionState, Records
from tidemill.errors import StateError, Unavailable
from tidemill.state.keys import Shards
from tidemill.state.store import Store
from tidemill.stream.changelog import Changelog
from tidemill.stream.log import Arrivals, Mark, Step
from tidemill.stream.positions import INBOX, Positions, shard_of

UPKEEP_SECONDS = 3.0
_ENVELOPES = _MANY_WRITES = 10_000
_SAMPLED = 200  # Offsets, since each record may have a transaction marker after it.


class KafkaTerm:
    poll_seconds = None

    def __init__(
        self,
        cluster: Cluster,
        producer: Producer,
        group: Group,
        lease: Lease,
        shards: Shards,
        changelog: Changelog,
        store: Store,
        arrived: asyncio.Event,
    ) -> None:
        self.shards, self.positions = shards, Positions(store, shards)
        self.generation, self.peers, self.incarnation = lease.generation, lease.peers, changelog.id
        self._cluster, self._producer, self._group, self._lease = cluster, producer, group, lease
        self._changelog, self._arrived = changelog, arrived
        self._topics = dict(cluster.topics)  # As this term found them.
        self.topic_ids = {name: topic.id for name, topic in self._topics.items()}
        self._feeds: dict[str, Feed] = {}
        self._committed: dict[Partition, int] = {}
        self._sink_ends: dict[Partition, int] = {}
        self._posted: dict[str, list[bytes]] = {}
        self._counts: Counter[tuple[str, int]] = Counter()
        self._fault: Exception | None = None

    @asynccontextmanager
    async def reading(self, sources: Mapping[str, str], inbox: str) -> AsyncIterator[None]:
        self._sources, self._inbox = sources, inbox
        # All of the inboxes comes first, or a change passed in memory could overtake one that is waiting there.
        positions = await self._resume(INBOX, inbox)
        ends = await self._cluster.offsets(positions, Edge.END)
        self._inbox_backlog = [fetched async for fetched in read_until(self._cluster, positions, ends)]
        positions.update((fetched.partition, fetched.end) for fetched in self._inbox_backlog)
        self._feeds[INBOX] = Feed(self._cluster, positions, self._arrived)
        for source, topic in sources.items():
            self._feeds[source] = Feed(self._cluster, await self._resume(source, topic), self._arrived)
        tasks = [asyncio.create_task(self._upkeep()), *(task for feed in self._feeds.values() for task in feed.start())]
        for task in tasks:
            task.add_done_callback(self._task_ended)
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    @property
    def is_current(self) -> bool:
        return self._group.holds(self._lease)

    @property
    def caught_up(self) -> bool:
        return not self._inbox_backlog and all(feed.caught_up for feed in self._feeds.values())

    async def read(self, limit: int) -> Arrivals:
        if self._fault:
            raise self._fault
        if not self.is_current:
            raise Unavailable(self._group.reason)
        arrivals = Arrivals([], [])
        backlog, self._inbox_backlog = self._inbox_backlog, []
        for fetched in backlog + (self._feeds[INBOX].take(_ENVELOPES) if limit else []):
            self._advance(INBOX, fetched)
            arrivals.envelopes.extend(record.value for record in fetched.records())
        for source in self._sources:
            for fetched in self._feeds[source].take(limit) if limit else ():
                self._advance(source, fetched)
                arrivals.records.append(_records(source, fetched))
        return arrivals

    def accept(self, source: str, values: Sequence[Any]) -> Arrivals:
        """Whoever owns their partitions reads them."""
        if values:
            self._posted.setdefault(self._sources[source], []).extend(values)
        return Arrivals([], [])

    async def commit(self, step: Step) -> None:
        sunk = await asyncio.to_thread(self._sink_messages, step) if step.sinks else {}
        is_large = sum(map(len, step.writes.shards.values())) > _MANY_WRITES
        records = partial(self._changelog.records, step.writes)
        logged = await asyncio.to_thread(records) if is_large else records()
        sent = await asyncio.to_thread(self._take_posts) if self._posted else {}
        sent |= {Partition(self._inbox, shard): _unkeyed(each) for shard, each in step.envelopes.items()}
        positions = {partition: offset for feed in self._feeds.values() for partition, offset in feed.positions.items()}
        moved = {
            partition: offset for partition, offset in positions.items() if self._committed.get(partition) != offset
        }
        try:
            async with asyncio.timeout(TRANSACTION_SECONDS):
                if inputs := {partition.topic for partition in moved} - {self._inbox}:
                    await self._watch_topics(inputs)  # A fetch names its topic, and cannot tell which one answered.
                ends = await self._producer.send({**logged, **sent, **sunk})
                await self._producer.fence(self._lease, moved or positions)
                await self._producer.commit()
        except TimeoutError:
            raise Unavailable(f"A commit took more than {TRANSACTION_SECONDS} s") from None
        self._changelog.note_ends(step.writes, ends)
        self._committed = positions
        self._sink_ends.update((partition, ends[partition]) for partition in sunk)

    async def mark(self, inboxes: bool) -> Mark:
        await self._watch_topics(self._topics)
        feeds = [feed for source, feed in self._feeds.items() if (source == INBOX) == inboxes]
        ends = [await self._cluster.offsets(feed.positions, Edge.END) for feed in feeds]
        return lambda: all(
            feed.positions[each] >= end[each] for feed, end in zip(feeds, ends, strict=True) for each in end
        )

    async def settle(self) -> None:
        # A commit is answered before its markers are written.
        due = dict(self._sink_ends)
        while due:
            readable = await self._cluster.offsets(due, Edge.END, committed=True)
            due = {partition: end for partition, end in due.items() if readable[partition] < end}
            await asyncio.sleep(0.005 if due else 0)

    async def sample(self, source: str) -> list[Records]:
        others = set(self._cluster.partitions(self._sources[source])) - set(self._feeds[source].positions)
        starts = await self._cluster.offsets(others, Edge.START)
        ends = await self._cluster.offsets(others, Edge.END, committed=True)
        heads = read_until(self._cluster, starts, {each: min(ends[each], starts[each] + _SAMPLED) for each in others})
        return [_records(source, fetched) async for fetched in heads]

    def partitions(self) -> list[PartitionState]:
        return [
            PartitionState(source, each.number, each.topic, self._counts[source, each.number], max(0, end - offset))
            for source in self._sources
            for each, end in self._feeds[source].ends.items()
            for offset in [self._feeds[source].positions[each]]
        ]

    def progress(self) -> tuple[int, int]:
        done = sum(sum(self._feeds[source].positions.values()) for source in self._sources)
        return done, done + sum(each.lag for each in self.partitions())

    async def _resume(self, source: str, topic: str) -> dict[Partition, int]:
        """Where each of this worker's partitions goes on, unless that would skip or repeat records."""
        stored = {
            number: kept
            for number, kept in self.positions.stored(source).items()
            if kept["id"] == self._topics[topic].id or "unread" not in kept  # A topic that gave nothing binds nothing.
        }
        owned = [
            each
            for each in self._cluster.partitions(topic)
            if shard_of(source, each.number, self.shards.count) in self.shards.owned
        ]
        starts, ends = await self._cluster.offsets(owned, Edge.START), await self._cluster.offsets(owned, Edge.END)
        way_out = "Rebuild the state from what the input holds now with `tidemill reset`."
        for kept in stored.values():
            if kept["id"] != self._topics[topic].id:
                cause = "it was replaced" if kept["topic"] == topic else f"that was {kept['topic']!r}"
                raise StateError(
                    f"The topic {topic!r} is a different one than the job has read so far: {cause}. {way_out}"
                )
        positions = {}
        for each in owned:
            positions[each] = offset = stored[each.number]["offset"] if each.number in stored else starts[each]
            self._counts[source, each.number] = stored.get(each.number, {}).get("records", 0)
            if each.number not in stored:
                # Where a partition starts is kept too, or its first records could be deleted unnoticed.
                start = self._position(each, offset) | {"unread": True}
                self.positions.advance(source, each.number, start, can_wait=source == INBOX or starts != ends)
            elif not starts[each] <= offset <= ends[each]:
                first, last = (offset, starts[each] - 1) if offset < starts[each] else (ends[each], offset - 1)
                fate = (
                    "deleted before they were read"
                    if offset < starts[each]
                    else "read, and the topic has lost them since"
                )
                raise StateError(
                    f"Offsets {first}-{last} of partition {each.number} of {topic!r} were {fate}. {way_out}"
                )
        return positions

    def _advance(self, source: str, fetched: Fetched) -> None:
        place = source, fetched.partition.number
        self._counts[place] += fetched.count
        self.positions.advance(
            *place, self._position(fetched.partition, fetched.end) | {"records": self._counts[place]}
        )

    def _position(self, partition: Partition, offset: int) -> dict[str, Any]:
        return {"topic": partition.topic, "id": self._topics[partition.topic].id, "offset": offset}

    def _take_posts(self) -> dict[Partition, Messages]:
        """Records without keys stay together, and so in order."""
        messages: dict[Partition, Messages] = {}
        while self._posted:
            topic, values = self._posted.popitem()
            partitions = self._cluster.partitions(topic)
            messages |= by_key(values, partitions) or {random.choice(partitions): _unkeyed(values)}
        return messages

    def _sink_messages(self, step: Step) -> dict[Partition, Messages]:
        return {
            Partition(topic, number): messages
            for topic, rows in step.sinks.items()
            for number, messages in sink_messages(*rows, len(self._topics[topic].leaders)).items()
        }

    async def _upkeep(self) -> None:
        trimmed: dict[Partition, int] = {}
        while True:
            await asyncio.sleep(UPKEEP_SECONDS)
            await self._watch_topics(self._topics)
            for feed in self._feeds.values():
                await feed.look_ahead()
            read = {each: offset for each, offset in self._committed.items() if each.topic == self._inbox}
            await self._cluster.trim({each: offset for each, offset in read.items() if offset > trimmed.get(each, 0)})
            trimmed = read

    async def _watch_topics(self, names: Collection[str]) -> None:
        """A replaced topic reads on without an error, and a new partition causes no rebalance."""
        found = await self._cluster.describe(names)
        for name in names:
            topic = self._topics[name]
            if name not in found or (found[name].id, len(found[name].leaders)) != (topic.id, len(topic.leaders)):
                self._fault = Unavailable(f"The topic {name!r} has changed")
                self._arrived.set()
                raise self._fault

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and isinstance(fault := task.exception(), Exception):
            self._fault = self._fault or fault
            self._arrived.set()


def _unkeyed(values: Sequence[bytes]) -> Messages:
    return Messages([None] * len(values), values)


def _records(source: str, fetched: Fetched) -> Records:
    topic, number = fetched.partition
    return KafkaRecords(source=source, partition=number, name=topic, position=None, fetched=fetched)
