"""Count and sum by key, with a mapper, a combiner and a reducer in plain Python."""

from pairs import mapper, reducer

import tidemill as tm

job = tm.Job("bench-map-reduce")

events = job.stream("events", {"key": str, "value": int})
job.query("totals", events.map_reduce(mapper, reducer, combiner=reducer))
