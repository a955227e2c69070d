"""A program that stands for a mapper, a combiner or a reducer: how it is found and run, and what its failure says."""

import os
import shlex
import shutil
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import timedelta

from tidemill.connectors.piping import Stalled, exchange, started
from tidemill.connectors.reporter import Reporter
from tidemill.durations import milliseconds
from tidemill.errors import CodeError, PlanError


@dataclass(frozen=True, eq=False)
class Command:
    arguments: tuple[str, ...] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    timeout: float | None  # In seconds.
    folder: str | None = None  # Where it runs, if not here.
    may_fail: bool = False  # Whether any exit code will do.

    @property
    def name(self) -> str:
        """The program, and an interpreter's script. Other arguments may hold secrets."""
        scripts = [each for each in self.arguments[1:2] if os.path.isfile(os.path.join(self.folder or "", each))]
        return " ".join([self.arguments[0], *scripts])

    def __repr__(self) -> str:
        return f"tm.command({self.name!r})"

    def run(self, role: str, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """One process, fed these bytes. Its output comes in pieces that end anywhere."""
        reporter, env = Reporter(self.name), {**os.environ, **self.env}
        with ExitStack() as stack:
            try:
                arguments = [*self._program(env), *self.arguments[1:]]
                process = stack.enter_context(started(arguments, env, self.folder))
            except OSError as error:
                raise CodeError(
                    f"The {role} {self.name} cannot be started: {error.filename or self.name}: {error.strerror}. "
                    f"Check its path, from {os.getcwd()}, and its #! line, or name its interpreter before it."
                ) from None
            try:
                yield from exchange(process, blocks, reporter, self.timeout)
            except Stalled:
                cause = f"made no progress for {self.timeout:g} s, and was killed"
                way_out = "Fix it, have it print reporter:status: lines while it works, or raise its timeout."
            else:
                if process.returncode == 0 or self.may_fail:
                    return
                cause, way_out = _ending(process.returncode), "Fix it and start again."
        said = ["Its standard error ended with:", *(f"  {line}" for line in reporter.tail)] if reporter.tail else []
        raise CodeError("\n".join([f"The {role} {self.name} {cause}.", *said, way_out]))

    def _program(self, env: Mapping[str, str]) -> list[str]:
        """As in Hadoop, a script is looked for in the working folder before the PATH, and needs no executable bit."""
        name = self.arguments[0]
        candidates = (os.path.join(self.folder or "", name), name, shutil.which(name, path=env.get("PATH")) or "")
        for path in map(os.path.abspath, filter(os.path.isfile, candidates)):
            with open(path, "rb") as file:
                first = file.readline(1024)
            if first.startswith(b"#!"):
                return [*map(os.fsdecode, first[2:].strip().split(maxsplit=1)), path]
            if path.endswith(".py"):
                return [sys.executable, path]
            if os.access(path, os.X_OK) or os.sep in name:
                return [path]
        return [name]


def command(
    program: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    env: Mapping[str, str] | None = None,
    timeout: str | timedelta | float | None = "60s",
) -> Command:
    """A Hadoop Streaming script, for `map_reduce`. A string is split into words as by a shell, but no shell runs it.

    `env` adds to its environment. It fails if it makes no progress for `timeout`: a duration, seconds, or None.
    """
    if isinstance(timeout, str | timedelta):
        timeout = milliseconds(timeout) / 1000
    if timeout is not None and not (type(timeout) in (int, float) and timeout > 0):
        raise PlanError(f"command: timeout is a duration such as '5m', or None for no limit, not {timeout!r}.")
    if not isinstance(env, Mapping | None) or not all(
        _is_word(name) and _is_word(value) and "=" not in name for name, value in (env or {}).items()
    ):
        raise PlanError("command: env takes a dict of text to text, as in env={'LANG': 'C'}.")
    return Command(_words(program), dict(env or {}), timeout)


def _words(program: object) -> tuple[str, ...]:
    try:
        given = shlex.split(program) if isinstance(program, str) else program
    except ValueError as error:
        raise PlanError(f"A command cannot be split into words: {error}. Check its quotes.") from None
    parts = given if isinstance(given, list | tuple) else [given]
    words = tuple(os.fspath(each) if isinstance(each, os.PathLike) else each for each in parts)
    if not (words and words[0] and all(map(_is_word, words))):
        raise PlanError("A command is a program and its arguments, as in './mapper.py -v' or ['awk', '{print $1}'].")
    return tuple(map(str, words))


def _is_word(given: object) -> bool:
    return isinstance(given, str) and "\0" not in given


def _ending(code: int) -> str:
    return f"exited with code {code}" if code > 0 else f"was ended by signal {-code} ({signal.strsignal(-code)})"
