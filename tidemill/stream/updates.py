"""The records of a table source. One that cannot be read stops the job, since every later answer would be wrong."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import polars as pl

from tidemill.batch import DELETED, ORIGIN, Batch
from tidemill.connectors.formats import Csv, Debezium, Text
from tidemill.connectors.formats.debezium import BEFORE, OP, is_tombstone
from tidemill.errors import DataError
from tidemill.rows import DECODE_ERRORS, RowType
from tidemill.stream.intake import Chunk, Intake
from tidemill.stream.options import Input

_OPS = ["upsert", "insert", "update", "delete"]


class Updates(Intake):
    def __init__(self, input: Input, way_out: str = "Correct or remove that record, and start again") -> None:
        assert input.source.key
        super().__init__(input, set(input.node.schema), proven=True)
        self._key, self._way_out = input.source.key, way_out
        self._key_type = RowType(pl.Schema({name: input.fields[name] for name in self._key if name in input.fields}))
        more: dict[str, pl.DataType] = {} if isinstance(input.format, Csv | Text) else {OP: pl.String()}
        if isinstance(input.format, Debezium) and self._key_type.schema:
            more[BEFORE] = pl.Struct(self._key_type.schema)
        self._row_type = RowType(pl.Schema({**input.fields, **more}))

    def _accept(self, batch: Batch, chunk: Chunk) -> Batch:
        tombstones = np.zeros(batch.height, bool)
        for origin, reason in chunk.undecoded.items():
            if not is_tombstone(chunk.raws[origin]):
                raise self._bad(chunk, origin, reason)
            tombstones[origin] = True
        chunk.undecoded = {}
        ops = batch[OP].fill_null("upsert") if OP in batch else pl.repeat("upsert", batch.height, eager=True)
        for origin in (~ops.is_in(_OPS)).arg_true().head(1):
            raise self._bad(chunk, origin, f"{OP} is 'upsert' or 'delete', not {ops[origin]!r}")
        batch = self._with_keys(batch.with_columns(((ops == "delete") | pl.Series(tombstones)).alias(DELETED)), chunk)
        if BEFORE in batch:  # An update that changes the key ends the row with the old one.
            old = batch.filter(pl.col(BEFORE).is_not_null(), ~pl.col(DELETED)).with_columns(pl.lit(True).alias(DELETED))
            names = self._key_type.schema.names()
            moved = old.filter(pl.any_horizontal(pl.col(BEFORE).struct[name] != pl.col(name) for name in names))
            batch = pl.concat([moved.with_columns(pl.col(BEFORE).struct.unnest()), batch]).sort(
                ORIGIN, maintain_order=True
            )
        return batch.drop(OP, BEFORE, strict=False)

    def _with_keys(self, batch: Batch, chunk: Chunk) -> Batch:
        """A record that lacks its key, as a tombstone does, has it in its Kafka key."""
        lacking = batch.select(pl.all_horizontal(pl.col(name).is_null() for name in self._key)).to_series().arg_true()
        if lacking.is_empty():
            return batch
        raws: Sequence[Any] = [key for records in chunk.parts for key in records.metadata("_key")]
        is_debezium, origins, keys = isinstance(self.input.format, Debezium), [], []
        for origin in lacking:
            if raws[origin] is not None and self._key_type.schema:
                origins.append(origin)
                keys.append(self._fields_in(raws[origin]))
            elif not (is_debezium and origin in chunk.raws):  # Its delete has gone before it.
                raise self._bad(chunk, origin, f"it has no key: {', '.join(self._key)} is missing or null")
        if is_debezium:
            rows, failures = self.input.format.decode(keys, self._key_type, None, ())
        else:
            rows, failures = self._key_type.convert([None if key is None else key["after"] for key in keys])
        for index in failures:
            cause = f"its Kafka key {raws[origins[index]]!r:.100} does not give {', '.join(self._key)}"
            raise self._bad(chunk, origins[index], cause)
        found = batch.gather(origins).with_columns(rows.get_columns())
        return pl.concat([batch.filter(~pl.col(ORIGIN).is_in(lacking.implode())), found]).sort(ORIGIN)

    def _fields_in(self, raw: bytes) -> dict[str, Any] | None:
        """A JSON object with the key's fields, or if there is one, its value as JSON or as plain text."""
        schema = self._key_type.schema
        key: Any = None
        event: dict[str, Any] = {"op": "c"}
        with suppress(*DECODE_ERRORS):
            key = raw.decode()
            parsed = msgspec.json.decode(raw)
            if isinstance(parsed, dict) and parsed.keys() == {"schema", "payload"}:
                if isinstance(parsed["schema"], dict):  # It has the scales and the units of the key's fields.
                    event["schema"] = {"fields": [parsed["schema"] | {"field": "after"}]}
                parsed = parsed["payload"]
            key = parsed if isinstance(parsed, dict | str) or schema.dtypes() != [pl.String] else key
        if key is not None and not isinstance(key, dict) and len(schema) == 1:
            key = {schema.names()[0]: key}
        if not (isinstance(key, dict) and schema.keys() <= key.keys()):
            return None
        for name, dtype in schema.items():
            if dtype.is_float() and isinstance(key[name], str):  # As a sink spells what JSON has no number for.
                with suppress(ValueError):
                    key[name] = float(key[name])
        return event | {"after": key}

    def _bad(self, chunk: Chunk, origin: int, reason: str) -> DataError:
        record = next(chunk.locate([origin]))
        return DataError(
            f"The table {self.input.source.name!r} cannot take the record at {record.place}: {reason}, in "
            f"{record.raw!r:.200}. Skipping an update would leave the table wrong. {self._way_out}."
        )
