"""Bytewax, with its own Kafka connectors and no recovery. It has no combiner, so one is written for it here."""

import gc
import sys
from collections import defaultdict
from typing import TypedDict

import bytewax.operators as op
import msgspec
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.run import cli_main
from librdkafka import CONSUMER, PRODUCER
from pairs import mapper, reducer

BATCH = 50_000


class Event(TypedDict):
    key: str
    value: int


decode, encode = msgspec.json.Decoder(Event).decode, msgspec.json.encode


def map_and_combine(messages):
    groups = defaultdict(list)
    for message in messages:
        for key, pair in mapper(decode(message.value)):
            groups[key].append(pair)
    return [(key, (key, reducer(key, pairs))) for key, pairs in groups.items()]


def reduce(before, partial):
    key, pair = partial
    after = reducer(key, [before, pair]) if before else pair
    return after, KafkaSinkMessage(encode({"key": key}), encode({"key": key, "value": after}))


servers, source, sink = sys.argv[1:]
flow = Dataflow("map_reduce")
messages = op.input("read", flow, KafkaSource([servers], [source], add_config=CONSUMER, batch_size=BATCH))
totals = op.stateful_map("reduce", op.flat_map_batch("map", messages, map_and_combine), reduce)
op.output("write", op.key_rm("unkey", totals), KafkaSink([servers], sink, add_config=PRODUCER))

gc.disable()  # It would walk each large batch many times.
cli_main(flow)
