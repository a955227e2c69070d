"""The walk over a fetch's bytes, on batches that a healthy broker would not give at will."""

import pytest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from crc32c import crc32c

from tidemill.connectors.kafka.batches import walk
from tidemill.connectors.kafka.cluster import Partition
from tidemill.errors import DataError

PARTITION = Partition("events", 3)
CONTROL = 0x20


def batch(first, deltas, producer=-1, control=False):
    """Each record's value is its offset."""
    builder = DefaultRecordBatchBuilder(2, 0, producer >= 0, producer, 0, 0, 1 << 20)
    for delta in deltas:
        builder.append(delta, 0, None, b"%d" % (first + delta), [])
    data = bytearray(builder.build())
    data[:8] = first.to_bytes(8)
    data[22] |= CONTROL * control
    data[23:27] = max(deltas, default=0).to_bytes(4)
    data[17:21] = crc32c(data[21:]).to_bytes(4)
    return bytes(data)


def walked(start, data, aborted=()):
    """The offsets of the records given, and the next position."""
    fetched = walk(PARTITION, start, memoryview(data), aborted)
    assert [int(record.value) for record in fetched.records()] == fetched.offsets()
    return fetched.offsets(), fetched.end


def test_any_changed_byte_under_the_crc_is_found():
    sound, second = batch(0, range(3)), batch(3, range(3))
    for at in range(16, len(second)):
        damaged = bytearray(second)
        damaged[at] ^= 0x04
        with pytest.raises(DataError, match="Topic 'events', partition 3, offset 3: the batch is damaged"):
            walk(PARTITION, 0, memoryview(sound + damaged), ())


def test_a_batch_cut_by_the_fetch_limit_is_left_for_the_next():
    whole, cut = batch(0, range(3)), batch(3, range(3))
    for size in range(len(cut)):
        assert walked(0, whole + cut[:size]) == ([0, 1, 2], 3)


def test_records_below_the_position_are_dropped():
    assert walked(12, batch(10, range(4)) + batch(14, range(2))) == ([12, 13, 14, 15], 16)


def test_a_compacted_batch_keeps_its_gaps():
    assert walked(11, batch(10, [0, 2, 7]) + batch(30, [1])) == ([12, 17, 31], 32)


def test_only_the_aborted_transaction_of_a_producer_is_dropped():
    data = [
        *(batch(0, [0], producer=7), batch(1, [0], producer=7, control=True)),
        *(batch(2, [0], producer=7), batch(3, [0], producer=8), batch(4, [0]), batch(5, [0], producer=7)),
        *(batch(6, [0], producer=7, control=True), batch(7, [0], producer=7)),
    ]
    assert walked(0, b"".join(data), aborted=[(7, 2)]) == ([0, 3, 4, 7], 8)


def test_the_position_passes_an_empty_control_batch_at_the_end():
    assert walked(0, batch(0, [0]) + batch(9, [], producer=7, control=True), aborted=[(7, 1)]) == ([0], 10)


@pytest.mark.parametrize("count", range(1, 9))
def test_any_split_gives_each_record_once(count):
    data = batch(0, range(4)) + batch(4, [0, 3, 7]) + batch(20, range(5))
    rest, parts = walk(PARTITION, 2, memoryview(data), ()), []
    while rest.count > count:
        head, rest = rest.split(count)
        assert head.start < head.end == rest.start
        parts.append(head)

    for offsets in (lambda part: part.offsets(), lambda part: [int(record.value) for record in part.records()]):
        assert [offset for part in [*parts, rest] for offset in offsets(part)] == [2, 3, 4, 7, 11, 20, 21, 22, 23, 24]
