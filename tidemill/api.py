"""The public names, which `import tidemill as tm` gives."""

from tidemill.connectors.formats import Csv
from tidemill.errors import CodeError, DataError, PlanError, SetupError, StateError, TidemillError
from tidemill.operators.aggregators import count, max, mean, min, sum
from tidemill.stream.job import Job
from tidemill.stream.relation import Relation

__all__ = [
    "CodeError",
    "Csv",
    "DataError",
    "Job",
    "PlanError",
    "Relation",
    "SetupError",
    "StateError",
    "TidemillError",
    "count",
    "max",
    "mean",
    "min",
    "sum",
]
