"""Makes the saved store of the current format: `python -m tests.engine.saved.make`.

Run it once for each new format. A saved store is never made again, since it stands for those on users' disks.
"""

import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

import polars as pl

import tidemill as tm
from tests.engine.driver import Driver
from tests.engine.samples import SAMPLES, picked
from tidemill.state import table
from tidemill.state.store import FORMAT


def archive(format):
    return Path(__file__).with_name(f"format-{format}.tar.xz")


def job():
    """One key of every type, so that the bytes of any one decide whether a row is found."""
    job = tm.Job("saved")
    rows = job.stream("rows", {"index": int})
    keys = {name: picked(name, pl.col("index") % len(column)) for name, column in SAMPLES.items()}
    totals = rows.group_by("index", **keys).reduce(n=tm.count(), total=tm.sum("index"), most=tm.max("index"))
    job.query("totals", totals)
    job.query("counts", totals.select("n"))
    job.query("global", rows.reduce(n=tm.count(), mean=tm.mean("index")))
    return job


def main():
    with tempfile.TemporaryDirectory() as folder:
        with Driver(job(), Path(folder), shards=2) as driver:
            with patch.object(table, "JOURNAL_COMMITS", 1):  # These are written behind,
                driver.send("rows", [{"index": 0}, {"index": 1}, {"index": None}])
            driver.send("rows", [{"index": 1}, {"index": 2}])  # and these stay in the journal.
        with tarfile.open(archive(FORMAT), "x:xz") as saved:
            for path in sorted(Path(folder).glob("saved/worker-0/store/*")):
                if not path.name.startswith(("LOG", "LOCK", "OPTIONS")):  # They describe this machine.
                    entry = tarfile.TarInfo(path.relative_to(folder).as_posix())
                    entry.size = path.stat().st_size
                    with path.open("rb") as content:
                        saved.addfile(entry, content)


if __name__ == "__main__":
    main()
