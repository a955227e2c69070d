"""How often each word occurs in lines of text."""

import polars as pl

import tidemill as tm

job = tm.Job("wordcount")

lines = job.stream("lines", format="text")  # One column: line.
words = lines.select(word=pl.col("line").str.to_lowercase().str.extract_all(r"\p{L}+")).explode("word")

job.query("counts", words.group_by("word").reduce(n=tm.count()))
