"""The results as a table."""

from collections.abc import Mapping

from rich import box
from rich.table import Column, Table

from benchmarks.engines import ENGINES
from benchmarks.measure import Result
from benchmarks.workloads import WORKLOADS

Results = Mapping[tuple[str, str], Result]  # By the names of the workload and the engine.


def table(results: Results) -> Table:
    figures = ("k events/s", "ratio", "peak MB", "busy", "run s")
    columns = ("workload", "engine", *(Column(figure, justify="right") for figure in figures), "notes")
    rows = Table(*columns, box=box.MARKDOWN)
    for (workload, engine), result in results.items():
        ratio = _ratio(results, workload, engine)
        rows.add_row(
            workload,
            engine,
            f"{result.rate / 1e3:,.0f}" if result.rate else "",
            f"{ratio:.2f}x" if ratio else "",
            f"{result.peak_resident_bytes / 1e6:,.0f}",
            f"{result.busy:.0%}",
            f"{result.seconds:.0f}",
            ", ".join(_notes(workload, engine, result)),
        )
    return rows


def _ratio(results: Results, workload: str, engine: str) -> float | None:
    """Compare with the fastest peer."""
    theirs = WORKLOADS[workload].peers_run or workload
    rates = [result.rate or 0 for (work, peer), result in results.items() if work == theirs and ENGINES[peer].is_peer]
    rate, fastest = results[workload, engine].rate, max(rates, default=0)
    return rate / fastest if rate and fastest else None


def _notes(workload: str, engine: str, result: Result) -> list[str]:
    peers_run = WORKLOADS[workload].peers_run
    notes = {
        "totals correct": result.checked,
        f"peers ran {peers_run}": peers_run,
        "TOO SHORT to be steady": result.seconds < ENGINES[engine].steady_after_seconds or not result.rate,
    }
    return [note for note, applies in notes.items() if applies]
