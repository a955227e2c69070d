import tidemill as tm

job = tm.Job("equal")
left = job.stream("left", {"id": int, "whole": int, "real": float}, format="msgpack")
right = job.stream("right", {"id": int, "whole": int, "real": float}, format="msgpack")
for key in ("whole", "real"):
    job.query(f"{key}_groups", left.group_by(key).reduce(n=tm.count(), first=tm.min("id")).drop(key))
    job.query(f"{key}_pairs", left.join(right, on=key, how="full").select("id", "id_right"))
