"""A plain frame as one side of a join."""

from dataclasses import dataclass
from hashlib import sha256

import polars as pl

from tidemill.batch import WEIGHT, Batch, no_origin, weight
from tidemill.encoding import encode_keys
from tidemill.operators.contract import Context, Fusable, Keyed, Show
from tidemill.operators.join import How


@dataclass(frozen=True, eq=False)
class JoinFrame(Fusable):
    """Each row meets the frame by itself, so there is no state."""

    one_to_one = False

    frame: pl.DataFrame
    keys: tuple[str, ...]
    how: How

    def extend(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.join(self.frame.lazy(), self.keys, how=self.how, maintain_order="left")

    def needs(self, wanted: set[str], available: set[str]) -> set[str]:
        return {*wanted, *self.keys}

    def describe(self, show: Show) -> str:
        return f"{self.how} join with {_describe(self.frame)}"


@dataclass(frozen=True, eq=False)
class Constant(Keyed):
    """Gives a frame's rows once, whatever its input. A join that shows the frame's unmatched rows needs that."""

    keys = ()
    starts_with_output = True

    frame: pl.DataFrame

    def lift(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select(WEIGHT).head(0)

    def merge(self, partials: Batch) -> Batch:
        return partials.select(weight.sum() + 1)

    def step(self, partials: Batch, context: Context) -> Batch:
        context.table.put(partials)
        return self.frame.with_columns(pl.lit(1, pl.Int64).alias(WEIGHT), no_origin)

    def needs(self, wanted: set[str], available: set[str]) -> set[str]:
        return set()

    def grows_with(self) -> str:
        return ""

    def describe(self, show: Show) -> str:
        return _describe(self.frame)


def _describe(frame: pl.DataFrame) -> str:
    rows = b"".join(encode_keys(frame, frame.columns).sort())
    return f"a frame of {frame.height:,} rows ({sha256(rows).hexdigest()[:12]})"
