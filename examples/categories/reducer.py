#!/usr/bin/env python3
"""Adds up the counts of each key. Its output is fit to be its input, so it serves as the combiner too."""

import sys
from itertools import groupby

pairs = (line.rstrip("\n").split("\t") for line in sys.stdin)
for key, own in groupby(pairs, lambda pair: pair[0]):
    print(f"{key}\t{sum(int(count) for _, count in own)}")
