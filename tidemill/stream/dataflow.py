"""Pushes batches through the plan: map steps at once, keyed steps once per commit, after the shuffle."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import polars as pl

from tidemill.batch import CARRIED, CODE_ERRORS, HASH, ORIGIN, Batch, collect, isolate, size_of
from tidemill.errors import CodeError
from tidemill.operators.contract import MAIN, Arrive, Context, Fallible, Keyed, RowFailed
from tidemill.rows import detached
from tidemill.schema import RECORD, UNTYPED
from tidemill.state.keys import Shards, with_hash
from tidemill.state.table import Table
from tidemill.stream.arrivals import with_arrivals
from tidemill.stream.combiner import Combiner
from tidemill.stream.failures import NOTHING_KEPT, Failed, Rejection, account_for, code_error, describe
from tidemill.stream.intake import Chunk
from tidemill.stream.node import Node
from tidemill.stream.plan import Chain, Plan, extend, no_partials, resizes
from tidemill.stream.vitals import Tally


@dataclass
class Results:
    """What has come out since the last commit."""

    changes: dict[str, list[Batch]] = field(default_factory=lambda: defaultdict(list))  # By query.
    rejections: list[Rejection] = field(default_factory=list)
    shuffled: list[tuple[Node, int, Batch]] = field(default_factory=list)  # Partials for other workers' shards.
    tally: Tally = field(default_factory=Tally)
    size: int = 0  # In bytes.
    has_stepped: bool = False


class Dataflow:
    def __init__(self, plan: Plan, tables: Mapping[Node, Mapping[str, Table]], shards: Shards, memory: int) -> None:
        self._plan, self._tables, self._shards = plan, tables, shards
        self._whole, self._budget = len(shards.owned) == shards.count, memory // 32
        self._combiners = {
            node: Combiner(operator, no_partials(node), memory, operator.combines or self._whole)
            for node, operator in plan.tables.items()
        }
        self._due = {node: operator.due(tables[node]) for node, operator in plan.tables.items()}
        self._unstarted = {node for node, operator in plan.tables.items() if self._lacks_first_output(node, operator)}
        self.results = Results()

    @property
    def due(self) -> int | None:
        """When a step is needed even without input. Zero while one has left work undone."""
        return min((due for due in self._due.values() if due is not None), default=None)

    @property
    def must_start(self) -> bool:
        return bool(self._unstarted)

    def _lacks_first_output(self, node: Node, operator: Keyed) -> bool:
        """A global aggregate has its row before any input, from the worker that owns it."""
        if not operator.starts_with_output:
            return False
        everything = with_hash(pl.DataFrame(height=1), ())
        is_owned = self._shards.split(everything).keys() <= self._shards.owned
        return is_owned and self._tables[node][MAIN].get(everything).is_empty()

    def emit(self, node: Node, batch: Batch, chunk: Chunk | None) -> None:
        """Pass on what a node gave. Until the first shuffle, rows can be traced to the records of `chunk`."""
        if batch.is_empty():
            return
        self._count(node, batch)
        for query in self._plan.queries_on.get(node, ()):
            self.results.tally.emitted[query.name] += batch.height
            # The chunk is gone by the commit, and a sink needs only each row's partition.
            kept = batch.with_columns(chunk.partitions(batch[ORIGIN]).alias(ORIGIN)) if chunk else batch
            self.results.changes[query.name].append(kept)
            self.results.size += size_of(kept)
        for chain in self._plan.chains[node]:
            last = chain[-1]
            shared = node.schema == UNTYPED and chain is not self._plan.chains[node][-1]
            with self._timing(last):
                rows = self._run(chain, _with_own_records(batch) if shared else batch, chunk)
                if isinstance(last.operator, Keyed):
                    self.receive(last, rows)
            if not isinstance(last.operator, Keyed):
                self.emit(last, rows, chunk)

    def receive(self, node: Node, partials: Batch) -> None:
        if partials.height:
            with _blaming(node):
                self._combiners[node].add(partials)

    @property
    def size(self) -> int:
        """The bytes that wait for the commit, by what they will cost it."""
        return self.results.size + sum(
            self._combiners[node].size * each.heft for node, each in self._plan.tables.items()
        )

    def advance(self, now: int, serial: int) -> Results:
        """Step each table in order, and hand over all that has come out.

        Of those with work undone only the last goes on, so that none is given more than it can pass on.
        """
        resumed = [node for node, due in self._due.items() if due == 0][-1:]
        for node, operator in self._plan.tables.items():
            is_due = node in resumed or node in self._unstarted or 0 < (self._due[node] or 0) <= now
            if is_due or self._combiners[node].size:
                is_settled = self._whole and self.due != 0
                context = Context(self._tables[node], now, serial, self._budget, is_settled)
                self.emit(node, self._step(node, operator, context, is_due), None)
        self._unstarted.clear()
        results, self.results = self.results, Results()
        return results

    def _step(self, node: Node, operator: Keyed, context: Context, is_due: bool) -> Batch:
        with self._timing(node), _blaming(node):
            own = self._shuffle(node, with_hash(self._combiners[node].drain(), operator.keys))
            if not (own.height or is_due):
                return own
            if not self._combiners[node].merges and HASH not in (own := operator.merge(own)):
                own = with_hash(own, operator.keys)
            changes = operator.step(own, context)
            self._due[node], self.results.has_stepped = operator.due(context.tables), True
            return changes[[*node.schema, *CARRIED]] if changes.height else changes

    def _shuffle(self, node: Node, partials: Batch) -> Batch:
        """Rows for this worker's own shards stay in memory."""
        if self._whole:
            return partials
        own = [partials.clear()]
        for shard, part in self._shards.split(partials).items():
            if shard in self._shards.owned:
                own.append(part)
            else:
                self.results.shuffled.append((node, shard, part.drop(HASH)))
        return pl.concat(own, rechunk=True)

    def _run(self, chain: Chain, batch: Batch, chunk: Chunk | None) -> Batch:
        last = chain[-1]
        fused = chain[:-1] if isinstance(last.operator, Arrive | Fallible) else chain
        rows = self._without_failures(fused, batch, chunk) if fused else batch
        resized = not any(map(resizes, chain))
        for node in chain[:-1]:
            self._count(node, rows if (resized := resized or resizes(node)) else batch)
        if isinstance(last.operator, Arrive):
            assert chunk and chunk.arrivals is not None
            return with_arrivals(rows, chunk.arrivals)
        if not isinstance(last.operator, Fallible):
            return rows
        outputs, failures = last.operator.apply(rows)
        self._reject([Failed(row, cause, last) for row, cause in failures], rows, chunk)
        return outputs

    def _without_failures(self, chain: Chain, batch: Batch, chunk: Chunk | None) -> Batch:
        """Polars fails a whole query and names no row, so the rows that it fails on are found by halving."""
        outputs, failures = [], []
        for row, result in isolate(lambda rows: self._query(chain, rows), batch):
            if not isinstance(result, BaseException):
                outputs.append(result)
                continue
            failures.append(Failed(row, result, _failing_step(chain, batch.slice(row, 1))))
            if not (chunk and chunk.input.source.rejects_code_errors):
                break
        self._reject(failures, batch, chunk)
        return outputs[0] if len(outputs) == 1 else pl.concat(outputs or [self._query(chain, batch.clear())])

    def _query(self, chain: Chain, batch: Batch) -> Batch:
        rows, last = extend(batch.lazy(), chain), chain[-1]
        return collect(last.operator.lift(rows) if isinstance(last.operator, Keyed) else rows)

    def _count(self, node: Node, given: Batch) -> None:
        if (step := self._plan.steps[node]).nodes[-1] is node:
            self.results.tally.rows[step.number] += given.height

    @contextmanager
    def _timing(self, node: Node) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.results.tally.seconds.update({self._plan.steps[node].number: time.perf_counter() - began})

    def _reject(self, failures: list[Failed], batch: Batch, chunk: Chunk | None) -> None:
        if failures:
            self.reject(list(account_for(failures, batch, chunk)))

    def reject(self, rejections: list[Rejection]) -> None:
        self.results.rejections += rejections
        self.results.size += sum(200 + len(each.raw or b"") for each in rejections)


@contextmanager
def _blaming(node: Node) -> Iterator[None]:
    """From the shuffle on, a failure has no record to name or to reject."""
    try:
        yield
    except RowFailed as failed:
        raise code_error(Failed(0, failed.cause, node), failed.row, None) from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise CodeError(f"{describe(error, node)}\n{NOTHING_KEPT}.") from None


def _failing_step(chain: Chain, row: Batch) -> Node:
    for length, node in enumerate(chain, start=1):
        try:
            collect(extend(row.lazy(), chain[:length]))
        except CODE_ERRORS:
            return node
    return chain[-1]


def _with_own_records(batch: Batch) -> Batch:
    """A function may change a record of a source with no schema, and the next must not see that."""
    return batch.with_columns(pl.Series(RECORD, list(map(detached, batch[RECORD])), pl.Object))
