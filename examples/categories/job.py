"""The same two scripts, as a job whose counts stay current."""

from pathlib import Path

import tidemill as tm

mapper = tm.command(Path(__file__).with_name("mapper.py"))
reducer = tm.command(Path(__file__).with_name("reducer.py"))

job = tm.Job("categories")

products = job.stream("products", format="text")  # The mapper parses the CSV itself.

job.query("counts", products.map_reduce(mapper, reducer, combiner=reducer, value=int), key="key")
