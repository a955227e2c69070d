"""The time from a Kafka produce to a subscriber, for every event."""

import time
from collections.abc import AsyncIterator

import numpy as np
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from benchmarks.harness import Bench, say
from benchmarks.kafka import PARTITIONS
from benchmarks.output import require_totals
from benchmarks.serving.findings import Finding, latencies
from benchmarks.serving.load import at_rate
from benchmarks.serving.server import serving
from benchmarks.serving.subscriber import Subscriber, until_all_have

EVENTS_PER_SECOND = 20_000
EVENTS_PER_BATCH = 100
KEYS = 1_000
WARM_UP_SECONDS = 3
TARGET_MS = 100

_BATCHES_PER_SECOND = EVENTS_PER_SECOND // EVENTS_PER_BATCH
_NAMES = [f"k{number:06}" for number in range(KEYS)]
_EVENT = '{"id":%d,"key":"%s","value":%d,"time":1700000000000,"region":"eu-west","note":"the tide turns the mill up"}'


async def measure(bench: Bench, seconds: float) -> AsyncIterator[Finding]:
    count = round((WARM_UP_SECONDS + seconds) * _BATCHES_PER_SECOND)
    random, shape = np.random.default_rng(1), (count, EVENTS_PER_BATCH)
    partitions = np.arange(count) % PARTITIONS
    # A key keeps to one partition, so its events stay in order, and its count tells just which of them have arrived.
    keys = random.integers(KEYS // PARTITIONS, size=shape) * PARTITIONS + partitions[:, None]
    values = random.integers(100, 1000, size=shape)
    batches = list(map(_batch, range(count), keys.tolist(), values.tolist()))
    arrivals: dict[str, list[float]] = {name: [] for name in _NAMES}

    def note_arrivals(rows: list[dict]) -> None:
        now = time.perf_counter()
        for row in rows:
            times = arrivals[row["key"]]
            times += [now] * (row["n"] - len(times))

    async def send(number: int, due: float) -> float:
        await bench.kafka.produce(topic, [(number % PARTITIONS, batches[number])])
        return due

    say(f"Sending {EVENTS_PER_SECOND:,} events/s to a subscriber")
    async with (
        bench.kafka.scratch_topic() as topic,
        serving(bench, "count_and_sum", topic) as server,
        Subscriber(server, "totals", "key", note_arrivals) as subscriber,
    ):
        await until_all_have(server, [subscriber], 0)
        due = np.array(await at_rate(_BATCHES_PER_SECOND, count, send))
        await until_all_have(server, [subscriber], keys.size)

    totals = zip(_NAMES, np.bincount(keys.ravel()), np.bincount(keys.ravel(), values.ravel()), strict=False)
    require_totals(
        {key: (row["n"], row["total"]) for key, row in subscriber.copy.items()},
        {key: (int(n), int(total)) for key, n, total in totals if n},
    )
    arrived = np.empty(shape)
    arrived.flat[keys.argsort(axis=None, kind="stable")] = np.concatenate(list(arrivals.values()))
    waits = (arrived - due[:, None])[WARM_UP_SECONDS * _BATCHES_PER_SECOND :].ravel()
    what = f"send to subscriber, {EVENTS_PER_SECOND:,} events/s"
    yield latencies(what, waits, f"{waits.size:,} events, totals correct", TARGET_MS)


def _batch(number: int, keys: list[int], values: list[int]) -> bytes:
    builder = DefaultRecordBatchBuilder(
        2, 0, False, producer_id=-1, producer_epoch=-1, base_sequence=-1, batch_size=1 << 14
    )
    for offset, (key, value) in enumerate(zip(keys, values, strict=True)):
        event = _EVENT % (10**9 + number * EVENTS_PER_BATCH + offset, _NAMES[key], value)
        builder.append(offset, timestamp=None, key=None, value=event.encode(), headers=[])
    return bytes(builder.build())
