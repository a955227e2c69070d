#!/usr/bin/env python3
"""For each CSV line of id, product and category, prints the category and 1."""

import csv
import sys

for row in csv.reader(sys.stdin):
    if row == ["id", "product", "category"]:
        continue
    if len(row) == 3 and row[2]:
        print(f"{row[2]}\t1")
    else:
        print("reporter:counter:Products,Without a category,1", file=sys.stderr)
