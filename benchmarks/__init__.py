"""Tidemill and its peers side by side. Run `python -m benchmarks` on Linux, with two cores.

`python -m benchmarks.serving` measures reads and subscriptions. `docs/benchmarks.md` has the method.

A workload is an entry in `workloads.py` and its files in `jobs/`. A peer is a module in `engines/`.
"""


class BenchmarkError(Exception):
    """The run gave no result that can be trusted."""
