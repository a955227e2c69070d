"""The whole job's status, from each worker's own. It names no location, option or literal, so it holds no secret."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tidemill.service.parts import Part
from tidemill.stream.options import Setup
from tidemill.stream.vitals import Tally

_WORST_FIRST = ("stuck", "unreachable", "waiting", "restoring", "working", "idle")


def totals_of(workers: Sequence[Part]) -> Tally:
    totals = Tally()
    for worker in workers:
        totals.add(Tally(**{name: Counter(counts) for name, counts in worker.get("totals", {}).items()}))
    return totals


def job_status(setup: Setup, workers: Sequence[Part]) -> dict[str, Any]:
    totals, worst = totals_of(workers), min(workers, key=lambda worker: _WORST_FIRST.index(worker["state"]))
    partitions = [
        {**each, "state": "behind" if each["lag"] else "caught up", "worker": worker["url"]}
        for worker in workers
        for each in worker.get("partitions", ())
    ]
    partitions.sort(key=lambda each: (each["source"], each["partition"]))
    return {
        "job": setup.plan.name,
        "mode": "kafka" if setup.options.kafka else "embedded",
        "time": time.time(),
        "ready": all(worker["ready"] for worker in workers),
        "state": worst["state"],
        "reason": worst["reason"],
        "records": totals.read.total(),
        "rejected": totals.rejected.total(),
        "lag": sum(each["lag"] for each in partitions),
        "workers": [
            {name: value for name, value in worker.items() if name not in ("partitions", "totals")}
            for worker in workers
        ],
        "sources": [
            {
                "name": name,
                "records": totals.read[name],
                "rejected": totals.rejected[name],
                "lag": sum(each["lag"] for each in partitions if each["source"] == name),
            }
            for name in setup.inputs
        ],
        "partitions": partitions,
        "queries": [{"name": name, "changes": totals.emitted[name]} for name in setup.plan.own_queries],
        "counters": [
            dict(zip(("group", "name", "value"), (*name.split(","), value), strict=True))
            for name, value in sorted(totals.counters.items())
        ],
        "steps": [
            {
                "id": step.number,
                "name": step.name,
                "site": step.site,
                "rows_in": sum(totals.rows[each] for each in step.inputs) + totals.read[step.source or ""],
                "rows_out": totals.rows[step.number],
                "seconds": round(totals.seconds[step.number], 6),
            }
            for step in setup.plan.job_steps
        ],
    }
