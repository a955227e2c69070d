"""The key of a row as the key of a Kafka record."""

from collections.abc import Sequence

import polars as pl

from tidemill.batch import Batch
from tidemill.connectors.formats.json import to_json
from tidemill.operators.reduce import canonical
from tidemill.schema import map_dtype


def sink_keys(rows: Batch, key: Sequence[str]) -> pl.Series:
    """JSON would make one key of null, NaN and the infinities, so a key with any of those has its floats as text."""
    schema = {name: rows.schema[name] for name in key}
    spelled = pl.Schema(
        {name: map_dtype(dtype, lambda leaf: pl.String if leaf.is_float() else leaf) for name, dtype in schema.items()}
    )
    if spelled == schema:
        return to_json(rows, key)
    rows = rows.select(canonical(name, dtype) for name, dtype in schema.items())
    numbers, texts = to_json(rows, key), to_json(rows.cast(spelled), key)
    return numbers.zip_with(numbers.str.count_matches("null") == texts.str.count_matches("null"), texts)
