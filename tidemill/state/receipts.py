"""Which posts have counted, by their idempotency keys. A receipt commits with the records of its post."""

from itertools import islice, takewhile

from tidemill.state.store import Store, Writes, prefix

DAY = 86_400_000  # A receipt is filed under its day, and lasts until the end of the next.
_SWEPT = 16  # Expired receipts that go for each one that comes.


def receipt_shard(key: bytes, shards: int) -> int:
    return int.from_bytes(key[:4]) % shards


class Receipts:
    def __init__(self, store: Store, shards: int) -> None:
        self._store, self._shards = store, shards
        self._unwritten: dict[bytes, bytes] = {}
        self._swept: dict[int, bytes] = {}  # How far, since a scan is slow to pass what was deleted.

    def claim(self, key: bytes, content: bytes, now: int) -> bytes | None:
        """Return the content that the key was first given with, or None if that is now."""
        start = prefix(receipt_shard(key, self._shards), "posts")
        days = self._store.get([start + (now // DAY + day).to_bytes(4, signed=True) + key for day in (-1, 0, 1)])
        earlier = self._unwritten.get(key) or next(filter(None, days), None)
        if earlier is None:
            self._unwritten[key] = content
        return earlier

    def write(self, writes: Writes, now: int) -> None:
        yesterday = max(0, now // DAY - 1).to_bytes(4)
        for key, content in self._unwritten.items():
            shard = receipt_shard(key, self._shards)
            start = prefix(shard, "posts")
            writes.shards[shard][start + (now // DAY).to_bytes(4) + key] = content
            kept = (key[len(start) :] for key, _ in self._store.snapshot().scan(start, self._swept.get(shard, b"")))
            for expired in islice(takewhile(yesterday.__gt__, kept), _SWEPT):
                writes.shards[shard][start + expired], self._swept[shard] = None, expired + b"\0"
        self._unwritten.clear()
