"""Counts words, and ranks them."""

import polars as pl

import tidemill as tm

job = tm.Job("wordcount")

lines = job.stream("lines", format="text")  # One column: line.
words = lines.select(word=pl.col("line").str.to_lowercase().str.extract_all(r"\p{L}+")).explode("word")
counts = words.group_by("word").reduce(n=tm.count())

job.query("counts", counts)
job.query("top", counts.top(10, by="n"))
