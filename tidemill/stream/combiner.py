"""Holds a keyed operator's partials until the commit, and merges them early for as long as that shrinks them."""

import polars as pl

from tidemill.batch import Batch, size_of
from tidemill.operators.contract import Keyed

_WORTH_COMBINING = 8 << 20  # In bytes. With less, the cost of the call itself shows.
_REST_TURNS = 8  # How long a combiner that did not halve its input steps aside.


class Combiner:
    def __init__(self, operator: Keyed, nothing: Batch, memory: int, merges: bool) -> None:
        self._nothing, self.merges = nothing, merges
        self.size = 0  # In bytes.
        self._operator, self._worth = operator, min(_WORTH_COMBINING, memory // 128)
        self._earlier: list[Batch] = []
        self._fresh: list[Batch] = []
        self._fresh_size = self._resting = 0

    def add(self, partials: Batch) -> None:
        self._fresh.append(partials)
        self._fresh_size += (size := size_of(partials))
        self.size += size
        if self._fresh_size < self._worth:
            return
        if self._resting or not self.merges:
            self._resting -= bool(self._resting)
            self._earlier += self._fresh
        else:
            self._earlier.append(merged := self._operator.merge(pl.concat(self._fresh)))
            self._resting = _REST_TURNS if merged.height > sum(map(len, self._fresh)) // 2 else 0
            self.size += size_of(merged) - self._fresh_size
        self._fresh, self._fresh_size = [], 0

    def drain(self) -> Batch:
        """All that was added, merged if it merges."""
        waiting = pl.concat([*self._earlier, *self._fresh] or [self._nothing])
        self._earlier, self._fresh, self._fresh_size, self.size = [], [], 0, 0
        return (self._operator.merge(waiting) if self.merges else waiting).rechunk()
