"""Errors, split by who must act. Each message gives the place, the cause and the way out."""

from collections.abc import Mapping
from typing import TypeVar

Named = TypeVar("Named")


class TidemillError(Exception):
    """The job cannot go on until someone acts."""


class PlanError(TidemillError):
    """The job is wrong as written; running it again cannot help."""


class SetupError(TidemillError):
    """An option, a file, a topic or a broker is not what the job needs."""


class UnknownName(SetupError):
    """The job has no source or query of that name."""


class Unreachable(SetupError):
    """A client has waited for the job in vain."""


class DataError(TidemillError):
    """The records are not what the job says they are."""


class CodeError(TidemillError):
    """A function or an expression of the job failed on a record."""


class StateError(TidemillError):
    """Stored state is damaged, or belongs to another job or input."""


class Unavailable(Exception):
    """A passing fault. A worker recovers from it by itself; a reader asks again."""


def named(kind: str, name: str, known: Mapping[str, Named]) -> Named:
    if name not in known:
        raise UnknownName(f"The job has no {kind} {name!r}. It has: {', '.join(known)}.")
    return known[name]
