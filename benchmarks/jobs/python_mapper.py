"""Count and sum by key, with every event passing through a plain Python generator."""

import tidemill as tm


def mapper(event):
    yield {"key": event["key"], "value": event["value"]}


job = tm.Job("bench-python-mapper")

events = job.stream("events", {"key": str, "value": int})  # As for Flink, only the used fields are declared.
pairs = events.flat_map(mapper, {"key": str, "value": int})
job.query("totals", pairs.group_by("key").reduce(n=tm.count(), total=tm.sum("value")))
