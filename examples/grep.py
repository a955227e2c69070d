"""How often each match of a regular expression occurs, most frequent first. The variable PATTERN sets it."""

import os

import polars as pl

import tidemill as tm

job = tm.Job("grep")

lines = job.stream("lines", format="text")
matches = lines.select(match=pl.col("line").str.extract_all(os.environ.get("PATTERN", r"[Tt]he \w+"))).explode("match")

job.query("matches", matches.group_by("match").reduce(n=tm.count()).top(1000, by="n"))
