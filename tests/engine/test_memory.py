"""State may be far larger than memory. The job runs in a process of its own, which measures itself."""

import subprocess
import sys

SCRIPT = """
import resource, sys
from pathlib import Path

import polars as pl

import tidemill as tm
from tests.engine.driver import Driver

def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))

job = tm.Job("memory")
rows = job.stream("rows", {"n": int}).select(key=pl.format("{}" + "x" * 2000, "n"))
job.query("counts", rows.group_by("key").reduce(n=tm.count()))
with Driver(job, Path(sys.argv[1]), memory=16 << 20) as driver:
    for turn in range(150):
        driver.send("rows", [b'{"n": %d}' % n for n in range(turn * 1000, (turn + 1) * 1000)])
        if turn == 30:
            early = peak_megabytes()
    assert driver.rows("counts", key="eq.0" + "x" * 2000) == [("0" + "x" * 2000, 1)]
print(peak_megabytes() - early)
"""


def test_resident_memory_stays_bounded_with_long_text_keys(tmp_path, pytestconfig):
    """240 MB of keys pass after the first measurement."""
    command = [sys.executable, "-c", SCRIPT, tmp_path]
    growth = subprocess.run(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, check=True).stdout
    assert float(growth) < 100
