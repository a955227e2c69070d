"""The inbox envelope: partials for another worker's shard, as Arrow inside msgpack that names their table."""

from collections.abc import Iterator

import msgpack
import polars as pl

from tidemill.batch import from_arrow, to_arrow
from tidemill.state.store import FORMAT, require_format

ENVELOPE_BYTES = 512 << 10


def pack(table: str, partials: pl.DataFrame) -> Iterator[bytes]:
    """Cut until each part fits a record. Any cut will do, since partials merge in any grouping."""
    rows = to_arrow(partials)
    if len(rows) <= ENVELOPE_BYTES or partials.height == 1:
        yield msgpack.packb({"format": FORMAT, "table": table, "rows": rows})
    else:
        for part in partials.iter_slices(max(1, partials.height * ENVELOPE_BYTES // len(rows) // 2)):
            yield from pack(table, part)


def unpack(envelope: bytes) -> tuple[str, pl.DataFrame]:
    fields = msgpack.unpackb(envelope)
    require_format(fields["format"], "A record in the job's inbox")
    return fields["table"], from_arrow(fields["rows"])
