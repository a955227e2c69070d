"""The examples of the MapReduce model, against DuckDB and plain Python."""

import json
import re
import runpy
from collections import Counter
from itertools import groupby
from pathlib import Path

import duckdb
import polars as pl
import pytest

import tidemill as tm
from tests.embedded.conftest import ROOT, rows_of, tidemill

EXAMPLES = ROOT / "examples"


def printed(example, query, env=None, **sources):
    options = [part for name, path in sources.items() for part in ("--source", f"{name}={path}")]
    done = tidemill("run", EXAMPLES / example, *options, "--once", "--print", query, env=env)
    return [tuple(row.values()) for row in rows_of(done)]


def sample_or_real(request, sample, real):
    return EXAMPLES / sample if request.param == "sample" else request.getfixturevalue("data") / real


@pytest.fixture(params=["sample", "real"])
def text(request):
    return sample_or_real(request, "tides.txt", "book/pride_and_prejudice.txt")


@pytest.fixture(params=["sample", "real"])
def flights(request):
    return sample_or_real(request, "airports/flights.csv", "flights/flights_2013_01.csv")


def word_counts(text):
    return Counter("".join(letters) for is_word, letters in groupby(text.lower(), str.isalpha) if is_word)


def test_the_most_frequent_word(text):
    expected = word_counts(text.read_text(encoding="utf-8-sig"))
    results = runpy.run_path(EXAMPLES / "most_frequent.py")["job"].evaluate(lines=text)
    assert results["counts"].rows() == sorted(expected.items())
    assert results["winner"].rows() == expected.most_common(1)


def test_grep(text):
    pattern = r"[Tt]he [g-t][a-z]{3}\b"
    expected = Counter(re.findall(pattern, text.read_text(encoding="utf-8-sig")))
    most_first = sorted(expected.items(), key=lambda each: (-each[1], each[0]))
    assert printed("grep.py", "matches", {"PATTERN": pattern}, lines=text) == most_first


def test_documents_are_edited_and_deleted(serve):
    service, texts = serve(EXAMPLES / "documents/job.py"), {}
    with tm.Client(service.url) as client:
        for name in ("first.jsonl", "edits.jsonl"):
            for record in map(json.loads, (EXAMPLES / "documents" / name).read_text().splitlines()):
                texts[record["id"]] = record.get("text", "")
                client.send("documents", [record])
                client.sync()
                assert client["counts"].frame().rows() == sorted(word_counts(" ".join(texts.values())).items())
        assert [version["row"]["n"] for version in client["counts"].history("tide")] == [1, 2, 3, 2, 1]
        assert [version["row"] for version in client["counts"].history("pond")] == [None, {"word": "pond", "n": 1}]


def test_two_branches_are_cogrouped_and_aggregated_twice(flights):
    duckdb.read_csv(flights, na_values="NA").to_view("flights")
    expected = duckdb.sql("""
        WITH movements AS (
            SELECT carrier, origin AS airport FROM flights WHERE dep_delay IS NOT NULL
            UNION ALL SELECT carrier, dest FROM flights WHERE arr_delay IS NOT NULL
        ), airlines AS (SELECT count(DISTINCT airport) AS airports, count(*) AS n FROM movements GROUP BY carrier)
        SELECT airports, count(*), sum(n) FROM airlines GROUP BY airports ORDER BY airports
    """)
    assert printed("airports/job.py", "networks", flights=flights) == expected.fetchall()


def test_the_plan_of_the_two_branches_as_dot():
    dot = tidemill("explain", EXAMPLES / "airports/job.py", "--format", "dot").stdout
    starts, ends = map(Counter, zip(*re.findall(r"(\S+) -> ([^\s;]+)", dot), strict=True))
    assert dot.startswith("digraph")
    assert "cogroup" in dot
    assert list(starts.values()).count(2) == list(ends.values()).count(2) == 1  # One fork, and one meeting.


def test_revenue_by_region():
    paths = {name: EXAMPLES / "revenue" / f"{name}.jsonl" for name in ("customers", "orders")}
    for name, path in paths.items():
        rows = {}
        for event in map(json.loads, path.read_text().splitlines()):
            rows[(event["after"] or event["before"])["id"]] = event["after"]
        pl.DataFrame(list(filter(None, rows.values()))).write_csv(f"{name}.csv")
    expected = duckdb.sql("""
        SELECT region, count(*), sum(amount::DECIMAL(10, 2))::TEXT
        FROM 'orders.csv' JOIN 'customers.csv' AS customers ON customer_id = customers.id GROUP BY 1 ORDER BY 1
    """)
    assert printed("revenue/job.py", "revenue", **paths) == expected.fetchall()


@pytest.mark.parametrize("name", ["rw_debezium_log.txt", "rw_debezium_log_no_schema_field.txt"])
def test_revenue_drops_the_orders_of_customers_that_a_real_log_deletes(data, name):
    log, customers = data / "debezium" / name, {}
    for event in map(json.loads, filter(None, log.read_text().splitlines())):
        event = event.get("payload", event)
        customers[(event["after"] or event["before"])["id"]] = event["after"]
    orders = ({"op": "c", "after": {"id": id, "customer_id": id, "amount": "1.00"}} for id in customers)
    Path("orders.jsonl").write_text("".join(f"{json.dumps(order)}\n" for order in orders))
    left = len(list(filter(None, customers.values())))
    assert left < len(customers)
    assert printed("revenue/job.py", "revenue", customers=log, orders="orders.jsonl") == [(None, left, f"{left}.00")]
