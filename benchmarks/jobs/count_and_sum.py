"""Count and sum by key."""

import tidemill as tm

job = tm.Job("bench-count")

events = job.stream("events", {"id": int, "key": str, "value": int, "time": int, "region": str, "note": str})
job.query("totals", events.group_by("key").reduce(n=tm.count(), total=tm.sum("value")))
