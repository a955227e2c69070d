"""Prometheus metrics, read from the worker at each scrape. Counts are of committed steps."""

from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from tidemill.errors import Unavailable
from tidemill.stream.worker import Worker


def registry_of(worker: Worker) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_WorkerMetrics(worker))
    ProcessCollector(registry=registry)
    return registry


class _WorkerMetrics(Collector):
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def collect(self) -> Iterator[Metric]:
        worker = self._worker
        for name, meaning, counts in (
            ("tidemill_records", "Records read, rejected ones included.", worker.totals.read),
            ("tidemill_rejected", "Rows added to _rejected.", worker.totals.rejected),
        ):
            family = CounterMetricFamily(name, meaning, labels=["source"])
            for source in worker.inputs:
                family.add_metric([source], counts[source])
            yield family
        yield SummaryMetricFamily(
            "tidemill_commit_seconds", "Time that commits took.", worker.commits, worker.commit_seconds
        )
        yield CounterMetricFamily("tidemill_recoveries", "Rebalances and passing faults.", worker.recoveries)
        yield GaugeMetricFamily("tidemill_ready", "Whether the worker serves.", worker.status is None)

        lag = GaugeMetricFamily("tidemill_lag_records", "Records known to be unread.", labels=["source", "partition"])
        owned = 0
        with suppress(Unavailable):
            term = worker.readers.term
            owned = len(term.shards.owned)
            for (source, partition), behind in term.lag().items():
                lag.add_metric([source, str(partition)], behind)
        yield lag
        yield GaugeMetricFamily("tidemill_shards", "Shards that the worker owns.", owned)
