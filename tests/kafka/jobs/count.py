import tidemill as tm

job = tm.Job("count")
ids = job.stream("ids", {"id": int, "key": str})
job.query("counts", ids.group_by("key").reduce(n=tm.count()))
job.query("copy", ids)
