"""Spreads shards over workers: evenly by input partitions, then by count, moving as few as it can."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence


def assign(loads: Sequence[int], held: Mapping[str, Collection[int]]) -> dict[str, list[int]]:
    """`loads` has each shard's number of input partitions, and `held` the shards that each worker has on disk."""
    owned: dict[str, list[int]] = {worker: [] for worker in sorted(held)}
    claims = Counter(shard for shards in held.values() for shard in shards)
    for load in sorted(set(loads), reverse=True):
        # Each keeps first what only it has, which leaves a worker that was away the shards that it still has.
        free = sorted((shard for shard, each in enumerate(loads) if each == load), key=claims.__getitem__)
        had = {worker: [shard for shard in free if shard in held[worker]] for worker in owned}
        quotas = dict.fromkeys(owned, 0)
        for _ in free:
            quotas[min(owned, key=lambda worker: _burden(owned[worker], quotas[worker], had[worker], load, loads))] += 1
        for preferred in (had, dict.fromkeys(owned, tuple(free))):
            for worker, quota in quotas.items():
                taken = [shard for shard in preferred[worker] if shard in free][:quota]
                owned[worker] += taken
                quotas[worker] -= len(taken)
                free = [shard for shard in free if shard not in taken]
    return {worker: sorted(shards) for worker, shards in owned.items()}


def _burden(owned: list[int], promised: int, had: list[int], load: int, loads: Sequence[int]) -> tuple[int, int, int]:
    """Who has the least takes the next shard of this load; among equals, who would keep one."""
    partitions = sum(loads[shard] for shard in owned) + promised * load
    return (partitions if load else 0, len(owned) + promised, promised - len(had))
