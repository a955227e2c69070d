"""The list of commands, and how a failure ends one."""

import sys
from importlib import import_module
from typing import Any

import click

from tidemill.cli import logs
from tidemill.errors import TidemillError

_MODULES = {
    **dict.fromkeys(("run", "reset"), "operating"),
    **dict.fromkeys(("get", "watch", "status", "sync"), "reading"),
    "send": "sending",
    "streaming": "streaming",
    **dict.fromkeys(("check", "explain", "infer"), "inspecting"),
}


class _Commands(click.Group):
    """Each is loaded when it is used, so that reading a row does not wait for RocksDB and the server."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"tidemill.cli.{_MODULES[cmd_name]}"), cmd_name) if cmd_name in _MODULES else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TidemillError as error:
            logs.tell_failure(str(error))
            sys.exit(1)
        except click.UsageError as error:
            if not logs.are_json():
                raise
            logs.tell_failure(error.format_message())
            sys.exit(error.exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="tidemill")
def tidemill() -> None:
    """Continuous MapReduce: results that stay current as records arrive.

    \b
    Examples:
      tidemill run wordcount.py --source lines=app.log
      tidemill watch counts --order n.desc
    """


def run_command() -> None:
    tidemill(prog_name="tidemill")
