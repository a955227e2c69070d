import tidemill as tm

job = tm.Job("changes")
job.query("rows", job.table("rows", {"id": int, "v": int}, key="id", format="debezium"))
