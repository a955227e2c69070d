"""Tidemill and its peers side by side, with exactly-once on. Run `python -m benchmarks` on Linux, with two cores.

The method:

- A backlog of JSON events (121 bytes, six fields, no Kafka key) waits on 4 partitions, in 16 KiB batches.
- The backlog is read through before each run, so that every engine finds it in the page cache.
- Each engine counts and sums by key, and commits its results to Kafka about once a second.
- The engine is pinned to one core. The broker and the observer share another.
- Every 10,000th event of a partition has the marker key, so that key's committed count tells how far the engine has
  got. The time of a commit is the one that the broker wrote into its commit record.
- The rate is taken over the last 60% of a run of 20 to 70 s, which leaves out start-up and most JIT warm-up.
- Tidemill then reads on to the end. Whenever an engine has read the whole backlog, its last committed result for every
  key is compared with totals computed by NumPy.
- Peers run with their best known settings, and the ratio is against the fastest of them.

These are single runs, so only the ratios within one run carry over to another machine.

A workload is an entry in `workloads.py` and its files in `jobs/`. A peer is a module in `engines/`.
"""


class BenchmarkError(Exception):
    """The run gave no result that can be trusted."""
