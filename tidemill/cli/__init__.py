"""The `tidemill` command."""

import os


def main() -> None:
    # Polars reads these when it is imported. By default it gives memory back after half a second, and every commit
    # then faults the same pages in again, which costs a fifth of the rate on large state. One arena lets threads
    # use what others have freed.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:3000,muzzy_decay_ms:0,narenas:1")
    os.environ.setdefault("POLARS_THP", "1")
    from tidemill.cli.commands import run_command

    run_command()
