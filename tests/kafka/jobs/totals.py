import tidemill as tm

job = tm.Job("totals")
job.query("totals", job.table("totals", {"customer": str, "amount": int}, key="customer"))
