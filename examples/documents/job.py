"""A table of documents in, a table of word counts out. Editing or deleting a document revises the counts."""

import polars as pl

import tidemill as tm

job = tm.Job("documents")

documents = job.table("documents", {"id": int, "text": str}, key="id")
words = documents.select(word=pl.col("text").str.to_lowercase().str.extract_all(r"\p{L}+")).explode("word")

job.query("counts", words.group_by("word").reduce(n=tm.count()), versions=5)
