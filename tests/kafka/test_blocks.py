"""Decoding many batches as one block gives exactly what decoding each record gives."""

import json
import random

import pytest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from crc32c import crc32c

import tidemill as tm
from tidemill.connectors.formats import Json
from tidemill.connectors.kafka.batches import KafkaRecords, walk
from tidemill.connectors.kafka.cluster import Partition
from tidemill.stream.intake import Intake
from tidemill.stream.options import Options, inputs_of

# Each of these is bad alone. Some would pass if a decoder ignored where records end.
ODD = [
    [None],
    [b""],
    [b'{"n": 1}{"n": 2}'],
    [b'{"n": 1}\n{"n": 2}', b'{"x": [{}', b"{}]}"],
    [b'{"n": 1} {"n": 2}', b'{"x": "}', b'{"}'],
    [b'{"n": 1} {"n": 2}', b'{"n":', b"3}"],
    [b'{"n": 1} {"n": 2}', b" "],
    [b'{"unused": "\xff"}'],
    [b'{"n": 1.5}'],
]


def fetch_of(values, rng):
    """Batches of uneven sizes, in one of the shapes that producers give records."""
    key_sizes, has_headers, pause = rng.choice([[None], [None, 0, 3, 70]]), rng.random() < 0.3, rng.choice([0, 10**5])
    data, first = bytearray(), 0
    while first < len(values):
        builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 24)
        part = values[first : first + rng.randint(20, 80)]
        for delta, value in enumerate(part):
            key = None if (size := rng.choice(key_sizes)) is None else rng.randbytes(size)
            headers = [("trace", b'{"n": 9}')] if has_headers and delta % 2 else []
            builder.append(delta, 10**12 + rng.randint(-pause, pause), key, value, headers)
        batch = builder.build()
        batch[:8], batch[17:21] = first.to_bytes(8), crc32c(batch[21:]).to_bytes(4)
        data, first = data + batch, first + len(part)
    return memoryview(data)


def decoded(data, start):
    job = tm.Job("blocks")
    job.query("rows", job.stream("rows", {"n": int, "text": str, "_offset": int}))
    input = inputs_of(job.plan(), Options(kafka="broker"))["rows"]
    fetched = walk(Partition("rows", 0), start, data, ())
    records = KafkaRecords(source="rows", partition=0, name="rows", position=None, fetched=fetched)
    batch, chunk = Intake(input, set(input.node.schema), proven=True).decode([records])
    return batch.select("n", "text", "_offset").rows(), [record.raw for record in chunk.locate(chunk.undecoded)]


@pytest.fixture
def rows_from_blocks(monkeypatch):
    counts, decode_block = [], Json.decode_block

    def counting(*arguments):
        result = decode_block(*arguments)
        counts.append(result.rows.height if result else 0)
        return result

    monkeypatch.setattr(Json, "decode_block", counting)
    return counts


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("long", [False, True])
def test_sound_records(seed, long, rows_from_blocks):
    rng = random.Random(seed)
    rows = [(n, "é\n}" * rng.choice([0, 1, 30])) for n in range(6000)]
    rows[3000] = (3000, "x" * (9000 if long else 8000))
    values = [json.dumps({"n": n, "text": text}, ensure_ascii=False).encode() for n, text in rows]

    assert decoded(fetch_of(values, rng), 7) == ([(n, text, n) for n, text in rows[7:]], [])
    assert long or sum(rows_from_blocks) > 5900


@pytest.mark.parametrize("odd", ODD)
def test_bad_records_among_sound_ones(odd, rows_from_blocks):
    values = [b'{"n": %d}' % n for n in range(9000)]
    values[5000 : 5000 + len(odd)] = odd

    rows, rejected = decoded(fetch_of(values, random.Random(0)), 0)

    assert rejected == odd
    assert rows == [(n, None, n) for n in range(9000) if not 5000 <= n < 5000 + len(odd)]
    assert sum(rows_from_blocks) > 0
