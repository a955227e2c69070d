"""One term's computing: from records and envelopes to the step that a commit makes lasting. It waits for nothing."""

import time
from collections.abc import Mapping
from itertools import groupby

import polars as pl

from tidemill.batch import no_origin
from tidemill.errors import StateError
from tidemill.operators.contract import MAIN
from tidemill.state.keys import KeyRange, Shards
from tidemill.state.receipts import Receipts
from tidemill.state.store import Store, Writes
from tidemill.state.table import Table
from tidemill.stream import shuffle
from tidemill.stream.arrivals import ArrivalOrder
from tidemill.stream.dataflow import Dataflow, Results
from tidemill.stream.failures import rejections
from tidemill.stream.histories import Histories
from tidemill.stream.intake import Intake
from tidemill.stream.log import Arrivals, Step
from tidemill.stream.manifest import Manifest
from tidemill.stream.options import Setup
from tidemill.stream.outputs import sink_rows, table_rows
from tidemill.stream.plan import REJECTED, REJECTED_SCHEMA, no_partials
from tidemill.stream.positions import Positions
from tidemill.stream.updates import Updates
from tidemill.stream.vitals import Tally


class Engine:
    """After a failed commit it is ahead of the store, and must be dropped."""

    def __init__(self, setup: Setup, store: Store, shards: Shards, topic_ids: Mapping[str, str]) -> None:
        plan, options = setup.plan, setup.options
        self._plan, self._sinks, self._options, self._store, self.shards = plan, setup.sinks, options, store, shards
        self._manifest = Manifest(plan, {name: topic_ids[topic] for name, topic in setup.sinks.items()}, store, shards)
        self._nodes = {name: node for node, name in self._manifest.table_names.items()}
        self.tables = {
            node: {
                name: Table(store, f"{self._manifest.table_names[node]}/{name}".rstrip("/"), layout, shards)
                for name, layout in operator.layouts(operator.merge(no_partials(node)).schema).items()
            }
            for node, operator in plan.tables.items()
        }
        self._all_tables = [table for tables in self.tables.values() for table in tables.values()]
        self.table_bytes = sum(table.size for table in self._all_tables)
        self.histories = Histories(setup, store, shards)
        self.receipts = Receipts(store, shards.count)
        notes = [store.notes(shard, "shard") for shard in shards.owned]
        self._serial = max((kept.get("serial", 0) for kept in notes), default=0) + 1
        self._proven = {source for kept in notes for source in kept.get("proven", ())}
        self._times = Positions(store, shards, "times")
        self._orders = {name: ArrivalOrder(name, self._times) for name in plan.ordered_sources}
        self.intakes = {
            name: Updates(each)
            if each.source.key
            else Intake(each, plan.in_use[each.node], name in self._proven, plan.feeds_only_python(each.node))
            for name, each in setup.inputs.items()
        }
        self._dataflow = Dataflow(plan, self.tables, shards, options.memory)
        self._unfilled_sinks = {name for name in self._manifest.new_sinks if plan.queries[name].view}
        self.has_work = self._dataflow.must_start or bool(self._unfilled_sinks)

    @property
    def due(self) -> int | None:
        """When it needs a step even without input. Zero while it has work undone, and wants none."""
        return self._dataflow.due

    @property
    def is_full(self) -> bool:
        """Whether the step holds as much as it should. Finishing it takes several times that."""
        # Rows that are written behind pass through Python objects, which take several times more again.
        spilling = any(table.is_spilling for table in self._all_tables)
        return self._dataflow.size > self._options.memory // (64 if spilling else 16)

    def take(self, arrivals: Arrivals) -> tuple[int, int]:
        """Return how many records there were, and the bytes that they and their results took."""
        for table, partials in map(shuffle.unpack, arrivals.envelopes):
            if table in self._nodes:
                self._dataflow.receive(self._nodes[table], partials)
            elif table not in self._manifest.ever_named:
                raise StateError(
                    f"The job's inbox has rows for an unknown table, {table!r}. Rebuild with `tidemill reset`."
                )
        records, size, tally = 0, -self._dataflow.size, self._dataflow.results.tally
        for source, parts in groupby(arrivals.records, lambda part: part.source):
            intake, began = self.intakes[source], time.perf_counter()
            batch, chunk = intake.decode(list(parts))
            tally.seconds.update({self._plan.steps[intake.input.node].number: time.perf_counter() - began})
            tally.read[source] += chunk.starts[-1]
            records, size = records + chunk.starts[-1], size + chunk.size
            self._dataflow.reject(list(rejections(chunk)))
            if source in self._orders and chunk.starts[-1]:  # The times of rejected records count too.
                chunk.arrivals = self._orders[source].of(chunk.parts)
            if batch is not None:
                intake.warn_of_absent_fields(batch, chunk)
                self._dataflow.emit(intake.input.node, batch, chunk)
        return records, size + self._dataflow.size

    def finish_step(self, positions: Positions) -> tuple[Step | None, Tally]:
        """No step if nothing has changed, so that an idle job writes nothing."""
        step, now = Step(), self._options.clock()
        results = self._dataflow.advance(now, self._serial)
        tally = results.tally
        tally.rejected.update(each.source for each in results.rejections)
        if not (tally.read.total() or tally.rejected or positions.moved or self.has_work or results.has_stepped):
            return None, tally
        self._send_on(results, step)
        self._flush_tables(step.writes)
        self.histories.keep(results.changes, now, step.writes)
        self.receipts.write(step.writes, now)
        if tally.read.total() or step.writes.shards or self.has_work:  # Until then, the job may still change freely.
            self._manifest.write(step.writes)
        positions.write(step.writes)
        self._times.write(step.writes)
        self._note_shards(step.writes)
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
                table = self.tables[query.view[0]][MAIN]
                changes = [
                    table_rows(query, stored) for stored in table.scan(table.runs, self._store.snapshot(), KeyRange())
                ]
            if changes:
                step.sinks[topic] = sink_rows(query, changes)
        self._unfilled_sinks.clear()

    def _flush_tables(self, writes: Writes) -> None:
        """A table may use what the others leave of their shares."""
        budget, sizes = self._options.memory // 4, [table.size for table in self._all_tables]
        self.table_bytes = sum(sizes)
        for table, size in zip(self._all_tables, sizes, strict=True):
            table.flush(writes, max(budget // len(sizes), budget - self.table_bytes + size))
            self.table_bytes += table.size - size

    def _note_shards(self, writes: Writes) -> None:
        proven = {name for name, intake in self.intakes.items() if intake.proven}
        for shard in self.shards.owned if proven != self._proven else ():
            writes.note(shard, "shard", "proven", sorted(proven))
        self._proven = proven
        for shard in writes.shards:
            writes.note(shard, "shard", "serial", self._serial)
        self._serial += 1
