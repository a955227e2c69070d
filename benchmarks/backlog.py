"""The input: seeded events as ready-made Kafka batches, and the totals that they add up to.

Every field has a fixed width, so all batches share one layout and NumPy can fill in many at once.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from crc32c import crc32c

from benchmarks.kafka import PARTITIONS

MARKER_KEY = "_marker"
EVENTS_PER_MARKER = 10_000
# A round gives each partition a run of events that ends in a marker.
EVENTS_PER_ROUND = PARTITIONS * EVENTS_PER_MARKER
FIRST_ID = 10**9  # The others follow without a gap.

_SEED = 1
_EVENTS_PER_BATCH = 125  # About all that fits in 16 KiB, and a divisor of EVENTS_PER_MARKER.
_FIRST_MILLISECOND = 1_700_000_000_000
_EVENTS_PER_MILLISECOND = 100
_REGIONS = ["eu-west", "eu-east", "us-west", "us-east", "ap-west", "ap-east"]
_EVENT = (
    b'{"id":IIIIIIIIII,"key":"KKKKKKK","value":VVV,"time":TTTTTTTTTTTTT,"region":"RRRRRRR",'
    b'"note":"the tide turns the mill up"}'
)
_CRC = slice(17, 21)  # It covers all that follows it in the batch.

Totals = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Backlog:
    keys: int
    events: int  # A multiple of EVENTS_PER_ROUND.

    @property
    def topic(self) -> str:
        """A name that changes with the contents, so a topic filled by another generator is never reused."""
        generator = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]
        return f"bench-events-{self.keys}-{self.events}-{generator}"

    def totals(self) -> Totals:
        """Return the count and the sum of each key that occurs."""
        names = self._key_names()
        counts, sums = np.zeros((2, len(names)), np.int64)
        for keys, values in self._rounds():
            np.add.at(counts, keys, 1)
            np.add.at(sums, keys, values)
        return {name: (n, total) for name, n, total in zip(names, counts.tolist(), sums.tolist(), strict=True) if n}

    def batches(self) -> Iterator[list[bytes]]:
        """Yield one batch for each partition at a time."""
        key_names, regions = np.array(self._key_names(), "S"), np.array(_REGIONS, "S")
        events = np.tile(np.frombuffer(_EVENT, np.uint8), (EVENTS_PER_ROUND, 1))
        layout, starts = _batch_layout()
        batches = np.tile(np.frombuffer(layout, np.uint8), (EVENTS_PER_ROUND // _EVENTS_PER_BATCH, 1))
        for number, (keys, values) in enumerate(self._rounds()):
            ids = number * EVENTS_PER_ROUND + np.arange(EVENTS_PER_ROUND)
            _write_text(_field(events, b"K"), key_names[keys])
            _write_text(_field(events, b"R"), regions[values % len(regions)])
            _write_digits(_field(events, b"V"), values)
            _write_digits(_field(events, b"I"), FIRST_ID + ids)
            _write_digits(_field(events, b"T"), _FIRST_MILLISECOND + ids // _EVENTS_PER_MILLISECOND)
            for place, start in enumerate(starts):
                batches[:, start : start + len(_EVENT)] = events[place::_EVENTS_PER_BATCH]
            checksums = np.array([crc32c(batch) for batch in batches[:, _CRC.stop :]], ">u4")
            _write_text(batches[:, _CRC], checksums)
            for abreast in zip(*np.split(batches, PARTITIONS), strict=True):
                yield [batch.tobytes() for batch in abreast]

    def _key_names(self) -> list[str]:
        return [*(f"k{number:06}" for number in range(self.keys)), MARKER_KEY]

    def _rounds(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each round's keys, as indexes into the key names, and its values."""
        random = np.random.default_rng(_SEED)
        for _ in range(self.events // EVENTS_PER_ROUND):
            keys = random.integers(self.keys, size=EVENTS_PER_ROUND)
            keys[EVENTS_PER_MARKER - 1 :: EVENTS_PER_MARKER] = self.keys
            yield keys, random.integers(100, 1000, size=EVENTS_PER_ROUND)


def _batch_layout() -> tuple[bytes, list[int]]:
    """Return a batch of blank events, and where each event starts."""
    builder = DefaultRecordBatchBuilder(
        magic=2,
        compression_type=0,
        is_transactional=False,
        producer_id=-1,
        producer_epoch=-1,
        base_sequence=-1,
        batch_size=16 * 1024,
    )
    for offset in range(_EVENTS_PER_BATCH):
        builder.append(offset, timestamp=_FIRST_MILLISECOND, key=None, value=_EVENT, headers=[])
    layout = bytes(builder.build())
    return layout, [start for start in range(len(layout)) if layout.startswith(_EVENT, start)]


def _field(events: np.ndarray, blank: bytes) -> np.ndarray:
    return events[:, _EVENT.index(blank) : _EVENT.rindex(blank) + 1]


def _write_text(field: np.ndarray, items: np.ndarray) -> None:
    field[:] = items.view(np.uint8).reshape(field.shape)


def _write_digits(field: np.ndarray, numbers: np.ndarray) -> None:
    # A round's numbers lie close together, so spelling each once and looking them up beats dividing them all.
    lowest = numbers.min()
    spellings = np.arange(lowest, numbers.max() + 1)[:, None] // 10 ** np.arange(field.shape[1])[::-1] % 10 + ord("0")
    field[:] = spellings.astype(np.uint8).take(numbers - lowest, axis=0)
