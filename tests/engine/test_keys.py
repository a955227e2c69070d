"""The encoding and the hash of keys are part of the stored format: a literal here never changes."""

import math
import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pytest

import tidemill as tm
from tests.engine.driver import Driver
from tests.engine.samples import SAMPLES, with_null
from tidemill.batch import HASH
from tidemill.encoding import encode_keys
from tidemill.state.keys import Shards, with_hash

GOLDEN = [
    (pl.Boolean, True, "01 8000000000000001", 11),
    (pl.Int8, -1, "01 7fffffffffffffff", 10),
    (pl.Int64, 2**53 + 1, "01 8020000000000001", 14),
    (pl.Int64, None, "02", 6),
    (pl.UInt32, 7, "01 8000000000000007", 10),
    (pl.UInt64, 2**63, "01 8000000000000000", 3),
    (pl.Int128, -(2**64) + 5, "01 7fffffffffffffff 0000000000000005", 12),
    (pl.Float32, 1.5, "01 bff8000000000000", 6),
    (pl.Float64, -1.5, "01 4007ffffffffffff", 14),
    (pl.Float64, -0.0, "01 8000000000000000", 3),
    (pl.Float64, math.nan, "01 fff8000000000000", 10),
    (pl.Decimal(10, 2), Decimal("2.55"), "01 8000000000000000 00000000000000ff", 15),
    (pl.String, "", "01 0000", 6),
    (pl.String, "a\0é", "01 61 0001 c3a9 0000", 9),
    (pl.Categorical, "a", "01 61 0000", 4),
    (pl.Enum(["b", "a"]), "a", "01 61 0000", 4),
    (pl.Binary, b"\0\xff", "01 3030 6666 0000", 10),
    (pl.Date, date(1970, 1, 3), "01 8000000000000002", 0),
    (pl.Time, time(0, 0, 1), "01 800000003b9aca00", 13),
    (pl.Datetime("us"), datetime(1970, 1, 1, 0, 0, 1), "01 80000000000f4240", 7),
    (pl.Datetime("ms", "Asia/Tokyo"), datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC), "01 80000000000003e8", 3),
    (pl.Duration("us"), timedelta(microseconds=-2), "01 7ffffffffffffffe", 13),
    (pl.List(pl.String), ["a", None], "01 01610000 02 00", 0),
    (pl.Struct({"n": pl.Int64, "s": pl.String}), {"n": None, "s": "a"}, "01 02 01610000", 1),
]


def murmur3(data):
    """The 32-bit variant, with a seed of zero."""
    mask = 0xFFFFFFFF

    def rotate(word, bits):
        return (word << bits | word >> (32 - bits)) & mask

    def scramble(word):
        return rotate(word * 0xCC9E2D51 & mask, 15) * 0x1B873593 & mask

    state, whole = 0, len(data) // 4 * 4
    for (word,) in struct.iter_unpack("<I", data[:whole]):
        state = (rotate(state ^ scramble(word), 13) * 5 + 0xE6546B64) & mask
    state ^= scramble(int.from_bytes(data[whole:], "little")) ^ len(data)
    state = (state ^ state >> 16) * 0x85EBCA6B & mask
    state = (state ^ state >> 13) * 0xC2B2AE35 & mask
    return state ^ state >> 16


def encoded(column):
    return encode_keys(column.to_frame("key"), ["key"]).to_list()


def test_the_reference_hash_gives_the_published_values():
    assert murmur3(b"") == 0
    assert murmur3(b"The quick brown fox jumps over the lazy dog") == 0x2E4FF723


@pytest.mark.parametrize(("dtype", "value", "octets", "shard"), GOLDEN, ids=lambda each: ascii(each)[:20])
def test_golden_bytes_and_shards(dtype, value, octets, shard):
    column = pl.Series("key", [value], dtype)
    assert encoded(column) == [bytes.fromhex(octets)]
    assert list(Shards(16, frozenset()).split(with_hash(column.to_frame(), ["key"]))) == [shard]


def test_the_key_of_a_global_aggregate_is_empty_and_in_the_first_shard():
    row = pl.DataFrame({"n": [1]})
    assert encode_keys(row, []).to_list() == [b""]
    assert with_hash(row, [])[HASH].to_list() == [0]


@pytest.mark.parametrize("name", SAMPLES)
def test_bytes_are_distinct_and_sort_as_values_do(name):
    keys = encoded(with_null(name))
    assert keys == sorted(set(keys))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_first_column_never_runs_into_the_second(name):
    pairs = with_null(name).to_frame("a").join(with_null(name).to_frame("b"), how="cross", maintain_order="left_right")
    keys = encode_keys(pairs, ["a", "b"]).to_list()
    assert keys == sorted(set(keys))


@pytest.mark.parametrize("name", SAMPLES)
def test_bytes_do_not_depend_on_the_other_rows(name):
    column = with_null(name)
    assert [key for row in range(len(column)) for key in encoded(column.slice(row, 1))] == encoded(column)
    assert encoded(column.clear()) == []


@pytest.mark.parametrize("name", SAMPLES)
def test_rows_are_sorted_by_the_murmur3_of_their_key(name):
    hashed = with_hash(with_null(name).to_frame(), [name])
    assert hashed[HASH].to_list() == sorted(map(murmur3, encoded(with_null(name))))
    assert hashed[HASH].to_list() == list(map(murmur3, encoded(hashed[name])))


@pytest.mark.parametrize("count", [1, 3, 16, 1024])
def test_shards_are_equal_ranges_of_hashes(count):
    hashes = [0, 1, 2**32 // 3, 2**32 // 3 + 1, 2**31 - 1, 2**31, 2**32 - 1]
    parts = Shards(count, frozenset()).split(pl.Series(HASH, hashes, pl.UInt32).to_frame())
    found = [(each, shard) for shard, part in parts.items() for each in part[HASH]]
    assert found == [(each, each * count // 2**32) for each in hashes]


def test_every_nan_is_one_key():
    nans = struct.unpack(">2d", bytes.fromhex("fff8000000000000 7ff8000000000001"))
    assert len(set(encoded(pl.Series([math.nan, *nans])))) == 1


@pytest.mark.parametrize("memory", [64, 1 << 30], ids=["from the store", "from memory"])
def test_equal_keys_meet_across_commits_and_restarts(tmp_path, memory):
    job = tm.Job("keys")
    rows = job.stream("rows", {"n": int, "x": str}).with_columns(pl.col("x").cast(pl.Float64))
    job.query("by_int", rows.group_by("n").reduce(rows=tm.count()))
    job.query("by_float", rows.group_by("x").reduce(rows=tm.count()))
    job.query("by_list", rows.group_by(pl.concat_list("x")).reduce(rows=tm.count()))
    with Driver(job, tmp_path, memory=memory) as driver:
        for n, x in [(2**53, "-0.0"), (2**53 + 1, "NaN"), (None, None), (2**53, "0.0"), (None, "-NaN"), (None, None)]:
            driver.send("rows", [{"n": n, "x": x}])
            driver.restart()
        assert driver.rows("by_int") == [(2**53, 2), (2**53 + 1, 1), (None, 3)]
        assert repr(driver.rows("by_float")) == "[(0.0, 2), (nan, 2), (None, 2)]"
        assert repr(driver.rows("by_list")) == "[([0.0], 2), ([nan], 2), ([None], 2)]"


def test_one_text_key_has_the_bytes_that_it_has_among_others():
    rows = pl.DataFrame({"key": ["", "a\0b", "é😀", None]})
    assert [encode_keys(row, ["key"]).item() for row in rows.iter_slices(1)] == encode_keys(rows, ["key"]).to_list()
