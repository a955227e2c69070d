"""The options that commands share. Each option can also be set as a TIDEMILL_ variable."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

DEFAULT_LISTEN = "127.0.0.1:7070"

Command = TypeVar("Command", bound=Callable[..., Any])


def option(flag: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    variable = f"TIDEMILL_{flag[2:].partition('/')[0].upper().replace('-', '_')}"
    return click.option(flag, *names, envvar=variable, show_envvar=True, **settings)


def file_option(flag: str, help: str) -> Callable[[Command], Command]:
    return option(flag, type=click.Path(path_type=Path), metavar="FILE", help=help)


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for each in reversed(options):
            command = each(command)
        return command

    return add


class Pairs(click.types.StringParamType):
    """NAME=VALUE, of which one variable may hold several."""

    def split_envvar_value(self, rv: str) -> Sequence[str]:
        return re.split(r"\s+(?=[\w.-]+=)", rv.strip())  # A value may have spaces.


def _locations(context: click.Context, parameter: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    locations: dict[str, str] = {}
    for name, _, location in (each.partition("=") for each in given):
        if not location or name in locations:
            raise click.BadParameter(
                f"give {parameter.metavar}, once for each name. For several files, use a quoted glob."
            )
        locations[name] = os.path.expanduser(location)
    return locations


def _locations_option(flag: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return option(flag, f"{flag[2:]}s", metavar=metavar, multiple=True, type=Pairs(), callback=_locations, help=help)


kafka_option = option("--kafka", metavar="HOST:PORT", help="Kafka's brokers. Without them the job runs embedded.")
state_option = option(
    "--state", type=click.Path(file_okay=False, path_type=Path), help="Where state is kept. [default: .tidemill]"
)
source_option = _locations_option("--source", "NAME=LOCATION", "A file, folder, glob, - or kafka:TOPIC.")
sink_option = _locations_option("--sink", "QUERY=kafka:TOPIC", "Write a query's changes to a topic.")
token_option = option("--token", metavar="SECRET", help="The secret that HTTP requests must carry.")

# The arguments of a client.
client_options = together(
    option(
        "--url",
        metavar="URL",
        default=f"http://{DEFAULT_LISTEN}",
        show_default=True,
        help="Any worker of the job, or several with commas, of which the next is tried when one fails.",
    ),
    token_option,
    file_option("--tls-ca", "The issuer of the job's certificate, if the system does not know it."),
)
