"""The public names, which `import tidemill as tm` gives."""

from tidemill.blocking import Client
from tidemill.client import AsyncClient, Change
from tidemill.connectors.formats import Csv
from tidemill.errors import CodeError, DataError, PlanError, SetupError, StateError, TidemillError, Unreachable
from tidemill.operators.aggregators import count, max, mean, min, sum
from tidemill.starting import start
from tidemill.stream.job import Job
from tidemill.stream.relation import Relation

__all__ = [
    "AsyncClient",
    "Change",
    "Client",
    "CodeError",
    "Csv",
    "DataError",
    "Job",
    "PlanError",
    "Relation",
    "SetupError",
    "StateError",
    "TidemillError",
    "Unreachable",
    "count",
    "max",
    "mean",
    "min",
    "start",
    "sum",
]
