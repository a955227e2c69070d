"""Hadoop Streaming's flags. They have one dash and take several values, which argparse can do and click cannot."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

import click

FLAGS = """\b
Flags:
  -input PATH...        Files, folders or globs.
  -output FOLDER        Must not exist yet.
  -mapper COMMAND       Run once for each file.
  -combiner COMMAND     Run on sorted parts of a mapper's output.
  -reducer COMMAND      Or NONE, or aggregate. [default: pass the sorted lines on]
  -numReduceTasks N     0 is map-only. [default: 1]
  -partitioner CLASS    KeyFieldBasedPartitioner.
  -file PATH...         Copy into the scripts' working folder.
  -files A,B#ALIAS      The same.
  -cmdenv NAME=VALUE    For the scripts' environment.
  -D PROPERTY=VALUE     Separators, key fields, sorting and timeout, by Hadoop's names.
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise click.UsageError(message)


def parse_flags(flags: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("-input", nargs="+", action="extend", required=True)
    parser.add_argument("-output", required=True)
    parser.add_argument("-file", nargs="+", action="extend", default=[])
    parser.add_argument("-files", "-cacheFile", action="extend", type=lambda given: given.split(","), default=[])
    parser.add_argument("-cmdenv", nargs="+", action="extend", type=_assignment, default=[])
    parser.add_argument("-D", "-jobconf", dest="properties", nargs="+", action="extend", type=_assignment, default=[])
    for flag in ("-mapper", "-combiner", "-reducer", "-numReduceTasks", "-partitioner"):
        parser.add_argument(flag)
    parser.add_argument("-lazyOutput", action="store_true")
    for flag in ("-inputformat", "-outputformat", "-io"):  # Accepted where they name the default.
        parser.add_argument(flag)
    for flag in ("-libjars", "-jt", "-fs", "-mapdebug", "-reducedebug"):  # These change no result.
        parser.add_argument(flag)
    parser.add_argument("-verbose", action="store_true")
    given, unknown = parser.parse_known_args(flags)
    if unknown:
        raise click.UsageError(f"{unknown[0]} is not supported, and the result may differ without it.")
    return given


def _assignment(given: str) -> tuple[str, str]:
    name, equals, value = given.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError("give NAME=VALUE")
    return name, value
