"""The commands that look at a job or a file without running anything."""

import sys
from typing import BinaryIO

import click

from tidemill.cli.checking import findings_of
from tidemill.cli.diagrams import DIAGRAMS
from tidemill.cli.loading import load_job
from tidemill.cli.options import kafka_option, option, sink_option, source_option
from tidemill.cli.snippet import is_declarable, snippet
from tidemill.cli.terminal import counted, printable
from tidemill.connectors.formats import FORMATS, Csv
from tidemill.connectors.inference import infer_source
from tidemill.stream.drawing import describe_plan
from tidemill.stream.options import Options, set_up

_COLOURS = {"ok": "green", "note": "yellow", "fault": "red"}


@click.command(short_help="Find faults and unbounded state before running.")
@click.argument("job")
@kafka_option
@source_option
@sink_option
def check(job: str, kafka: str | None, sources: dict[str, str], sinks: dict[str, str]) -> None:
    """Find what would go wrong in running JOB with these options, and list the state that grows without bound.

    It decodes the first records of each file and looks for each topic. It keeps no state, creates no topic and runs
    none of the job's steps. The exit code is 1 if it finds a fault, and 0 with only notes.

    \b
    Example:
      tidemill check wordcount.py --source lines=book.txt
    """
    setup, kinds = set_up(load_job(job).plan(), Options(kafka=kafka, sources=sources, sinks=sinks)), []
    for kind, message in findings_of(setup):
        click.echo(f"{click.style(f'{kind:5}', _COLOURS[kind])}  {printable(message)}")
        kinds.append(kind)
    faults, notes = (counted(kinds.count(kind), kind) for kind in ("fault", "note"))
    click.echo(f"The job {setup.plan.name!r} has {faults} and {notes}.")
    sys.exit(int("fault" in kinds))


@click.command(short_help="Show a job's plan as text, DOT or Mermaid.")
@click.argument("job")
@option("--format", type=click.Choice(list(DIAGRAMS)), default="text", show_default=True, help="How to show it.")
def explain(job: str, format: str) -> None:
    """Show the steps of JOB: what each reads and gives, where rows are shuffled, and which queries are served.

    \b
    Examples:
      tidemill explain wordcount.py
      tidemill explain wordcount.py --format dot | dot -Tsvg > plan.svg
    """
    click.echo("\n".join(DIAGRAMS[format](describe_plan(load_job(job).plan()))))


@click.command(short_help="Write a source's schema from a file.")
@click.argument("file", type=click.File("rb"))
@option("--format", type=click.Choice(list(FORMATS)), help="The file's. [default: from its name, or its content]")
@option("--separator", metavar="CHARACTER", help="Of CSV. [default: found in the file]")
@option("--header/--no-header", default=None, help="Whether CSV names its columns. [default: found in the file]")
def infer(file: BinaryIO, format: str | None, separator: str | None, header: bool | None) -> None:
    """Print a job.stream(...) that reads FILE, or - for standard input, to paste into a job.

    It goes by the first 16 MB. Comments tell of columns whose values conflict.

    \b
    Examples:
      tidemill infer flights.csv
      gunzip -c orders.jsonl.gz | tidemill infer -
    """
    given = Csv(separator) if separator or header is not None else FORMATS.get(format or "")
    path = None if file.name == "<stdin>" else file.name
    click.echo(snippet(infer_source(path or "standard input", file, given, header, is_declarable), path))
