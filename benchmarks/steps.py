"""The cost per row of each step, on small and large input, with even keys and with one that holds half the rows."""

import json
import math
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import click
import numpy as np
import polars as pl

from benchmarks.jobs.steps import CASES
from benchmarks.workloads import JOBS
from tests.broker.jars import CACHE, pinned

ROWS_PER_KEY = 10


def write_input(folder: Path, rows: int, skewed: bool) -> pl.DataFrame:
    random, keys = np.random.default_rng(1), max(1, rows // ROWS_PER_KEY)
    numbers = np.where(skewed & (random.random(rows) < 0.5), 0, random.integers(keys, size=rows))
    names = pl.select(key="k" + pl.int_range(keys).cast(pl.String)).with_columns(name="name of " + pl.col("key"))
    ids, values = random.integers(rows // 2 + 1, size=rows), random.integers(1_000_000, size=rows)
    events = pl.DataFrame({"id": ids, "key": names["key"].gather(numbers), "value": values, "price": values / 100})
    events.write_ndjson(folder / "events.jsonl")
    names.write_ndjson(folder / "names.jsonl")
    return events


def prepare(folder: Path, rows: int, skewed: bool, steps: list[str]) -> dict[str, float]:
    """The right result of each step. It runs in a process of its own, whose memory no job's peak inherits."""
    events = write_input(folder, rows, skewed)
    return {step: CASES[step].expected(events) for step in steps}


def run(step: str, folder: Path, cpu: int, memory: str) -> tuple[float, float, int]:
    """The result, the processor's seconds and the peak resident bytes of one run."""
    sources = ["events", *["names"] * any(word in step for word in ("join", "cogroup"))]
    command = [sys.executable, "-m", "tidemill", "run", str(JOBS / "steps.py"), "--once", "--print", "result"]
    command += ["--memory", memory]
    command += [f"--source={name}={folder / name}.jsonl" for name in sources]
    with tempfile.TemporaryFile() as errors:
        environment = {**os.environ, "STEP": step, "TMPDIR": str(folder)}
        child = subprocess.Popen([*pinned(cpu), *command], stdout=subprocess.PIPE, stderr=errors, env=environment)
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            errors.seek(0)
            raise click.ClickException(f"{step} failed:\n{errors.read().decode()}")
    return json.loads(printed)["n"] or 0, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


@click.command()
@click.option("--steps", default=",".join(CASES), metavar="NAME,...", show_default=True)
@click.option("--rows", default="100000,10000000", metavar="N,...", show_default=True)
@click.option("--keys", type=click.Choice(["even", "skewed"]), multiple=True, default=["even", "skewed"])
@click.option("--memory", default="1GB", show_default=True)
def main(steps: str, rows: str, keys: tuple[str, ...], memory: str) -> None:
    """Print microseconds of processor time per row, less start-up, and the peak memory."""
    cpu = max(os.sched_getaffinity(0))
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="benchmark-") as scratch:
        folder = Path(scratch)
        write_input(folder, 1, skewed=False)
        start_up = min(run("chain", folder, cpu, memory)[1] for _ in range(3))
        for spread in keys:
            for count in map(int, rows.split(",")):
                with ProcessPoolExecutor(1, get_context("spawn")) as apart:
                    expected = apart.submit(prepare, folder, count, spread == "skewed", steps.split(",")).result()
                for step, right in expected.items():
                    result, seconds, peak = run(step, folder, cpu, memory)
                    if not math.isclose(result, right, rel_tol=0.02 if "approx" in step else 1e-9):
                        raise click.ClickException(f"{step} gave {result}, where {right} is right.")
                    cost = (seconds - start_up) / count * 1e6
                    click.echo(f"{step:22}{spread:8}{count:>12,} rows {cost:8.2f} µs/row {peak / 1e6:7,.0f} MB")


if __name__ == "__main__":
    main()
