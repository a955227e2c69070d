"""What `infer` prints is pasted into a job, which must then read the same file."""

import json
from datetime import UTC, date, datetime, time
from pathlib import Path

import msgspec
import pytest

import tidemill as tm
from tests.embedded.conftest import tidemill
from tests.embedded.test_cli_inspecting import call
from tidemill.connectors import inference


def pasted(snippet, **inputs):
    names = {"job": (job := tm.Job("pasted"))}
    exec(snippet, names)
    (relation,) = (each for each in names.values() if isinstance(each, tm.Relation))
    job.query("all", relation)
    results = job.evaluate(**inputs)
    return results["all"].to_dicts(), results["_rejected"].height


def read(name, content, *options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    done = call("infer", name, *options)
    assert done.exit_code == 0, done.output
    rows, rejected = pasted(done.stdout)
    assert rejected == 0
    return rows, done.stdout


def as_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("name", ["a.jsonl", "class.log", "2024"])
def test_json_nests_and_widens(name):
    first = {"n": 1, "at": "2024-01-02T03:04:05Z", "user": {"tags": [], "id": 2**70}, "items": [{"q": [[1]]}]}
    second = {"n": 1.5, "user": {"tags": ["a", None]}, "items": [{"on": "2024-01-02"}], "none": None}
    rows, _ = read(name, as_lines(first, second))
    assert rows == [
        {**first, "at": datetime(2024, 1, 2, 3, 4, 5), "items": [{"q": [[1]], "on": None}], "none": None},
        {
            **second,
            "at": None,
            "user": {"tags": ["a", None], "id": None},
            "items": [{"q": None, "on": date(2024, 1, 2)}],
        },
    ]


def test_what_no_type_holds_is_left_out_with_a_comment():
    deep = json.loads("[" * 40 + "]" * 40)
    rows, snippet = read("a.jsonl", as_lines({"id": 1, "n": 1, "e": {}, "d": deep}, {"id": "x", "l": [1, "a"]}))
    assert rows == [{"n": 1}, {"n": None}]
    assert "# 'id' is left out: its values conflict (1 int and 1 str)" in snippet
    assert snippet.count("is left out") == 4


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", "^"])
def test_csv_with_any_separator(separator):
    lines = ["When|n|x|ok|zip|sex|at|clock", "2024-01-02|1|1.0|true|01234|F|2024-01-02 03:04|10:30", "NA|NA|2|no|2|F||"]
    title = "Orders, by day\n\n" * (separator != "^")
    rows, _ = read("a.csv", "\ufeff" + title + "\r\n".join(lines).replace("|", separator))
    first = [date(2024, 1, 2), 1, 1.0, True, "01234", "F", datetime(2024, 1, 2, 3, 4), time(10, 30)]
    assert repr([list(row.values()) for row in rows]) == repr([first, [None, None, 2.0, False, "2", "F", None, None]])
    assert list(rows[0]) == lines[0].split("|")


def test_csv_cells_that_conflict_or_could_mean_two_things_stay_text():
    rows, snippet = read("a.csv", "n,on\n1,01/02/2024\n2,03/04/2024\nmany,05/06/2024\n")
    assert rows[2] == {"n": "many", "on": "05/06/2024"}
    assert "# 'many' in the column 'n' is not Int64" in snippet
    assert "day or month may come first" in snippet


def test_csv_without_a_header_or_with_numbers_in_it():
    rows, snippet = read("a.csv", "city;2024\nOslo;1,5\n")
    assert rows == [{"column_1": "city", "column_2": 2024}, {"column_1": "Oslo", "column_2": 1.5}]
    assert "--header" in snippet
    assert read("a.csv", "city;2024\nOslo;1,5\n", "--header")[0] == [{"city": "Oslo", "2024": 1.5}]


def test_msgpack_and_text():
    record = {"raw": b"\xff", "at": datetime(2024, 1, 2, tzinfo=UTC), "by_number": {1: 2}}
    assert read("a", msgspec.msgpack.encode(record) * 2)[0] == [{"raw": b"\xff", "at": datetime(2024, 1, 2)}] * 2
    assert read("a.txt", "Well, yes\nOh, no\n")[0] == [{"line": "Well, yes"}, {"line": "Oh, no"}]
    assert read("log", "12:00 up\n12:01 down\x1f\n")[0] == [{"line": "12:00 up"}, {"line": "12:01 down\x1f"}]


def test_hostile_names_stay_text():
    good = ["it's", "{x}", "# é \u2028", "'); open('ran', 'w') #"]
    bad = ['": open("ran", "w"), "', "\nopen('ran', 'w')", "\\", "_offset", "_weight", "*", "^.*$", ""]
    record = dict.fromkeys(good + bad, 1)
    rows, _ = read('"\nopen("ran", "w").jsonl', as_lines({**record, "inner": record}))
    assert list(rows[0]) == [*good, "inner"]
    assert all(rows[0]["inner"][name] == 1 for name in good)
    header = ",".join(
        '"' + name.replace('"', '""') + '"' for name in [*good, *bad, "twice", "twice"] if "\n" not in name
    )
    rows, _ = read("a.csv", f"{header}\n{','.join('1' * (len(record) + 1))}\n")
    assert len(rows[0]) == len(good)
    assert not Path("ran").exists()


def test_a_bounded_sample_and_its_bad_records_are_told_of(monkeypatch):
    monkeypatch.setattr(inference, "SAMPLE_BYTES", 30)
    Path("a.jsonl").write_text('{"n": 1}\noops\n{"n": 2}\n{"n": 3, "later": 4}\n')
    snippet = call("infer", "a.jsonl").stdout
    assert "From the first 3 records" in snippet and "1 would be rejected, the first at line 2" in snippet
    assert pasted(snippet) == ([{"n": 1}, {"n": 2}, {"n": 3}], 1)


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "no records"), (b'[{"n": 1}]', "jq -c"), (b"\x1f\x8b\x08", "is compressed")]
)
def test_a_file_that_cannot_be_read_says_why(content, message):
    Path("a").write_bytes(content)
    done = call("infer", "a")
    assert (done.exit_code, done.stdout, message in done.stderr) == (1, "", True)


def test_standard_input():
    Path("a").write_text("city;name\nOslo;Åse\n")
    snippet = tidemill("infer", "-", stdin=Path("a").read_bytes()).stdout
    assert pasted(snippet, records="a") == ([{"city": "Oslo", "name": "Åse"}], 0)


def test_real_flights(data):
    for path in (data / "flights").glob("*.csv"):
        rows, _ = read(path.name, path.read_bytes())
        assert len(rows) == path.read_text().count("\n") - 1
