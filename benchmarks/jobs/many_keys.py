"""A row for each event's id. The keys are text, and in another order than the ids."""

import polars as pl

import tidemill as tm


def scrambled(ids):
    """Distinct numbers of eleven digits, for an expression or an array."""
    return ids * 2_654_435_761 % 10**10 + 10**10


job = tm.Job("bench-many-keys")

events = job.stream("events", {"id": int})
keyed = events.with_columns(key=scrambled(pl.col("id")).cast(str))
job.query("totals", keyed.group_by("key").reduce(n=tm.count(), total=tm.sum("id")))
