import os

import tidemill as tm

seen = []


def pass_on(row):
    seen.append(row["id"])
    yield row
    if str(seen[-1]) == os.environ.get("FAIL_ON"):
        raise ValueError("no good")


job = tm.Job("raising")
schema = {"id": int, "key": str}
ids = job.stream("ids", schema, on_code_error=os.environ.get("ON_CODE_ERROR", "stop")).flat_map(pass_on, schema)
job.query("counts", ids.group_by("key").reduce(n=tm.count()))
job.query("copy", ids)
