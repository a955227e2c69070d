"""Rows as CSV, Arrow and msgpack, read by other libraries than those that wrote them; patterns and columns."""

import csv
import io
from datetime import UTC, date, datetime
from decimal import Decimal

import msgpack
import polars as pl
import pyarrow as pa
import pytest

import tidemill as tm
from tests.embedded.inside import inside  # noqa: F401
from tidemill.service import reading

ARROW = "application/vnd.apache.arrow.stream"
TEXTS = ["\t=x", " =1+1", "+1", "-2", "50%_off", "=SUM(A1)", "@me", "Plain", 'a,"b"\nc', "é.*"]
WIDE = 2 * (2**63 - 1)


@pytest.fixture
def service(inside, monkeypatch):  # noqa: F811
    monkeypatch.setattr(reading, "PAGE_ROWS", 3)
    job = tm.Job("encodings")
    events = job.stream("events", {"text": str, "n": int})
    totals = events.group_by("text").reduce(n=tm.sum("n"))
    job.query("totals", totals)
    job.query("named", totals.rename({"n": "=n"}))
    job.query(
        "typed",
        totals.with_columns(
            kind=pl.col("text").cast(pl.Categorical),
            nested=pl.struct(ns=pl.concat_list("n", "n"), kind=pl.col("text").cast(pl.Categorical)),
            raw=pl.lit(b"\xfb\xff"),
            day=date(2024, 3, 1),
            at=datetime(2024, 3, 1, 12, tzinfo=UTC),
            flag=pl.col("n") > 0,
            nothing=pl.lit(None, pl.Date),
        ),
    )
    service = inside(job)
    service.post([{"text": text, "n": -1} for text in TEXTS[:-1]] + 2 * [{"text": TEXTS[-1], "n": WIDE // 2}])
    return service


def get(service, path, accept):
    return service.http.get(f"/v1/queries/{path}", headers={"Accept": accept}).raise_for_status()


def cells(service, path):
    return list(csv.reader(io.StringIO(get(service, path, "text/csv").text, newline="")))


def test_csv_holds_every_page_and_no_formula(service):
    header, *rows = cells(service, "named")
    assert header == ["text", "'=n"]
    assert [text for text, _ in rows] == ["'" * (text.strip()[0] in "=+-@") + text for text in TEXTS]
    assert [int(n) for _, n in rows] == [-1] * 9 + [WIDE]
    nested = '{"ns":[-1,-1],"kind":"@me"}'
    assert cells(service, "typed?text=eq.@me")[1:] == [
        ["'@me", "-1", "'@me", nested, "'+/8=", "2024-03-01", "2024-03-01T12:00:00+00:00", "false", ""]
    ]
    assert cells(service, "totals?text=eq.absent") == [["text", "n"]]


def test_arrow_is_one_stream_of_every_page(service):
    batches = list(pa.ipc.open_stream(get(service, "typed", ARROW).content))
    rows = [row for batch in batches for row in batch.to_pylist()]
    assert len(batches) == 4
    assert [(row["text"], row["kind"], row["nested"]["kind"]) for row in rows] == [(text,) * 3 for text in TEXTS]
    assert (rows[-1]["n"], rows[-1]["nested"]["ns"], rows[-1]["raw"]) == (Decimal(WIDE), [WIDE] * 2, b"\xfb\xff")
    empty = pa.ipc.open_stream(get(service, "typed?n=eq.0", ARROW).content).read_all()
    assert (empty.num_rows, empty.schema) == (0, batches[0].schema)
    with tm.Client(service.url) as client:
        frame = client["typed"].frame()
    assert (frame["kind"].to_list(), frame["n"][-1], frame["n"].dtype) == (TEXTS, WIDE, pl.Int128)


def test_a_limit_links_to_the_next_page(service):
    first = get(service, "totals?limit=6", "text/csv")
    second = service.http.get(first.links["next"]["url"], headers={"Accept": ARROW})
    assert pa.ipc.open_stream(second.content).read_all()["text"].to_pylist() == TEXTS[6:]
    assert (second.links, second.headers["Tidemill-Cursor"]) == ({}, service.page("totals")["cursor"])


def test_msgpack_is_paged_as_json_is(service):
    page = msgpack.unpackb(get(service, "totals", "text/csv;q=0.5, application/msgpack").content)
    assert page == service.page("totals")
    (row,) = msgpack.unpackb(get(service, "typed?n=gt.0", "application/msgpack").content, timestamp=3)["rows"]
    assert (row["n"], row["raw"], row["at"]) == (str(WIDE), b"\xfb\xff", datetime(2024, 3, 1, 12, tzinfo=UTC))
    assert service.http.get("/v1/queries/totals", headers={"Accept": "text/xml"}).status_code == 406


def test_head_gives_no_body(service):
    for accept in ("text/csv", ARROW, "application/json"):
        assert service.http.head("/v1/queries/totals", headers={"Accept": accept}).status_code == 200
        assert service.rows("totals?text=eq.Plain") == [{"text": "Plain", "n": -1}]  # On the same connection.


def test_patterns_and_columns(service):
    def texts(pattern, column="text"):
        answer = service.http.get("/v1/queries/typed", params={column: pattern, "select": "text"}).json()
        assert all(list(row) == ["text"] for row in answer["rows"])
        return [row["text"] for row in answer["rows"]]

    assert texts("like.*1") == texts("like.%+_", "kind") == [" =1+1", "+1"]
    assert (texts("like.plain"), texts("ilike.plain"), texts("ilike.É*")) == ([], ["Plain"], ["é.*"])
    assert (texts(r"like.*\%\_*"), texts(r"like._.\*"), texts("like.a*c")) == (["50%_off"], ["é.*"], ['a,"b"\nc'])
    assert texts("not.like.*") == []
    for wrong in ("n=like.1*", "select=absent", "nested=eq.1", "order=absent", "_after=zz"):
        assert service.http.get(f"/v1/queries/typed?{wrong}").status_code == 400
