"""The results as a table."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from rich import box
from rich.table import Table


class Finding(NamedTuple):
    what: str
    result: str
    target: str = ""
    met: bool | None = None
    notes: str = ""


def latencies(what: str, seconds: Sequence[float], notes: str, p99_under_ms: int | None = None) -> Finding:
    median, p99, worst = np.percentile(seconds, [50, 99, 100]) * 1000
    result, notes = f"p50 {median:,.1f} ms, p99 {p99:,.1f} ms", f"{notes}; worst {worst:,.0f} ms"
    if p99_under_ms is None:
        return Finding(what, result, notes=notes)
    return Finding(what, result, f"p99 under {p99_under_ms} ms", bool(p99 < p99_under_ms), notes)


def table(findings: Iterable[Finding]) -> Table:
    rows = Table("measure", "target", "result", "met", "notes", box=box.MARKDOWN)
    for each in findings:
        rows.add_row(each.what, each.target, each.result, {True: "yes", False: "NO", None: ""}[each.met], each.notes)
    return rows
