"""The shipped jobs on real inputs, against DuckDB and plain Python."""

from collections import Counter
from itertools import groupby

import duckdb
import pytest

from tests.embedded.conftest import ROOT, rows_of, tidemill


def test_word_count_of_a_novel(data):
    book = data / "book" / "pride_and_prejudice.txt"
    text = book.read_text(encoding="utf-8-sig").lower()
    expected = Counter("".join(letters) for is_word, letters in groupby(text, str.isalpha) if is_word)

    done = tidemill("run", ROOT / "examples/wordcount.py", "--source", f"lines={book}", "--once", "--print", "counts")

    assert rows_of(done) == [{"word": word, "n": n} for word, n in sorted(expected.items())]
    assert "13,427 records read, 0 rejected" in done.stderr


@pytest.mark.parametrize("as_json", [False, True])
def test_delay_per_airline(data, as_json):
    flights = data / "flights" / "flights_2013_01.csv"
    table = duckdb.read_csv(flights, na_values="NA")
    if as_json:
        duckdb.sql("COPY (SELECT carrier, arr_delay, origin FROM \"table\") TO 'flights.jsonl' (FORMAT json)")
        flights = "flights.jsonl"
    expected = table.aggregate(
        "carrier, count(*), count(*) FILTER (arr_delay >= 15), avg(arr_delay), max(arr_delay)", "carrier"
    ).order("carrier")

    done = tidemill("run", ROOT / "examples/delays.py", "--source", f"flights={flights}", "--once", "--print", "delays")

    assert [tuple(row.values()) for row in rows_of(done)] == [pytest.approx(row) for row in expected.fetchall()]
