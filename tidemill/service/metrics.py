"""Prometheus metrics, read from the worker at each scrape. Counts are of committed steps."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from tidemill.service.gateway import Gateway
from tidemill.stream.vitals import COMMIT_BOUNDS, State


def registry_of(gateway: Gateway) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_WorkerMetrics(gateway))
    ProcessCollector(registry=registry)
    return registry


class _WorkerMetrics(Collector):
    def __init__(self, gateway: Gateway) -> None:
        self._worker, self._own = gateway.worker, gateway.peers.own

    def collect(self) -> Iterator[Metric]:
        yield from self._counters()
        yield from self._gauges()

    def _counters(self) -> Iterator[Metric]:
        plan, vitals, totals = self._worker.plan, self._worker.vitals, self._worker.vitals.totals
        for name, meaning, label, names, counts in (
            ("records", "Records read, rejected ones included.", "source", plan.sources, totals.read),
            ("rejected", "Rows added to _rejected.", "source", plan.sources, totals.rejected),
            ("output_records", "Changes of a query; an update is two.", "query", plan.own_queries, totals.emitted),
        ):
            family = CounterMetricFamily(f"tidemill_{name}", meaning, labels=[label])
            for each in names:
                family.add_metric([each], counts[each])
            yield family
        for name, meaning, by_step in (
            ("rows", "Rows that a step gave.", totals.rows),
            ("seconds", "Time that a step took.", totals.seconds),
        ):
            family = CounterMetricFamily(f"tidemill_step_{name}", meaning, labels=["step", "name"])
            for step in plan.job_steps:
                family.add_metric([str(step.number), step.name], by_step[step.number])
            yield family
        buckets = list(zip([*map(str, COMMIT_BOUNDS), "+Inf"], accumulate(vitals.commits), strict=True))
        yield HistogramMetricFamily(
            "tidemill_commit_seconds", "Time that commits took.", buckets, vitals.commit_seconds
        )
        yield CounterMetricFamily("tidemill_recoveries", "Rebalances and passing faults.", vitals.recoveries)

    def _gauges(self) -> Iterator[Metric]:
        worker, status = self._worker, self._own.describe_worker()
        for name, meaning, value in (
            ("ready", "Whether the worker serves.", status["ready"]),
            ("shards", "Shards that the worker owns.", len(status["shards"])),
            ("subscribers", "Open subscriptions.", status["subscribers"]),
            ("posts_waiting", "Posts that are yet to be answered.", self._own.posts),
            ("restore_remaining_records", "Changelog records yet to be restored.", status["restore_records_left"]),
        ):
            yield GaugeMetricFamily(f"tidemill_{name}", meaning, value)
        states = GaugeMetricFamily("tidemill_health", "1 for the state that the worker is in.", labels=["state"])
        for state in get_args(State):
            states.add_metric([state], state == status["state"])
        yield states
        size = GaugeMetricFamily("tidemill_state_bytes", "The size of the worker's state.", labels=["place"])
        for place in ("memory", "disk"):
            size.add_metric([place], status[f"{place}_bytes"])
        yield size

        # Files come and go without end, so those of a source share one series.
        on_kafka = bool(worker.setup.options.kafka)
        behind = Counter({} if on_kafka else {(source, 0): 0 for source in worker.plan.sources})
        for each in status["partitions"]:
            behind[each["source"], each["partition"] * on_kafka] += each["lag"]
        lag = GaugeMetricFamily("tidemill_lag_records", "Records known to be unread.", labels=["source", "partition"])
        for (source, partition), records in sorted(behind.items()):
            lag.add_metric([source, str(partition)], records)
        yield lag
