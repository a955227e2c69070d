"""Membership of the consumer group, whose partitions are the job's shards."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import msgpack
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from aiokafka.protocol.admin import DeleteGroupsRequest
from aiokafka.protocol.group import HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest

from tidemill.connectors.kafka import protocol
from tidemill.connectors.kafka.assignor import assign
from tidemill.connectors.kafka.cluster import Cluster, Lane
from tidemill.connectors.kafka.protocol import check
from tidemill.errors import SetupError, Unavailable

SESSION_SECONDS = 10.0
HEARTBEAT_SECONDS = 0.3
_RETRY_SECONDS = 0.5


@dataclass(frozen=True)
class Lease:
    """One assignment. Its parts come from one join, and never change."""

    group: str
    coordinator: int
    generation: int
    member: str
    shards: frozenset[int]
    peers: Sequence[tuple[str, Collection[int]]]  # The address and the shards of each other worker.


@dataclass(frozen=True)
class Membership:
    group: str
    topic: str  # One with a partition per shard.
    job: str  # Kafka lets no two workers with different jobs into one group.
    address: str
    loads: Callable[[], Sequence[int]]
    remember: Callable[[str, Collection[int]], None]  # Keeps the member id and the shards across a restart.


class Group:
    """Heartbeats and rejoins in a task of its own, so that no step or restore delays them."""

    def __init__(
        self,
        cluster: Cluster,
        membership: Membership,
        earlier_member: str,
        held: Collection[int],
        changed: asyncio.Event,
    ) -> None:
        self._cluster, self._membership, self._changed = cluster, membership, changed
        self._earlier_member, self._held = earlier_member, held
        self._member = ""
        self._lease: Lease | None = None
        self._heard = 0.0
        self._assigned = asyncio.Event()
        self.reason = "The group has not heard from this worker"

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._stay())
        self._task.add_done_callback(lambda _: self._assigned.set())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(2):
                await self._leave(self._member)

    def holds(self, lease: Lease | None) -> bool:
        """Kafka tells no one that they were evicted, so this goes by the last heartbeat that it accepted."""
        return lease is not None and lease is self._lease and time.monotonic() - self._heard < SESSION_SECONDS

    async def lease(self) -> Lease:
        while self._lease is None or not self.holds(self._lease):
            if self._task.done():
                self._task.result()
            self._assigned.clear()
            await self._assigned.wait()
        return self._lease

    async def _stay(self) -> None:
        while True:
            try:
                await self._leave(self._earlier_member)  # Or all would wait for that dead process's session to end.
                self._earlier_member = ""
                if lease := await self._join():
                    await self._beat(lease)
                pause = 0.0
            except Unavailable as fault:
                self.reason, pause = str(fault), _RETRY_SECONDS
            finally:
                self._lease = None
                self._changed.set()
            await asyncio.sleep(pause)

    async def _join(self) -> Lease | None:
        name, topic = self._membership.group, self._membership.topic
        node = await self._cluster.coordinator(name, of_transactions=False)
        about = msgpack.packb({"address": self._membership.address, "held": sorted(self._held)})
        offer = [(self._membership.job, ConsumerProtocolMemberMetadata(0, [topic], about).encode())]
        session = int(SESSION_SECONDS * 1000)
        request = JoinGroupRequest(name, session, session, self._member, None, "consumer", offer)
        joined = await self._cluster.send(node, request, Lane.GROUP)
        if joined.error_code == protocol.MEMBER_ID_REQUIRED:
            self._member = joined.member_id
            self._membership.remember(self._member, self._held)
            return None
        if joined.error_code == protocol.INCONSISTENT_PROTOCOL:
            raise SetupError(
                f"The workers of the group {name!r} run a different job, or send to other sinks. Stop them first, or "
                f"give this job another name. A killed worker stays in the group for {SESSION_SECONDS:.0f} s."
            )
        if not self._accepted(joined.error_code, "admit this worker to the group"):
            return None

        self._member = joined.member_id
        assignments = self._assign(joined.members) if joined.leader_id == self._member else []
        asked = time.monotonic()
        request = SyncGroupRequest(name, joined.generation_id, self._member, None, assignments)
        synced = await self._cluster.send(node, request, Lane.GROUP)
        if not self._accepted(synced.error_code, "assign shards"):
            return None
        assignment = ConsumerProtocolMemberAssignment.decode(synced.member_assignment)
        shards = frozenset(shard for _, numbers in assignment.assignment for shard in numbers)
        peers = [each for member, each in msgpack.unpackb(assignment.user_data).items() if member != self._member]
        self._heard, self._held = asked, shards
        self._membership.remember(self._member, shards)
        return Lease(name, node, joined.generation_id, self._member, shards, peers)

    def _assign(self, members: Sequence[Any]) -> list[tuple[str, bytes]]:
        about = {
            each[0]: msgpack.unpackb(ConsumerProtocolMemberMetadata.decode(each[-1]).user_data) for each in members
        }
        owned = assign(self._membership.loads(), {member: told["held"] for member, told in about.items()})
        addresses = msgpack.packb({member: (told["address"], owned[member]) for member, told in about.items()})
        topic = self._membership.topic
        return [
            (member, ConsumerProtocolMemberAssignment(0, [(topic, owned[member])], addresses).encode())
            for member in about
        ]

    async def _beat(self, lease: Lease) -> None:
        self._lease = lease
        while True:
            self._assigned.set()
            await asyncio.sleep(HEARTBEAT_SECONDS)
            asked = time.monotonic()
            request = HeartbeatRequest(lease.group, lease.generation, lease.member)
            answer = await self._cluster.send(lease.coordinator, request, Lane.GROUP)
            if not self._accepted(answer.error_code, "take a heartbeat"):
                return
            self._heard = asked

    def _accepted(self, code: int, doing: str) -> bool:
        """False if the answer is to join again."""
        if code == protocol.UNKNOWN_MEMBER:
            self._member = ""
        if code in (protocol.UNKNOWN_MEMBER, protocol.ILLEGAL_GENERATION, protocol.REBALANCE_IN_PROGRESS):
            self.reason = "The group is rebalancing"
            return False
        check(code, doing)
        return True

    async def _leave(self, member: str) -> None:
        if member:
            node = await self._cluster.coordinator(self._membership.group, of_transactions=False)
            await self._cluster.send(node, LeaveGroupRequest(self._membership.group, member))


async def delete_group(cluster: Cluster, group: str) -> bool:
    """False if it still has members."""
    answer = await cluster.send(await cluster.coordinator(group, of_transactions=False), DeleteGroupsRequest([group]))
    code = answer.results[0][1]
    if code not in (protocol.GROUP_NOT_EMPTY, protocol.GROUP_NOT_FOUND):
        check(code, f"delete the group {group!r}")
    return bool(code != protocol.GROUP_NOT_EMPTY)
