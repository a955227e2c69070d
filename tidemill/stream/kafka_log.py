"""The log on Kafka. The group decides who owns each shard, and every assignment is a recovery."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager

from tidemill.connectors.kafka.cluster import Cluster
from tidemill.connectors.kafka.group import Group, Membership
from tidemill.connectors.kafka.producer import Producer, abort_open_transaction
from tidemill.errors import SetupError, Unavailable
from tidemill.state.keys import Shards
from tidemill.state.store import LOCAL, Store
from tidemill.stream.changelog import Changelog
from tidemill.stream.directory import identity
from tidemill.stream.kafka_term import KafkaTerm
from tidemill.stream.log import Term
from tidemill.stream.manifest import fingerprint
from tidemill.stream.options import Setup
from tidemill.stream.positions import shard_of
from tidemill.stream.topics import Names, create_topics, missing_changelog, require_inputs
from tidemill.stream.vitals import Vitals


class KafkaLog:
    def __init__(self, setup: Setup, store: Store, address: str, vitals: Vitals) -> None:
        plan, sinks = setup.plan, setup.sinks
        assert setup.options.kafka
        self.arrived = asyncio.Event()
        self._servers, self._names = setup.options.kafka, Names(plan.name)
        self._inputs, self._options, self._store, self._vitals = setup.inputs, setup.options, store, vitals
        self._sinks = {topic: plan.queries[name].node.retracts for name, topic in sinks.items()}
        self._producer = self._names.producer(identity(store))
        self._membership = Membership(
            self._names.group, self._names.inbox, fingerprint(plan, sinks), address, self._loads, self._remember
        )

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """A broker that is missing at the start is more likely a wrong address than an outage, so this fails."""
        self._vitals.waiting_for("Kafka")
        async with AsyncExitStack() as held:
            try:
                self._cluster = await held.enter_async_context(Cluster(self._servers))
                await require_inputs(self._cluster, self._inputs)
                await create_topics(self._cluster, self._names, self._sinks, self._options, not self._store.is_empty())
            except Unavailable as fault:
                raise SetupError(f"{fault}. Check --kafka, and that the broker is running.") from None
            earlier = self._store.notes(LOCAL, "worker").get("group", {"member": "", "shards": []})
            self._group = Group(self._cluster, self._membership, earlier["member"], earlier["shards"], self.arrived)
            await held.enter_async_context(self._group)
            held.push_async_callback(abort_open_transaction, self._cluster, self._producer)
            yield

    @asynccontextmanager
    async def recover(self) -> AsyncIterator[Term]:
        self._vitals.waiting_for("Kafka")
        # New connections, so that no late answer to the last term's requests can be taken for this one's.
        async with Cluster(self._servers) as cluster:
            producer = await Producer.start(cluster, self._producer)
            self._vitals.waiting_for("the group to assign shards")
            lease = await self._group.lease()
            await require_inputs(cluster, self._inputs)
            self._cluster.topics |= cluster.topics
            own = [self._names.changelog, self._names.inbox, *self._sinks]
            if missing := set(own) - set(await cluster.describe(own)):
                if self._names.changelog in missing:
                    raise missing_changelog(cluster, self._names)
                raise SetupError(f"The topic {min(missing)!r} was deleted while the job ran. Start the job again.")
            shards = Shards(len(cluster.partitions(self._names.changelog)), lease.shards)
            changelog = Changelog(cluster, self._names.changelog, self._store)
            await changelog.restore(shards, self._vitals.restoring)
            term = KafkaTerm(cluster, producer, self._group, lease, shards, changelog, self._store, self.arrived)
            async with term.reading({name: each.location for name, each in self._inputs.items()}, self._names.inbox):
                yield term

    def _loads(self) -> list[int]:
        count = len(self._cluster.partitions(self._names.changelog))
        partitions = (
            (name, each) for name, input in self._inputs.items() for each in self._cluster.partitions(input.location)
        )
        loads = Counter(shard_of(name, each.number, count) for name, each in partitions)
        return [loads[shard] for shard in range(count)]

    def _remember(self, member: str, shards: Collection[int]) -> None:
        note = {"member": member, "shards": sorted(shards)}
        if self._store.notes(LOCAL, "worker").get("group") != note:
            self._store.note("worker", "group", note)
