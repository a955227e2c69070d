"""Delay per airline, from records of flights."""

import polars as pl

import tidemill as tm

job = tm.Job("delays")

flights = job.stream("flights", {"carrier": str, "arr_delay": int})

job.query(
    "delays",
    flights.group_by("carrier").reduce(
        flights=tm.count(),
        late=tm.count().filter(pl.col("arr_delay") >= 15),
        mean_delay=tm.mean("arr_delay"),
        worst_delay=tm.max("arr_delay"),
    ),
)
job.query("overall", flights.reduce(flights=tm.count(), minutes_lost=tm.sum(pl.col("arr_delay").clip(0))))
