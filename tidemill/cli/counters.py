"""Shows what scripts have counted."""

from collections.abc import Mapping
from itertools import groupby

from tidemill.cli import logs


def tell_counters(counters: Mapping[str, int]) -> None:
    named = sorted((*name.split(","), value) for name, value in counters.items())
    lines = ["Counters:"]
    for group, own in groupby(named, lambda each: each[0]):
        lines += [f"  {group}", *(f"    {name}={value}" for _, name, value in own)]
    if named:
        logs.tell("\n".join(lines))
