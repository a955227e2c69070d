"""Two branches that share a sub-flow are co-grouped, aggregated, regrouped and aggregated again.

The result: for each number of airports that airlines serve, how many do, and their take-offs and landings.
"""

import polars as pl

import tidemill as tm

job = tm.Job("airports")

flights = job.stream("flights", {"carrier": str, "origin": str, "dest": str, "dep_delay": int, "arr_delay": int})


def per_airport(rows, airport, delay):
    """Of the flights that took place, each airline's at each airport."""
    return rows.filter(pl.col(delay).is_not_null()).group_by("carrier", airport=airport).reduce(n=tm.count())


def movements(key, departures, arrivals):
    yield {"carrier": key[0], "movements": sum(row["n"] for row in departures + arrivals)}


departures = flights.pipe(per_airport, "origin", "dep_delay")
arrivals = flights.pipe(per_airport, "dest", "arr_delay")
stations = departures.cogroup(arrivals, ["carrier", "airport"], movements, {"carrier": str, "movements": int})
airlines = stations.group_by("carrier").reduce(airports=tm.count(), movements=tm.sum("movements"))

job.query("networks", airlines.group_by("airports").reduce(airlines=tm.count(), movements=tm.sum("movements")))
