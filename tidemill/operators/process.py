"""A function with state and timers of its own, for each key."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import polars as pl

from tidemill.batch import HASH, SLOT, WEIGHT, Batch, no_origin
from tidemill.durations import milliseconds
from tidemill.layout import Layout
from tidemill.operators.calling import as_rows, by_slot, for_each_key, key_values, rows_with_slots
from tidemill.operators.contract import MAIN, Context, Keyed, Show, Table
from tidemill.operators.groups import grouped
from tidemill.operators.python import spell_columns
from tidemill.packing import pack, unpack
from tidemill.rows import RowType, to_dicts

_STATE, _DUE, _ALARMS = "_state", "_due", "alarms"
_EPOCH = datetime.fromtimestamp(0, UTC)
_ALARMS_PER_SHARD = 4096  # In one step.


class State:
    """A key's own. `value` may be any plain data, and may be changed in place; None frees it."""

    __slots__ = ("_expires", "_now", "_timers", "timer", "value")

    def __init__(self, now: int, value: Any = None, timers: dict[str, int] | None = None, expires: int | None = None):
        self.value = value
        self.timer: str | None = None  # The name of the one that is firing.
        self._now, self._timers, self._expires = now, timers or {}, expires

    @property
    def now(self) -> datetime:
        """The wall clock. A test's driver sets it."""
        return _EPOCH + timedelta(milliseconds=self._now)

    def set_timer(
        self, name: str, at: datetime | timedelta | str | float, clock: Literal["event", "wall"] = "event"
    ) -> None:
        """Replace the timer of this name. `at` is a time, seconds since 1970, or a duration from now such as "5m"."""
        if clock != "wall":
            raise ValueError("this stream has no event time, so give the timer clock='wall'")
        if not isinstance(name, str):
            raise TypeError(f"a timer's name is text, not {name!r}")
        if isinstance(at, datetime):
            due = -((_EPOCH - at.replace(tzinfo=at.tzinfo or UTC)) // timedelta(milliseconds=1))
        else:
            due = math.ceil(at * 1000) if isinstance(at, int | float) else self._now + milliseconds(at)
        if not abs(due) < 1 << 62:
            raise ValueError(f"{at!r} is too far away for a timer")
        # One that sets itself again for the past must not keep the step from ending.
        self._timers[name] = max(due, self._now + (self.timer is not None))

    def cancel_timer(self, name: str) -> None:
        self._timers.pop(name, None)

    def _fire_next(self) -> bool:
        """Take the first timer that is due, unless the state has expired before it."""
        due, name = min(((due, name) for name, due in self._timers.items()), default=(math.inf, None))
        if self._expires is not None and self._expires <= self._now and self._expires < due:
            self.value, self._timers, self._expires = None, {}, None
        self.timer = name if name in self._timers and due <= self._now else None
        return self.timer is not None and self._timers.pop(self.timer) is not None

    def _stored(self) -> tuple[bytes | None, int | None]:
        """Its bytes, and when it must next be looked at."""
        if self.value is None and not self._timers:
            return None, None
        times = [*self._timers.values(), *([] if self._expires is None else [self._expires])]
        try:
            return pack([self.value, self._timers, self._expires]), min(times, default=None)
        except (TypeError, ValueError) as error:
            raise TypeError(f"in state.value, {error}") from None


@dataclass(frozen=True, eq=False)
class Process(Keyed):
    """Each key has one alarm, in a table ordered by time. It may ring early, so that most calls need not move it."""

    combines = False
    heft = 4

    keys: tuple[str, ...]
    names: tuple[str, ...]  # Of the keys, as the job has them.
    columns: tuple[str, ...]
    function: Callable[[Any, list[dict[str, Any]], State], Any]
    output: RowType
    ttl: int | None

    def merge(self, partials: Batch) -> Batch:
        return partials

    def layouts(self, partials: pl.Schema) -> Mapping[str, Layout]:
        alarm = {**{name: partials[name] for name in self.keys}, _DUE: pl.Int64(), WEIGHT: pl.Int64()}
        return {
            MAIN: Layout(pl.Schema({**alarm, _STATE: pl.Binary()}), self.keys),
            _ALARMS: Layout(pl.Schema(alarm), self.keys, {_DUE: False}, by_shard=True),
        }

    def due(self, tables: Mapping[str, Table]) -> int | None:
        times = tables[_ALARMS].earliest(1)[_DUE].to_list()
        return max(1, min(times)) if times else None

    def step(self, partials: Batch, context: Context) -> Batch:
        alarms, now = context.tables[_ALARMS], context.now
        if (self.due(context.tables) or math.inf) <= now:
            rung = alarms.earliest(_ALARMS_PER_SHARD).filter(pl.col(_DUE) <= now).select(*self.keys, pl.col(WEIGHT) * 0)
            partials = pl.concat([partials, context.table.place(rung)], how="diagonal").sort(HASH, maintain_order=True)
        groups, partials = grouped(partials, self.keys)
        stored = context.table.get(groups)
        keys = groups.select([pl.col(key).alias(name) for key, name in zip(self.keys, self.names, strict=True)] or HASH)
        partials = partials.filter(pl.col(WEIGHT) > 0)
        rows = by_slot(to_dicts(partials[list(self.columns)]), partials[SLOT], groups.height)
        states = [State(now) for _ in rows]
        for slot, packed in stored[[SLOT, _STATE]].iter_rows():
            states[slot] = State(now, *unpack(packed))

        given = self._call(keys, rows, states, now)
        packed, times = (
            zip(*for_each_key(State._stored, [(state,) for state in states], keys), strict=True) if states else ((), ())
        )
        old = pl.repeat(None, groups.height, dtype=pl.Int64, eager=True).scatter(stored[SLOT], stored[_DUE])
        wanted = pl.lit(pl.Series(times, dtype=pl.Int64))
        new = pl.when(old > now, wanted >= old).then(old).otherwise(wanted).alias(_DUE)
        after = groups.with_columns(new, pl.Series(_STATE, packed, pl.Binary))
        context.table.put(after.with_columns(pl.col(_STATE).is_not_null().cast(pl.Int64).alias(WEIGHT)))
        moved = after[_DUE].ne_missing(old)
        for due, weight in ((old, 0), (after[_DUE], 1)):
            changed = groups.with_columns(due.alias(_DUE), pl.lit(weight, pl.Int64).alias(WEIGHT)).filter(
                moved & due.is_not_null()
            )
            alarms.put(alarms.place(changed))
        return (
            rows_with_slots(given, self.output, keys)
            .drop(SLOT)
            .with_columns(pl.lit(1, pl.Int64).alias(WEIGHT), no_origin)
        )

    def _call(self, keys: pl.DataFrame, rows: list[list[Any]], states: list[State], now: int) -> list[list[Any]]:
        """A key's due timers fire in order, and then it gets its rows. Keys take their turns together."""
        values = key_values(keys) if self.keys else [()] * keys.height
        given: list[list[Any]] = [[] for _ in rows]
        turn = list(range(len(rows)))
        while turn := [slot for slot in turn if states[slot]._fire_next() or rows[slot]]:
            calls = []
            for slot in turn:
                state = states[slot]
                calls.append((values[slot], rows[slot] if state.timer is None else [], state))
                if state.timer is None:
                    rows[slot], state._expires = [], self.ttl and now + self.ttl
            for slot, result in zip(turn, for_each_key(self.function, calls, keys.gather(turn), as_rows), strict=True):
                given[slot] += result
            turn = [slot for slot in turn if rows[slot] or states[slot]._timers]
        return given

    def grows_with(self) -> str:
        return (
            f"each distinct {', '.join(self.names)} that keeps a value; set a ttl" if self.keys and not self.ttl else ""
        )

    def describe(self, show: Show) -> str:
        return f"process by {', '.join(self.names)} to {spell_columns(self.output.schema)}"
