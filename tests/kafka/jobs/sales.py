import tidemill as tm

job = tm.Job("sales")
sales = job.stream("sales", {"id": int, "shop": int})
shops = job.table("shops", {"shop": int, "city": str}, key="shop")
cities = job.table("cities", {"city": str, "land": str}, key="city")
placed = sales.join(shops, on="shop").join(cities, on="city")
job.query("placed", placed, key="id")
job.query("lands", placed.group_by("land").reduce(n=tm.count(), ids=tm.sum("id")))
