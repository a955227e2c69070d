"""Ordered bytes in RocksDB, written in atomic batches. It holds committed data only.

A key is its shard (2 bytes), the name of a space, 0x00, and whatever the space's owner adds.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import msgpack
import rocksdict

from tidemill.errors import StateError

FORMAT = 1  # Of the store, the changelog that mirrors it, and the inbox envelope.
LOCAL = 0xFFFF  # In place of a shard, for what describes this disk and is in no changelog.
MAX_VALUE = 64 << 10  # Owners cut what is longer, so that a value fits a record of any usual changelog.

_PART_WRITES, _PART_BYTES = 300, 512 << 10
_REBUILD = (
    "If the store is damaged, delete that folder: "
    "the job is then rebuilt from its changelog, or if embedded, from its files."
)


def prefix(shard: int, space: str) -> bytes:
    return b"%b%b\0" % (shard.to_bytes(2), space.encode())


def require_format(found: object, holder: str) -> None:
    if found != FORMAT:
        raise StateError(f"{holder} has format {found}, and this Tidemill reads format {FORMAT}. Upgrade Tidemill.")


class Writes:
    """The changes of one commit, by shard. None deletes."""

    def __init__(self) -> None:
        self.shards: defaultdict[int, dict[bytes, bytes | None]] = defaultdict(dict)

    def note(self, shard: int, space: str, name: str, value: Any) -> None:
        self.shards[shard][prefix(shard, space) + name.encode()] = None if value is None else msgpack.packb(value)


class Snapshot:
    """The store as it was when this was made, for one thread at a time."""

    def __init__(self, iterator: Any, path: Path) -> None:
        self._iterator, self._path = iterator, path

    def get(self, key: bytes) -> bytes:
        """The value of a key that must be there."""
        for _, value in self.scan(key):
            return value
        raise StateError(f"The store in {self._path} has lost a value. {_REBUILD}")

    def scan(self, start: bytes, skipping_to: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """The entries whose keys begin with `start`, in order. Finish or drop one scan before any other call."""
        iterator = self._iterator
        iterator.seek(start + skipping_to)
        while iterator.valid() and (key := iterator.key()).startswith(start):
            yield key, iterator.value()
            iterator.next()
        with _explained(self._path):
            iterator.status()  # Iteration ends silently at a damaged block.


class Store:
    def __init__(self, path: Path, memory: int, durable: bool) -> None:
        """A `durable` store syncs each write. Any other may lose its last writes in a crash."""
        self.path = path
        self._write_options = rocksdict.WriteOptions()
        self._write_options.sync = durable
        self._write_options.disable_wal = not durable  # type: ignore[assignment, method-assign]
        options = _options(memory)
        with _explained(path):
            self._db = rocksdict.Rdict(str(path), options, column_families={"default": options})
        found = self.notes(LOCAL, "store").get("format")
        if found is None:
            self.note("store", "format", FORMAT)
        elif found != FORMAT:
            self.close()
            require_format(found, f"The state in {path}")

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        with _explained(self.path):
            values: list[bytes | None] = self._db.get(keys)  # type: ignore[arg-type, assignment]
        return values

    def snapshot(self) -> Snapshot:
        return Snapshot(self._db.iter(), self.path)

    @property
    def size(self) -> int:
        """The bytes of its files, and of what is yet to be written to them."""
        parts = ("rocksdb.total-sst-files-size", "rocksdb.cur-size-all-mem-tables")
        return sum(self._db.property_int_value(name) or 0 for name in parts)

    def is_empty(self) -> bool:
        """Whether no shard has anything."""
        key, _ = next(self.snapshot().scan(b""))
        return key >= LOCAL.to_bytes(2)

    def notes(self, shard: int, space: str) -> dict[str, Any]:
        """The small named values that `Writes.note` left in a space."""
        start = prefix(shard, space)
        return {key[len(start) :].decode(): msgpack.unpackb(value) for key, value in self.snapshot().scan(start)}

    def note(self, space: str, name: str, value: Any) -> None:
        """Keep a local value, at once and for good."""
        writes = Writes()
        writes.note(LOCAL, space, name, value)
        self.write(writes)
        with _explained(self.path):
            self._db.flush()

    def write(self, writes: Writes, erase: Iterable[int] = ()) -> None:
        """Erase whole shards, then apply `writes`. In a durable store that is all or nothing.

        Any other is a copy, and takes a part at a time, since no reader is served during one. What describes the disk
        goes last, so after a crash the rest is replayed. An erasure is one with the notes that follow it.
        """
        batch, is_whole = rocksdict.WriteBatch(raw_mode=True), self._write_options.sync or bool(erase)
        for shard in erase:
            batch.delete_range(shard.to_bytes(2), (shard + 1).to_bytes(2))
        for shard, changes in sorted(writes.shards.items()):
            entries = iter(changes.items())
            while part := list(islice(entries, _PART_WRITES)):
                for key, value in part:
                    if value is None:
                        batch.delete(key)
                    else:
                        batch.put(key, value)
                if not (is_whole or shard == LOCAL) and (
                    len(batch) >= _PART_WRITES or batch.size_in_bytes() > _PART_BYTES
                ):
                    self._apply(batch)
                    batch = rocksdict.WriteBatch(raw_mode=True)
        self._apply(batch)

    def _apply(self, batch: rocksdict.WriteBatch) -> None:
        with _explained(self.path):
            self._db.write(batch, self._write_options)

    def close(self) -> None:
        with _explained(self.path):
            self._db.close()


def _options(memory: int) -> rocksdict.Options:
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_block_cache(rocksdict.Cache(memory // 2))
    blocks.set_bloom_filter(10, False)
    blocks.set_cache_index_and_filter_blocks(True)
    blocks.set_pin_l0_filter_and_index_blocks_in_cache(True)
    # Small index and filter blocks, so that a cache smaller than the state does not reload them whole.
    blocks.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    blocks.set_partition_filters(True)
    options = rocksdict.Options(raw_mode=True)
    options.set_block_based_table_factory(blocks)
    options.set_write_buffer_size(min(memory // 6, 32 << 20))
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_memtable_prefix_bloom_ratio(0.02)  # A bloom filter, since most lookups miss the write buffers.
    options.set_memtable_whole_key_filtering(True)
    # A write that waits for a flush or a compaction keeps the interpreter from every reader, so they are given room.
    options.set_max_write_buffer_number(3)
    options.set_level_zero_slowdown_writes_trigger(40)
    options.set_level_zero_stop_writes_trigger(60)
    options.set_max_open_files(256)
    options.set_keep_log_file_num(2)
    return options


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # rocksdict raises nothing narrower.
        way_out = f"If the disk is full, make room and start again. {_REBUILD}"
        raise StateError(f"The store in {path} failed: {error}. {way_out}") from error
