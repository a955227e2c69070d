"""Lengths of time, as users write them."""

import re
from datetime import timedelta

from tidemill.errors import PlanError

_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_PART = r"(\d+)(ms|s|m|h|d|w)"


def milliseconds(duration: str | timedelta) -> int:
    if isinstance(duration, timedelta) and duration >= timedelta():
        return -(-duration // timedelta(milliseconds=1))
    if not isinstance(duration, str) or not re.fullmatch(f"({_PART})+", duration):
        raise PlanError(f"{duration!r} is no duration. Write one such as '30s', '10m', '1h30m' or '7d'.")
    return sum(int(number) * _MILLISECONDS[unit] for number, unit in re.findall(_PART, duration))
