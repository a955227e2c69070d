"""Revenue by region, from Debezium's change events of two tables. A customer who moves takes their orders along."""

import polars as pl

import tidemill as tm

job = tm.Job("revenue")

customers = job.table("customers", {"id": int, "region": str}, key="id", format="debezium")
orders = job.table("orders", {"id": int, "customer_id": int, "amount": pl.Decimal(10, 2)}, key="id", format="debezium")

sales = orders.join(customers, left_on="customer_id", right_on="id")

job.query("revenue", sales.group_by("region").reduce(orders=tm.count(), revenue=tm.sum("amount")))
