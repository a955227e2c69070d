"""The plan as its author wrote it: one step for each call in the job, however many nodes that took."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from tidemill.operators.contract import Keyed
from tidemill.stream.node import RESERVED, Call, Node, Source


@dataclass(frozen=True)
class JobStep:
    number: int
    nodes: tuple[Node, ...]  # The last one's batches are the step's output.
    inputs: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.nodes[-1].call.name

    @property
    def site(self) -> str:
        return self.nodes[-1].call.site.rpartition("/")[2]

    @property
    def source(self) -> str | None:
        """The one that it reads itself."""
        return next((node.operator.name for node in self.nodes if isinstance(node.operator, Source)), None)

    @property
    def columns(self) -> dict[str, pl.DataType]:
        return {name: dtype for name, dtype in self.nodes[-1].schema.items() if name not in RESERVED}

    @property
    def detail(self) -> str:
        told = [node for node in self.nodes if isinstance(node.operator, Keyed)] or self.nodes
        return told[-1].operator.describe(str)[:300]

    @property
    def grows_with(self) -> list[str]:
        causes = (node.operator.grows_with() for node in self.nodes if isinstance(node.operator, Keyed))
        return list(dict.fromkeys(filter(None, causes)))


def steps_of(nodes: Sequence[Node]) -> Mapping[Node, JobStep]:
    """`nodes` are in order, each after its inputs."""
    calls: dict[Call, list[Node]] = {}
    for node in nodes:
        calls[node.call] = [*calls.pop(node.call, ()), node]
    numbers = {call: number for number, call in enumerate(calls, start=1)}
    steps: dict[Node, JobStep] = {}
    for call, own in calls.items():
        inputs = dict.fromkeys(numbers[each.call] for node in own for each in node.inputs if each.call is not call)
        steps |= dict.fromkeys(own, JobStep(numbers[call], tuple(own), tuple(inputs)))
    return steps
