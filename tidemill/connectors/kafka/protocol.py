"""The requests that aiokafka lacks, and what each error code means for a worker."""

from typing import Any

from aiokafka.errors import for_code
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema

from tidemill.errors import SetupError, Unavailable

OFFSET_OUT_OF_RANGE = 1
UNKNOWN_TOPIC = 3
TOO_LARGE = (10, 18)
COORDINATOR_NOT_READY = (14, 15, 16)
ILLEGAL_GENERATION = 22
INCONSISTENT_PROTOCOL = 23
UNKNOWN_MEMBER = 25
REBALANCE_IN_PROGRESS = 27
TOPIC_EXISTS = 36
CONCURRENT_TRANSACTIONS = 51
GROUP_NOT_EMPTY = 68
GROUP_NOT_FOUND = 69
MEMBER_ID_REQUIRED = 79

_ACCESS = "Give this client access to the job's topics, and to all names that start with `tidemill.`"
# Trying again cannot help with these.
_WAYS_OUT = {
    17: "Use a name of letters, digits, dots, hyphens and underscores",
    26: "Allow sessions of 10 s with the broker's group.min.session.timeout.ms",
    29: _ACCESS,
    30: _ACCESS,
    31: _ACCESS,
    32: "Set this machine's clock",
    35: "Use Kafka 2.8 or later",
    37: "Ask for at least one partition",
    38: "Lower --replication to the number of brokers",
    40: "Create the topic yourself, with settings that the cluster allows",
    44: "Create the topic yourself, with settings that the cluster allows",
    50: "Allow transactions of 10 s with the broker's transaction.max.timeout.ms",
    53: _ACCESS,
    87: "A compacted topic takes only keyed records: use another topic, or give the query a key",
}


def check(code: int, doing: str) -> None:
    if code == 0:
        return
    refusal = f"Kafka refused to {doing}: {for_code(code).__name__.removesuffix('Error')} (code {code})"
    if code in _WAYS_OUT:
        raise SetupError(f"{refusal}. {_WAYS_OUT[code]}.")
    raise Unavailable(refusal)


def _record(**fields: Any) -> Any:
    return Schema(*fields.items(), tagged_fields=())


def _records(**fields: Any) -> Any:
    return CompactArray(_record(**fields))


def _request(key: int, version: int, asks: Any, answers: Any) -> Any:
    """A request class of exactly one version, which takes its fields in order."""
    identity = {"API_KEY": key, "API_VERSION": version}
    answer = type("Answer", (Response,), {**identity, "SCHEMA": answers})
    body = type("Body", (RequestStruct,), {**identity, "SCHEMA": asks, "RESPONSE_TYPE": answer})

    class OneVersion(Request[body]):  # type: ignore[misc]
        API_KEY = key

        def __init__(self, *fields: object) -> None:
            self._fields = fields

        def build(self, struct: Any) -> Any:
            return struct(*self._fields)

    return OneVersion


_TEXT = CompactString("utf-8")
_TOPIC_ID = Schema(("high", Int64), ("low", Int64))
_NODES = CompactArray(Int32)

# The first version that carries the group's generation.
FencedOffsetCommit = _request(
    key=28,
    version=3,
    asks=_record(
        transactional_id=_TEXT,
        group=_TEXT,
        producer_id=Int64,
        epoch=Int16,
        generation=Int32,
        member=_TEXT,
        instance=_TEXT,
        topics=_records(name=_TEXT, partitions=_records(index=Int32, offset=Int64, leader_epoch=Int32, note=_TEXT)),
    ),
    answers=_record(throttle=Int32, topics=_records(name=_TEXT, partitions=_records(index=Int32, code=Int16))),
)

# The first version that gives topic ids. It can also be told to create no topic.
DescribeTopics = _request(
    key=3,
    version=10,
    asks=_record(topics=_records(id=_TOPIC_ID, name=_TEXT), create=Boolean, cluster_acl=Boolean, topic_acl=Boolean),
    answers=_record(
        throttle=Int32,
        brokers=_records(node=Int32, host=_TEXT, port=Int32, rack=_TEXT),
        cluster=_TEXT,
        controller=Int32,
        topics=_records(
            code=Int16,
            name=_TEXT,
            id=_TOPIC_ID,
            internal=Boolean,
            partitions=_records(
                code=Int16, index=Int32, leader=Int32, epoch=Int32, replicas=_NODES, in_sync=_NODES, offline=_NODES
            ),
            acl=Int32,
        ),
        acl=Int32,
    ),
)
