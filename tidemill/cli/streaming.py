"""`tidemill streaming`: Hadoop Streaming's command line, on local files. It leaves all of its output or none."""

import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from tidemill.cli import logs
from tidemill.cli.counters import tell_counters
from tidemill.cli.streaming_files import input_files, local, ship
from tidemill.cli.streaming_flags import FLAGS, parse_flags
from tidemill.cli.streaming_settings import Settings
from tidemill.cli.streaming_tasks import Tasks
from tidemill.cli.terminal import counted
from tidemill.errors import SetupError


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}, epilog=FLAGS)
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def streaming(context: click.Context, flags: Sequence[str]) -> None:
    """Run Hadoop Streaming scripts on files, with that tool's flags.

    \b
    Example:
      tidemill streaming -input logs -output counts -mapper mapper.py -reducer reducer.py
    """
    if not flags or flags[0] in ("-h", "-help", "-info"):
        click.echo(context.get_help())
        return
    logs.start("warning", 0)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that it cleans up.
    began, given = time.monotonic(), parse_flags(flags)
    settings, output = Settings(given), Path(local(given.output))
    files = input_files(given.input, settings.is_recursive)
    try:
        with _creating(output) as parts, tempfile.TemporaryDirectory(prefix="tidemill-") as scratch:
            folder = ship([*given.file, *given.files], Path(scratch, "work"))
            counters = Tasks(settings, folder, Path(scratch), parts).run(files)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise SetupError(f"{place}{error.strerror or error}. Check the paths, and the room in TMPDIR.") from None
    tell_counters(counters)
    logs.tell(f"Read {counted(len(files), 'file')} and wrote {output}, in {time.monotonic() - began:.1f} s.")


@contextmanager
def _creating(output: Path) -> Iterator[Path]:
    """A hidden folder beside it, which takes its name once all is written."""
    if os.path.lexists(output):
        raise SetupError(f"The output {output} exists already. Delete it, or choose another -output.")
    output.parent.mkdir(parents=True, exist_ok=True)
    hidden = Path(tempfile.mkdtemp(prefix=".tidemill-", dir=output.parent))
    try:
        (parts := hidden / "parts").mkdir()
        yield parts
        (parts / "_SUCCESS").touch()
        parts.rename(output)
    finally:
        shutil.rmtree(hidden, ignore_errors=True)
