"""One term's computing: from records and envelopes to the step that a commit makes lasting. It waits for nothing."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby

import polars as pl

from tidemill.batch import collect, no_origin
from tidemill.connectors.readers import now
from tidemill.errors import StateError
from tidemill.state.history import History, Retention
from tidemill.state.keys import KeyRange, Shards
from tidemill.state.store import Store
from tidemill.state.table import Table
from tidemill.stream import shuffle
from tidemill.stream.dataflow import Dataflow, Results
from tidemill.stream.failures import rejections
from tidemill.stream.intake import Intake
from tidemill.stream.log import Arrivals, Step
from tidemill.stream.manifest import Manifest
from tidemill.stream.options import Input, Options
from tidemill.stream.outputs import sink_rows, table_rows
from tidemill.stream.plan import REJECTED, REJECTED_SCHEMA, Plan, Query
from tidemill.stream.positions import Positions

HISTORY = Retention(3_600_000, 256 << 20)
REJECTED_HISTORY = Retention(7 * 86_400_000, math.inf)
EVERYTHING = Retention(math.inf, math.inf)


@dataclass
class Tally:
    """Records by source."""

    read: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)


class Engine:
    """After a failed commit it is ahead of the store, and must be dropped."""

    def __init__(
        self,
        plan: Plan,
        inputs: Mapping[str, Input],
        sinks: Mapping[str, str],
        options: Options,
        store: Store,
        shards: Shards,
        topic_ids: Mapping[str, str],
    ) -> None:
        self._plan, self._sinks, self._memory, self._store, self.shards = plan, sinks, options.memory, store, shards
        self._manifest = Manifest(plan, {name: topic_ids[topic] for name, topic in sinks.items()}, store, shards)
        self._nodes = {name: node for node, name in self._manifest.table_names.items()}
        self.tables = {}
        for node, operator in plan.tables.items():
            schema = collect(operator.merge(operator.lift(node.inputs[0].empty().lazy()))).schema
            self.tables[node] = Table(store, self._manifest.table_names[node], schema, operator.keys, shards)
        self.histories = {
            name: History(store, name, shards, _retention(query, name in sinks, options))
            for name, query in plan.queries.items()
            if not query.view
        }
        notes = {shard: store.notes(shard, "shard") for shard in shards.owned}
        self.commits = {shard: kept.get("commits", 0) for shard, kept in notes.items()}
        self._proven = {source for kept in notes.values() for source in kept.get("proven", ())}
        self.intakes = {
            name: Intake(each, plan.in_use[each.node], name in self._proven, plan.feeds_only_python(each.node))
            for name, each in inputs.items()
        }
        self._dataflow = Dataflow(plan, self.tables, shards, options.memory)
        self._tally = Tally()
        self._unfilled_sinks = {name for name in self._manifest.new_sinks if plan.queries[name].view}
        self.has_work = self._dataflow.seed() or bool(self._unfilled_sinks)

    @property
    def is_full(self) -> bool:
        """Whether the step holds as much as it should. Finishing it takes several times that."""
        # Rows that are written behind pass through Python objects, which take several times more again.
        spilling = any(table.is_spilling for table in self.tables.values())
        return self._dataflow.size > self._memory // (64 if spilling else 16)

    def take(self, arrivals: Arrivals) -> tuple[int, int]:
        """Return how many records there were, and the bytes that they and their results took."""
        for table, partials in map(shuffle.unpack, arrivals.envelopes):
            if table in self._nodes:
                self._dataflow.receive(self._nodes[table], partials)
            elif table not in self._manifest.ever_named:
                raise StateError(
                    f"The job's inbox has rows for an unknown table, {table!r}. Rebuild with `tidemill reset`."
                )
        records, size = 0, -self._dataflow.size
        for source, parts in groupby(arrivals.records, lambda part: part.source):
            intake = self.intakes[source]
            batch, chunk = intake.decode(list(parts))
            self._tally.read[source] += chunk.starts[-1]
            records, size = records + chunk.starts[-1], size + chunk.size
            self._dataflow.reject(list(rejections(chunk)))
            if batch is not None:
                self._dataflow.emit(intake.input.node, batch, chunk)
        return records, size + self._dataflow.size

    def finish_step(self, positions: Positions) -> tuple[Step | None, Tally]:
        """No step if nothing has changed, so that an idle job writes nothing."""
        step, tally, self._tally = Step(), self._tally, Tally()
        results = self._dataflow.advance()
        tally.rejected.update(each.source for each in results.rejections)
        if not (tally.read.total() or tally.rejected or positions.moved or self.has_work):
            return None, tally
        self._send_on(results, step)
        self._keep_streams(results, step)
        budget = self._memory // 4
        for table in self.tables.values():
            others = sum(other.size for other in self.tables.values() if other is not table)
            table.flush(step.writes, max(budget // len(self.tables), budget - others))
        if tally.read.total() or step.writes.shards or self.has_work:  # Until then, the job may still change freely.
            self._manifest.write(step.writes)
        positions.write(step.writes)
        self._note_shards(step)
        self.has_work = False
        return step, tally

    def _send_on(self, results: Results, step: Step) -> None:
        for node, shard, partials in results.shuffled:
            step.envelopes.setdefault(shard, []).extend(shuffle.pack(self._manifest.table_names[node], partials))
        if results.rejections:
            rows = pl.DataFrame(results.rejections, REJECTED_SCHEMA, orient="row")
            results.changes[REJECTED] = [rows.with_columns(no_origin)]
        for name, topic in self._sinks.items():
            query, changes = self._plan.queries[name], results.changes.get(name, [])
            if name in self._unfilled_sinks:  # A sink that is new to a table starts with all of it.
                table = self.tables[query.view[0]]
                changes = [
                    table_rows(query, stored) for stored in table.scan(table.runs, self._store.snapshot(), KeyRange())
                ]
            if changes:
                step.sinks[topic] = sink_rows(query, changes)
        self._unfilled_sinks.clear()

    def _keep_streams(self, results: Results, step: Step) -> None:
        time = now()
        for name, history in self.histories.items():
            if batches := results.changes.get(name):
                history.append(
                    pl.concat(batch[list(self._plan.queries[name].columns)] for batch in batches), time, step.writes
                )
            history.trim(time, step.writes)

    def _note_shards(self, step: Step) -> None:
        proven = {name for name, intake in self.intakes.items() if intake.proven}
        for shard in self.shards.owned if proven != self._proven else ():
            step.writes.note(shard, "shard", "proven", sorted(proven))
        self._proven = proven
        for shard in step.writes.shards:
            self.commits[shard] += 1
            step.writes.note(shard, "shard", "commits", self.commits[shard])


def _retention(query: Query, has_sink: bool, options: Options) -> Retention:
    if query.name == REJECTED:
        return REJECTED_HISTORY
    if options.once and (not has_sink or options.printed == query.name):
        return EVERYTHING
    if query.history is not None:
        return HISTORY._replace(milliseconds=query.history)
    return HISTORY._replace(milliseconds=0) if has_sink else HISTORY
