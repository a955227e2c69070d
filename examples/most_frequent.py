"""Classic word count: a mapper, a combiner, a reducer, and a collator that names the most frequent word."""

import re

import tidemill as tm

job = tm.Job("most_frequent")


def mapper(row):
    for word in re.findall(r"[^\W\d_]+", row["line"].lower()):
        yield word, 1


def reducer(word, counts):
    return sum(counts)


def collator(counts):
    return counts.top_k(1, by=["value", "key"], reverse=[False, True])


counts = job.stream("lines", format="text").map_reduce(mapper, reducer, combiner=reducer)

job.query("counts", counts)
job.query("winner", counts.collate(collator))
