"""How a job is run, and where that puts each source and sink."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from tidemill.batch import DELETED
from tidemill.clock import Clock, now
from tidemill.connectors.files import matching_files
from tidemill.connectors.formats import Debezium, Format, Json, Text, format_of
from tidemill.connectors.formats.values import Values
from tidemill.connectors.records import METADATA
from tidemill.errors import SetupError, named
from tidemill.schema import LINE, RECORD
from tidemill.stream.node import Node, Source
from tidemill.stream.plan import Plan

DEFAULT_SHARDS = 16
MAX_SHARDS = 1024
LEAST_MEMORY = 16 << 20
DEFAULT_STATE = Path(".tidemill")
_KAFKA = "kafka:"


@dataclass(frozen=True)
class Options:
    kafka: str | None = None
    sources: Mapping[str, Any] = field(default_factory=dict)  # A location, or Python values.
    sinks: Mapping[str, str] = field(default_factory=dict)
    state: Path | None = None
    worker: int = 0  # Which of the workers that share the state directory this is.
    shards: int | None = None
    memory: int = 1 << 30
    replication: int | None = None
    once: bool = False
    printed: str | None = None
    clock: Clock = now

    @property
    def keeps_state(self) -> bool:
        return bool(self.state or self.kafka or not self.once)

    def __post_init__(self) -> None:
        if self.shards is not None and not 1 <= self.shards <= MAX_SHARDS:
            raise SetupError(f"A job has 1 to {MAX_SHARDS:,} shards, not {self.shards}.")

    def require_shards(self, existing: int) -> None:
        if self.shards not in (None, existing):
            raise SetupError(
                f"The job's state has {existing} shards, not {self.shards}. Leave --shards out, "
                "or rebuild the state with `tidemill reset`."
            )


@dataclass(frozen=True)
class Input:
    """A source, as this run reads it."""

    source: Source
    node: Node
    location: Any  # A topic under Kafka. Otherwise a path, "-", Python values, or None for posts.
    format: Format

    @property
    def fields(self) -> pl.Schema:
        """The declared columns that come from the records themselves."""
        return pl.Schema({name: dtype for name, dtype in self.node.schema.items() if name not in (*METADATA, DELETED)})

    @property
    def field_names(self) -> list[str]:
        return [name for name in self.fields if name != RECORD]


@dataclass(frozen=True)
class Setup:
    """A plan with its options, checked against each other."""

    plan: Plan
    options: Options
    inputs: Mapping[str, Input]
    sinks: Mapping[str, str]  # The topic of each query that has a sink.


def set_up(plan: Plan, options: Options) -> Setup:
    inputs = inputs_of(plan, options)
    return Setup(plan, options, inputs, _sinks(plan, options, inputs))


def memory_size(given: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT])(?:I?B)?", given.upper())
    size = int(float(match[1]) * 1024 ** (2 + "MGT".index(match[2]))) if match else 0
    if size < LEAST_MEMORY:
        raise SetupError(f"--memory takes a size such as 512MB or 4GB, of at least {LEAST_MEMORY >> 20}MB.")
    return size


def inputs_of(plan: Plan, options: Options) -> dict[str, Input]:
    for name in options.sources:
        named("source", name, plan.sources)
    inputs = {}
    for name, node in plan.sources.items():
        source = node.operator
        assert isinstance(source, Source)
        location = options.sources.get(name, source.location)  # None there asks for posts.
        if options.kafka:
            way_out = f"Use --source {name}=kafka:TOPIC, and fill the topic with `tidemill send`"
            location = _topic(
                location or _KAFKA + name, f"Under --kafka every source is a topic, not {location}. {way_out}."
            )
        elif isinstance(location, str) and location.startswith(_KAFKA):
            raise SetupError(f"The source {name!r} is a topic. Give --kafka HOST:PORT, or --source {name}=FILE.")
        elif location is None and options.once:
            raise SetupError(f"The source {name!r} has nothing to read. Give it a file, as in --source {name}=FILE.")
        inputs[name] = Input(source, node, location, _format(source, node, None if options.kafka else location))
    if sum(isinstance(each.location, str) and each.location == "-" for each in inputs.values()) > 1:
        raise SetupError("Only one source can read standard input. Give the others files.")
    return inputs


def _sinks(plan: Plan, options: Options, inputs: Mapping[str, Input]) -> dict[str, str]:
    for name in options.sinks:
        named("query", name, plan.queries)
    taken = {each.location for each in inputs.values()} if options.kafka else set()
    topics = {}
    for name, query in plan.queries.items():
        if location := options.sinks.get(name, query.sink):
            way_out = f"To save its rows in a file, use --once --print {name} > FILE"
            topics[name] = _topic(location, f"The sink of {name!r} must be kafka:TOPIC, not {location}. {way_out}.")
            if not options.kafka:
                raise SetupError(f"The sink of {name!r} is a topic. Give --kafka HOST:PORT, or take the sink away.")
            if topics[name] in taken:
                raise SetupError(f"The job uses the topic {topics[name]!r} already. Give {name!r} one of its own.")
            taken.add(topics[name])
    return topics


def _topic(location: str, otherwise: str) -> str:
    if not location.startswith(_KAFKA):
        raise SetupError(otherwise)
    return location.removeprefix(_KAFKA)


def _format(source: Source, node: Node, location: Any) -> Format:
    if location is not None and not isinstance(location, str):
        return source.format if isinstance(source.format, Debezium) else Values()
    guessed = format_of(location or "")
    if guessed is None and location:
        kinds = set(map(format_of, matching_files(location))) - {None}
        guessed = kinds.pop() if len(kinds) == 1 else None
    # A .log file under a schema with fields holds JSON lines.
    if isinstance(guessed, Text) and set(node.schema) - {LINE, RECORD, *METADATA}:
        guessed = None
    return source.format or guessed or Json()
