"""Quix Streams, exactly once. It takes one record at a time, and regroups them through a topic."""

import sys

from librdkafka import CONSUMER, PRODUCER
from pairs import mapper, reducer
from quixstreams import Application


def reduce(mapped, state):
    key, pair = mapped
    after = reducer(key, [state.get("pair", (0, 0)), pair])
    state.set("pair", after)
    return {"key": key, "value": after}


servers, source, sink = sys.argv[1:]
app = Application(
    servers,
    consumer_group=sink,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=1,
    consumer_extra_config=CONSUMER,
    producer_extra_config=PRODUCER,
)
pairs = app.dataframe(app.topic(source)).apply(lambda event: list(mapper(event)), expand=True)
totals = pairs.group_by(lambda mapped: mapped[0], name="key").apply(reduce, stateful=True)
totals.to_topic(app.topic(sink, key_serializer="json"), key=lambda row: {"key": row["key"]})
app.run()
