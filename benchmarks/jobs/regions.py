"""Count and sum by key, with a second query of six rows to subscribe to."""

import tidemill as tm

job = tm.Job("bench-regions")

events = job.stream("events", {"key": str, "value": int, "region": str})
job.query("totals", events.group_by("key").reduce(n=tm.count(), total=tm.sum("value")))
job.query("regions", events.group_by("region").reduce(n=tm.count()))
