"""Files as people save them give the clean file's rows, or a message that names the cause."""

import csv
import io
import random
from datetime import date, datetime
from pathlib import Path

import msgpack
import pytest

import tidemill as tm
from tidemill.connectors import cursor

SCHEMA = {"id": int, "full_name": str, "amount": float, "day": date}
ROWS = [(1, "Ann", 1.5, date(2024, 3, 1)), (2, 'Bo, "B"', None, date(2024, 12, 31))]
HEADER = "id,full_name,amount,day"
BODY = '1,Ann,1.5,2024-03-01\n2,"Bo, ""B""",,2024-12-31\n'


def read(name, content, schema=SCHEMA, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    job = tm.Job("test")
    job.query("rows", job.stream("input", schema, **options))
    results = job.evaluate(input=name)
    return results["rows"].rows(), results["_rejected"].to_dicts()


@pytest.mark.parametrize(
    "content",
    [
        f"{HEADER}\n{BODY}",
        f"{HEADER}\n{BODY}".rstrip(),
        f"\ufeff{HEADER}\n{BODY}".replace("\n", "\r\n"),
        f"{HEADER}\n{BODY}".replace("\n", "\r"),
        f"Sales report\n\n{HEADER}\n,,,\n{BODY}\n\n",
        f"ID, Full Name, AMOUNT, Day\n{BODY}",
        f"{HEADER}\n{BODY}".replace(",,", ",NA,").replace("Ann", " Ann ").replace("\n1,", "\n1.0,"),
        f"{HEADER}\n{BODY}".replace("2024-03-01", "1 March 2024").replace("2024-12-31", "31.12.2024"),
        f"{HEADER}\n" + BODY.replace("\n", f"\n{HEADER}\n", 1),
        'id;full_name;amount;day\n1;Ann;1,5;2024-03-01\n2;"Bo, ""B""";;2024-12-31\n',
        'day\textra\tamount\tfull_name\tid\n2024/03/01\tx\t1.5\tAnn\t1\n2024/12/31\ty\t\tBo, "B"\t2\n',
    ],
)
def test_csv_variants_give_the_same_rows(content):
    assert read("input.csv", content) == (ROWS, [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("3,Cy,1.5,01/02/2024", "day or month"),
        ("3,Cy,1.5,01.02.24", "is not Date"),
        ("3.5,Cy,1.5,2024-01-01", "'3.5' in the column 'id'"),
        ('3,Cy,"1,234",2024-01-01', "decimals or thousands"),
        ("3,Cy", "2 cells, where 4"),
        ("3,Cy,1,2024-01-01,more", "5 cells, where 4"),
        ('3,"Cy,1.5,2024-01-01', "quote"),
    ],
)
def test_a_bad_csv_row_costs_only_itself(row, cause):
    rows, [rejected] = read("input.csv", f"{HEADER}\n{row}\n{BODY}")
    assert rows == ROWS
    assert cause in rejected["reason"]
    assert "input.csv:2" in rejected["reason"]
    assert (rejected["offset"], rejected["raw"]) == (2, row.encode())


@pytest.mark.parametrize("block", [7, 64, 1 << 20])
def test_quoted_cells_survive_any_cut(block, monkeypatch):
    monkeypatch.setattr(cursor, "BLOCK", block)
    rng = random.Random(block)
    rows = [(n, "".join(rng.choices('ab,"\n\r é\0', k=rng.randint(1, 8)))) for n in range(60)]
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([("n", "text"), *rows])
    assert read("input.csv", text.getvalue(), {"n": int, "text": str}) == (rows, [])


def test_csv_times_are_kept_as_utc():
    spellings = ["2024-03-01T10:00:00Z", "2024-03-01 12:00:00+02:00", "2024-03-01 10:00", "01.03.2024 10:00:00"]
    rows, _ = read("input.csv", "\n".join(["at", *spellings]), {"at": datetime})
    assert rows == [(datetime(2024, 3, 1, 10),)] * len(spellings)


def test_csv_options():
    format = tm.Csv(separator=":", has_header=False, null_values="-")
    assert read("input", "1:NA\n-:-\n", {"n": int, "text": str}, format=format) == ([(1, "NA"), (None, None)], [])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "id,name\n1,Ann\n", "a.csv:1: the header lacks 'full_name', 'amount', 'day'"),
        ("a.csv", f"{HEADER},id\n", "'id' twice"),
        ("a.csv", f"{HEADER}\n{BODY}".encode("utf-16"), "UTF-16"),
        ("a.json", b"\x1f\x8b\x08\x00", "compressed"),
        ("a.json", '[{"id": 1}, {"id": 2}]', "one object on one line"),
        ("a.json", f"{HEADER}\n{BODY}", "its first 3 records all fail. At a.json:1"),
        ("a.json", "no\n" * 100 + '{"id": 1}\n', "its first 100 records all fail"),
        ("a.msgpack", b"\xc1\xc1", "not msgpack"),
    ],
)
def test_a_file_of_the_wrong_kind_stops_the_job(name, content, cause):
    with pytest.raises(tm.DataError, match=cause):
        read(name, content)


def test_ninety_nine_bad_records_do_not_stop_it():
    rows, rejected = read("a.json", "no\n" * 99 + '{"id": 1}\n', {"id": int})
    assert (rows, len(rejected)) == ([(1,)], 99)


def test_json_lines_are_judged_one_by_one():
    bad = [b'{"id": 2', b'{"id": 1.5}', b'{"id": 3, "unused": "\xff"}', b'{"id": 4}{"id": 5}', b'{"x":' + b"[" * 10**5]
    rows, rejected = read("a.jsonl", b"\r\n".join([b'{"id": 1}', b"", *bad, b"  ", b"{}"]), {"id": int})
    assert rows == [(1,), (None,)]
    assert [(each["offset"], each["raw"]) for each in rejected] == list(enumerate(bad, start=3))


def test_a_log_file_under_a_schema_is_json():
    assert read("app.log", '{"id": 1}\n', {"id": int}) == ([(1,)], [])


def test_text_keeps_blank_lines_and_rejects_other_encodings():
    rows, [rejected] = read("a.txt", b"\xef\xbb\xbfone\r\n\r\ncaf\xe9\r\nlast", {"_offset": int}, format="text")
    assert rows == [("one", 1), ("", 2), ("last", 4)]
    assert (rejected["raw"], "not UTF-8" in rejected["reason"]) == (b"caf\xe9", True)


@pytest.mark.parametrize("block", [5, 1 << 20])
def test_msgpack_file(block, monkeypatch):
    monkeypatch.setattr(cursor, "BLOCK", block)
    records = [msgpack.packb(each) for each in ({"n": 1, "b": b"\n\xff"}, {"n": "two"}, {"n": 3}, {"n": 4})]
    rows, rejected = read("a.msgpack", b"".join(records)[:-1], {"n": int, "b": bytes})
    assert rows == [(1, b"\n\xff"), (3, None)]
    assert [each["raw"] for each in rejected] == [records[1], records[3][:-1]]


def test_an_endless_record_is_refused(monkeypatch):
    monkeypatch.setattr("tidemill.connectors.cursor.MAX_RECORD", 1 << 20)
    with pytest.raises(tm.DataError, match=r"a.txt:2: the record is longer than 1 MB"):
        read("a.txt", b"short\n" + b"x" * (5 << 20), None, format="text")
