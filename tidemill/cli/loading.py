"""Finds the job in a user's file."""

import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType

from tidemill.batch import CODE_ERRORS
from tidemill.errors import PlanError, SetupError, TidemillError
from tidemill.stream.checks import first_line
from tidemill.stream.failures import users_line
from tidemill.stream.job import Job


def load_job(target: str) -> Job:
    """`target` is FILE, or FILE:VARIABLE where the file makes several jobs."""
    file, _, variable = target.rpartition(":") if ":" in target and not Path(target).exists() else (target, "", "")
    try:
        source = Path(file).read_bytes()
    except OSError as error:
        raise SetupError(f"The job's file {file} cannot be read: {error.strerror}. Check the path.") from None
    module = sys.modules["__tidemill_job__"] = ModuleType("__tidemill_job__")
    module.__file__ = file
    sys.path.insert(0, str(Path(file).resolve().parent))
    try:
        with redirect_stdout(sys.stderr):  # Standard output is for results.
            exec(compile(source, file, "exec"), vars(module))
    except SyntaxError as error:
        raise PlanError("".join(traceback.format_exception_only(error)).strip()) from None
    except CODE_ERRORS as error:
        cause = error if isinstance(error, TidemillError) else f"{type(error).__name__}: {first_line(error)}"
        raise PlanError(f"{users_line(error) or file}: {cause}") from None

    jobs = {value: name for name, value in vars(module).items() if isinstance(value, Job) and variable in ("", name)}
    if not jobs:
        raise PlanError(f"{target} has no job. Make one at the top level of the file, as in job = tm.Job('name').")
    if len(jobs) > 1:
        raise PlanError(
            f"{file} has several jobs. Choose one: {', '.join(f'{file}:{name}' for name in jobs.values())}."
        )
    return next(iter(jobs))
