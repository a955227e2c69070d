"""How far each partition has been read. A position is kept in its partition's shard, and commits with it."""

import zlib
from collections.abc import Mapping
from typing import Any

from tidemill.state.keys import Shards
from tidemill.state.store import Store, Writes

INBOX = "_inbox"  # In place of a source; its partitions are the shards.


def shard_of(source: str, partition: int, shards: int) -> int:
    """Each source starts at its own shard, so that several small ones spread over the workers."""
    return (partition + (0 if source == INBOX else zlib.crc32(source.encode()))) % shards


class Positions:
    def __init__(self, store: Store, shards: Shards, space: str = "positions") -> None:
        self._store, self._shards, self._space = store, shards, space
        self._unwritten: dict[tuple[str, int], Mapping[str, Any]] = {}
        self.moved = False

    def stored(self, source: str) -> dict[int, dict[str, Any]]:
        notes = (self._store.notes(shard, f"{self._space}/{source}") for shard in self._shards.owned)
        return {int(partition): position for each in notes for partition, position in each.items()}

    def advance(self, source: str, partition: int, position: Mapping[str, Any], can_wait: bool = False) -> None:
        """An empty position forgets the partition. One that `can_wait` is not worth a commit of its own."""
        self._unwritten[source, partition] = position
        self.moved |= not can_wait

    def write(self, writes: Writes) -> None:
        for (source, partition), position in self._unwritten.items():
            shard = shard_of(source, partition, self._shards.count)
            writes.note(shard, f"{self._space}/{source}", str(partition), position or None)
        self._unwritten.clear()
        self.moved = False
