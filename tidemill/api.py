"""The public names, which `import tidemill as tm` gives."""

from tidemill.blocking import Client
from tidemill.client import AsyncClient, Change
from tidemill.connectors.command import command
from tidemill.connectors.formats import Csv, Debezium
from tidemill.errors import CodeError, DataError, PlanError, SetupError, StateError, TidemillError, Unreachable
from tidemill.operators.aggregators import (
    all,
    any,
    collect,
    count,
    first,
    last,
    max,
    max_by,
    mean,
    min,
    min_by,
    n_unique,
    quantile,
    std,
    sum,
    var,
)
from tidemill.operators.custom import Aggregator
from tidemill.operators.process import State
from tidemill.operators.sketches import approx_n_unique, approx_quantile
from tidemill.starting import start
from tidemill.stream.job import Job
from tidemill.stream.relation import Relation

__all__ = [
    "Aggregator",
    "AsyncClient",
    "Change",
    "Client",
    "CodeError",
    "Csv",
    "DataError",
    "Debezium",
    "Job",
    "PlanError",
    "Relation",
    "SetupError",
    "State",
    "StateError",
    "TidemillError",
    "Unreachable",
    "all",
    "any",
    "approx_n_unique",
    "approx_quantile",
    "collect",
    "command",
    "count",
    "first",
    "last",
    "max",
    "max_by",
    "mean",
    "min",
    "min_by",
    "n_unique",
    "quantile",
    "start",
    "std",
    "sum",
    "var",
]
