"""The changelog mirrors the store's writes, so a restore is a replay that knows nothing of operators."""

from collections.abc import Callable, Mapping
from typing import Any

from tidemill.clock import now
from tidemill.connectors.kafka.cluster import Cluster, Edge, Partition
from tidemill.connectors.kafka.feed import read_until
from tidemill.connectors.kafka.producer import Messages
from tidemill.errors import StateError
from tidemill.state.keys import Shards
from tidemill.state.store import LOCAL, Store, Writes
from tidemill.stream.topics import TOMBSTONE_MS


class Changelog:
    """Beside each shard the store notes how much of which changelog it holds, and when that was last all of it."""

    def __init__(self, cluster: Cluster, topic: str, store: Store) -> None:
        self._cluster, self._topic, self._store = cluster, topic, store
        self.id = cluster.topics[topic].id

    def records(self, writes: Writes) -> dict[Partition, Messages]:
        return {
            Partition(self._topic, shard): Messages(list(changes), list(changes.values())).measured()
            for shard, changes in writes.shards.items()
        }

    def note_ends(self, writes: Writes, ends: Mapping[Partition, int]) -> None:
        for shard in list(writes.shards):
            self._note(writes, shard, ends[Partition(self._topic, shard)], now())

    async def restore(self, shards: Shards, report: Callable[[int], None]) -> None:
        """Read up to the high watermarks. An old owner's writes lie below them, or will be aborted."""
        began = now()
        partitions = [Partition(self._topic, shard) for shard in shards.owned]
        ends = await self._cluster.offsets(partitions, Edge.END)
        firsts = await self._cluster.offsets(partitions, Edge.START)
        kept = self._store.notes(LOCAL, "changelog")
        copies = {each: kept.get(str(each.number), {}) for each in partitions}
        stale = [each for each, copy in copies.items() if not self._can_resume(copy, firsts[each], ends[each])]
        writes = Writes()
        for each in stale:
            copies[each] = self._note(writes, each.number, firsts[each], began)
        self._store.write(writes, erase=[each.number for each in stale])

        reached = {each: copy["offset"] for each, copy in copies.items()}
        report(sum(ends[each] - reached[each] for each in partitions))
        async for fetched in read_until(self._cluster, reached, ends):
            partition, writes = fetched.partition, Writes()
            writes.shards[partition.number] = {record.key: record.value for record in fetched.records()}
            if not all(key and key[:2] == partition.number.to_bytes(2) for key in writes.shards[partition.number]):
                raise StateError(
                    f"Partition {partition.number} of {self._topic!r} has records that Tidemill did not write, "
                    f"from offset {fetched.start}. Rebuild the state from the input with `tidemill reset`."
                )
            self._note(
                writes,
                partition.number,
                fetched.end,
                began if fetched.end >= ends[partition] else copies[partition]["time"],
            )
            self._store.write(writes)
            reached[partition] = fetched.end
            report(sum(max(0, ends[each] - reached[each]) for each in partitions))

    def _can_resume(self, copy: Mapping[str, Any], first: int, end: int) -> bool:
        if copy.get("id") != self.id or not first <= copy["offset"] <= end:
            return False
        # An old copy may have missed deletes whose tombstones are gone, unless all that follows is its own marker.
        return bool(now() - copy["time"] < TOMBSTONE_MS / 2 or end - copy["offset"] <= 1)

    def _note(self, writes: Writes, shard: int, offset: int, time: int) -> dict[str, Any]:
        copy = {"id": self.id, "offset": offset, "time": time}
        writes.note(LOCAL, "changelog", str(shard), copy)
        return copy
