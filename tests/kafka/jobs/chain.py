import polars as pl

import tidemill as tm

job = tm.Job("chain")
counts = job.stream("ids", {"id": int, "key": str}).group_by("key").reduce(n=tm.count())
sizes = counts.group_by("n").reduce(keys=tm.count())
job.query("counts", counts)
job.query("rare", counts.filter(pl.col("n") < 3))
job.query("sizes", sizes)
job.query("total", sizes.reduce(keys=tm.sum("keys"), sizes=tm.count()))
