"""The results as a table."""

from collections.abc import Mapping

from rich import box
from rich.table import Column, Table

from benchmarks.engines import ENGINES
from benchmarks.measure import Result
from benchmarks.workloads import FAMILIES, WORKLOADS

Results = Mapping[tuple[str, str], Result]  # By the names of the workload and the engine.


def table(results: Results) -> Table:
    figures = ("k events/s", *(f"vs {family}" for family in FAMILIES), "peak MB", "busy", "run s")
    columns = ("workload", "engine", *(Column(figure, justify="right") for figure in figures), "notes")
    rows = Table(*columns, box=box.MARKDOWN)
    for (workload, engine), result in results.items():
        ratios = [_ratio(results, workload, engine, family) for family in FAMILIES]
        rows.add_row(
            workload,
            engine,
            f"{result.rate / 1e3:,.0f}" if result.rate else "",
            *(f"{ratio:.2f}x" if ratio else "" for ratio in ratios),
            f"{result.peak_resident_bytes / 1e6:,.0f}",
            f"{result.busy:.0%}",
            f"{result.seconds:.0f}",
            ", ".join(_notes(workload, engine, result)),
        )
    return rows


def _ratio(results: Results, workload: str, engine: str, family: str) -> float | None:
    """Compare with the fastest peer of the family."""
    theirs = WORKLOADS[workload].peers_run.get(family)
    rates = [
        each.rate or 0 for (work, peer), each in results.items() if (work, ENGINES[peer].family) == (theirs, family)
    ]
    rate, fastest = results[workload, engine].rate, max(rates, default=0)
    return rate / fastest if rate and fastest else None


def _notes(workload: str, engine: str, result: Result) -> list[str]:
    peers_run = WORKLOADS[workload].peers_run.items()
    notes = {
        "totals correct": result.checked,
        "not exactly-once": not ENGINES[engine].transactional,
        **{f"{family} ran {theirs}": theirs != workload for family, theirs in peers_run},
        "TOO SHORT to be steady": result.seconds < ENGINES[engine].steady_after_seconds or not result.rate,
    }
    return [note for note, applies in notes.items() if applies]
