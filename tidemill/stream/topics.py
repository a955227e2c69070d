"""A job's names on Kafka, and the topics that it needs there."""

from collections.abc import Mapping
from dataclasses import dataclass

from tidemill.connectors.kafka.cluster import Cluster
from tidemill.errors import SetupError, StateError
from tidemill.stream.options import DEFAULT_SHARDS, Input, Options

TOMBSTONE_MS = 86_400_000

# Small segments let compaction keep a restore near the state's size, and let a trimmed inbox free its disk.
_SEGMENTS = {"segment.bytes": 32 << 20, "segment.ms": 600_000}
_CHANGELOG = {"cleanup.policy": "compact", "delete.retention.ms": TOMBSTONE_MS, **_SEGMENTS}
_INBOX = {"cleanup.policy": "delete", "retention.ms": -1, "retention.bytes": -1, **_SEGMENTS}
_BROKERS_DEFAULT = -1


@dataclass(frozen=True)
class Names:
    job: str

    @property
    def group(self) -> str:
        return f"tidemill.{self.job}"

    @property
    def changelog(self) -> str:
        return f"{self.group}.changelog"

    @property
    def inbox(self) -> str:
        return f"{self.group}.inbox"

    def producer(self, worker: str) -> str:
        return f"{self.group}.{worker}"


async def require_inputs(cluster: Cluster, inputs: Mapping[str, Input]) -> None:
    found = await cluster.describe({each.location for each in inputs.values()})
    for name, each in inputs.items():
        if each.location not in found:
            raise SetupError(
                f"The topic {each.location!r} does not exist on {cluster.servers}. Create and fill it with "
                f"`tidemill send {each.location} FILE --kafka {cluster.servers}`, or use --source {name}=kafka:TOPIC."
            )


async def create_topics(
    cluster: Cluster, names: Names, sinks: Mapping[str, bool], options: Options, has_state: bool
) -> None:
    """`sinks` tells for each topic whether its records are keyed. The inbox is made last, and deleted first."""
    had_inbox = bool(await cluster.describe([names.inbox]))
    if not await cluster.describe([names.changelog]) and (has_state or had_inbox):
        raise missing_changelog(cluster, names)
    await cluster.create(names.changelog, options.shards or DEFAULT_SHARDS, options.replication, _CHANGELOG)
    shards = len(cluster.partitions(names.changelog))
    options.require_shards(shards)
    await cluster.create(names.inbox, shards, options.replication, _INBOX)
    for topic, keyed in sinks.items():
        await cluster.create(
            topic, _BROKERS_DEFAULT, options.replication, {"cleanup.policy": "compact"} if keyed else {}
        )


def missing_changelog(cluster: Cluster, names: Names) -> StateError:
    return StateError(
        f"The job has run before, but its state, the topic {names.changelog!r}, is not on {cluster.servers}. "
        "Check --kafka, or rebuild the state from the input with `tidemill reset`."
    )
