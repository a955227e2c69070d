"""The `tidemill` command."""

from tidemill.cli.commands import main

__all__ = ["main"]
