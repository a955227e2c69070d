"""Several engines over disjoint shards, with the test in place of Kafka.

They share one store, whose keys start with the shard, so a shard that moves finds its state as after a restore.
"""

import asyncio
import json
from collections import defaultdict
from types import SimpleNamespace

import polars as pl

from tidemill.connectors.records import Records
from tidemill.state.keys import Shards
from tidemill.stream.engine import Engine
from tidemill.stream.log import Arrivals
from tidemill.stream.options import Options, Setup, inputs_of
from tidemill.stream.positions import INBOX, Positions
from tidemill.stream.readers import Readers
from tidemill.stream.selection import Selection


class Cluster:
    def __init__(self, job, store, random, shards, memory):
        self.plan, self._store, self._random, self._shards = job.plan(), store, random, shards
        self._options = Options(memory=memory)
        self._inboxes = defaultdict(list)  # By shard and sender: only one sender's envelopes keep their order.
        self._offsets = defaultdict(int)
        self.sunk = defaultdict(list)  # The records of each query's sink, in order.
        self.rebalance()

    def rebalance(self):
        """Deal the shards anew. As in a recovery, each engine first takes its whole inboxes."""
        owned = defaultdict(set)
        for shard in range(self._shards):
            owned[self._random.randrange(3)].add(shard)
        self.engines = [self._engine(Shards(self._shards, frozenset(shards))) for shards in owned.values()]
        for engine in self.engines:
            self.step(engine, delay=False)

    def send(self, source, values):
        """One engine takes the records in several batches, and commits them together."""
        engine = self._random.choice(self.engines)
        while values:
            size = self._random.randint(1, len(values))
            batch, values = values[:size], values[size:]
            first = self._offsets[source] + 1
            self._offsets[source] += size
            offsets = range(first, first + size)
            records = Records(source=source, partition=0, name=source, position=None, items=batch, offsets=offsets)
            engine.take(Arrivals([], [records]))
        self.step(engine)

    def step(self, engine, delay=True):
        positions = Positions(self._store, engine.shards)
        for (shard, _), inbox in self._inboxes.items():
            count = self._random.randint(0, len(inbox)) if delay else len(inbox)
            if shard in engine.shards.owned and count:
                engine.take(Arrivals(inbox[:count], []))
                positions.advance(INBOX, shard, {"taken": count})
                del inbox[:count]
        step, _ = engine.finish_step(positions)
        if step is None:
            return
        self._store.write(step.writes)
        for shard, envelopes in step.envelopes.items():
            self._inboxes[shard, engine] += envelopes
        for name, rows in step.sinks.items():
            keys = [None] * len(rows.values) if rows.keys is None else rows.keys
            self.sunk[name] += zip(keys, rows.values, strict=True)

    def sync(self):
        while any(self._inboxes.values()) or any(engine.due == 0 for engine in self.engines):
            self.step(self._random.choice(self.engines), delay=self._random.random() < 0.5)

    def frame(self, name):
        """With the id of rows that have no key."""
        return pl.concat(asyncio.run(self._read(engine, self.plan.queries[name])) for engine in self.engines)

    def replayed_sink(self, name):
        """The rows of a reader who applies upserts and tombstones in order."""
        rows = {}
        for index, (key, value) in enumerate(self.sunk[name]):
            rows[index if key is None else key] = value
        return [json.loads(value) for value in rows.values() if value is not None]

    def _engine(self, shards):
        sinks = {name: name for name in self.plan.own_queries}
        return Engine(
            Setup(self.plan, self._options, inputs_of(self.plan, self._options), sinks), self._store, shards, sinks
        )

    async def _read(self, engine, query):
        readers = Readers(self._store, self._options.clock)
        readers.show(SimpleNamespace(is_current=True, generation=0, incarnation="", peers=()), engine)
        try:
            selection = Selection(query)
            return selection.page((await readers.read(selection)).rows)[0][selection.columns]
        finally:
            readers.close()
