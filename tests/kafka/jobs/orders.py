import tidemill as tm

job = tm.Job("orders")
orders = job.table("orders", {"id": int, "customer": str, "amount": int}, key="id")
customers = job.table("customers", {"customer": str, "city": str}, key="customer")
job.query("orders", orders)
job.query("placed", orders.join(customers, on="customer"), key="id")
job.query("totals", orders.group_by("customer").reduce(amount=tm.sum("amount")))
