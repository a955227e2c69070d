"""Deals a sink's records out to its topic's partitions."""

import numpy as np
import polars as pl

from tidemill.connectors.kafka.partitioner import partitions_of
from tidemill.connectors.kafka.producer import Messages


def sink_messages(
    keys: pl.Series | None, values: pl.Series, origins: pl.Series | None, count: int
) -> dict[int, Messages]:
    """Records without keys go by `origins`, their input partitions, which keeps each one's order."""
    sizes = values.bin.size().fill_null(0).to_numpy()
    if keys is not None:
        numbers, sizes = partitions_of(keys, count), sizes + keys.bin.size().to_numpy()
    else:
        assert origins is not None
        numbers = origins.fill_null(0).to_numpy() % count
    messages = {}
    for number in np.flatnonzero(np.bincount(numbers)).tolist():
        rows = np.flatnonzero(numbers == number)
        chosen = [None] * len(rows) if keys is None else keys.gather(rows).to_list()
        messages[number] = Messages(chosen, values.gather(rows).to_list(), sizes[rows])
    return messages
