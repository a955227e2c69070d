"""Errors, split by who must act. Each message gives the place, the cause and the way out."""


class TidemillError(Exception):
    """The job cannot go on until someone acts."""


class PlanError(TidemillError):
    """The job is wrong as written; running it again cannot help."""


class SetupError(TidemillError):
    """An option, a file, a topic or a broker is not what the job needs."""


class DataError(TidemillError):
    """The records are not what the job says they are."""


class CodeError(TidemillError):
    """A function or an expression of the job failed on a record."""


class StateError(TidemillError):
    """Stored state is damaged, or belongs to another job or input."""


class Unavailable(Exception):
    """A passing fault. A worker recovers from it by itself; a reader asks again."""
