import os
from pathlib import Path

import polars as pl

import tidemill as tm
from tests.kafka.launcher import surround
from tidemill.service import subscriptions
from tidemill.stream import vitals
from tidemill.stream.changelog import Changelog

surround(Changelog, "restore", "the restore")
subscriptions.SNAPSHOT_ROWS = 8
vitals.STUCK_SECONDS = float(os.environ.get("STUCK_SECONDS", vitals.STUCK_SECONDS))


def read_any_file(row):
    if row["key"].startswith("/"):
        Path(row["key"]).read_bytes()
    return row


job = tm.Job("served")
ids = job.stream("ids", {"id": int, "key": str}).map(read_any_file, {"id": int, "key": str})
counts = ids.group_by("key").reduce(n=tm.count())
job.query("counts", counts, versions=3)
job.query("brief", counts, history="1ms")
job.query("sizes", counts.select(pl.col("n")))
job.query("copy", ids)
