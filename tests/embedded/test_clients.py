"""`Client`, `AsyncClient`, `tm.start` and the driver."""

import asyncio
import inspect
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pytest

import tidemill as tm
from tests.broker import free_ports
from tests.embedded.conftest import write_job
from tidemill.testing import Driver

JOB = """
from datetime import date, datetime
from decimal import Decimal
lines = job.stream("lines", format="text")
job.query("counts", lines.select(word=pl.col("line").str.split("|")).explode("word").group_by("word").reduce(n=tm.count()), versions=2)
sales = job.stream("sales", {"day": date, "shop": bytes, "price": Decimal, "at": datetime})
job.query("sales", sales.group_by("day", "shop").reduce(total=tm.sum("price"), last=tm.max("at")))
"""  # noqa: E501
DROPPING = """
import asyncio, gc, sys
import tidemill as tm

async def main():
    job = tm.Job("dropping")
    job.query("lines", job.stream("lines", format="text"))
    async with tm.start(job) as started, tm.AsyncClient(sys.argv[1]) as remote:
        for query in (started["lines"], remote["counts"]):
            async for change in query.subscribe():
                break
        unfinished = remote["counts"].subscribe()
        await anext(unfinished)

asyncio.run(main())
with tm.Client(sys.argv[1]) as closed:
    for change in closed["counts"].subscribe():
        break
next(tm.Client(sys.argv[1])["counts"].subscribe())
gc.collect()
left_open = tm.Client(sys.argv[1])["counts"].subscribe()
next(left_open)
"""
AWKWARD = ["", " ", "a.b", "a,b", "(x)", '"', "null", "is.null", "%20+&=#?/", "é😀", "\t\0", "x" * 20_000]


@dataclass
class Sale:
    day: date
    shop: bytes | None
    price: Decimal
    at: datetime


def words():
    job = tm.Job("words")
    job.query("counts", job.stream("words", {"word": str}).group_by("word").reduce(n=tm.count()))
    return job


@pytest.fixture
def service(serve):
    return serve(write_job(JOB))


@pytest.fixture
def client(service):
    with tm.Client(service.url) as client:
        yield client


def test_any_text_is_a_key(client):
    client.send("lines", [{"line": "|".join(AWKWARD)}, "a.b"])
    client.sync()
    assert [client["counts"].get(word) for word in AWKWARD] == [
        {"word": word, "n": 1 + (word == "a.b")} for word in AWKWARD
    ]
    assert client["counts"].get("absent") is None
    assert client["counts"].frame()["word"].to_list() == sorted(AWKWARD)
    assert client["counts"].rows(n="gte.2") == [{"word": "a.b", "n": 2}]


def test_values_keep_their_types_in_reads_and_subscriptions(client):
    day, at = date(2024, 3, 1), datetime(2024, 3, 1, 12, 30)
    client.send("sales", [Sale(day, b"\xff+", Decimal("1.5"), at), Sale(day, None, Decimal(2), at)])
    row = {"day": day, "shop": b"\xff+", "total": Decimal("1.5"), "last": at}
    assert client["sales"].get(day, b"\xff+") == client["sales"].get(shop=b"\xff+", day=day) == row
    assert client["sales"].get((day, None))["total"] == 2
    assert next(client["sales"].subscribe()).upserts == client["sales"].rows()


def test_a_subscription_and_calls_outlive_a_kill(service, client):
    changes = client["counts"].subscribe(word="eq.a")
    assert next(changes).reset
    service.stop(signal.SIGKILL)
    restarting = threading.Thread(target=service.start)
    restarting.start()
    client.send("lines", ["a|b"])
    client.send("lines", ["a"])
    restarting.join()
    assert [(change.reset, change.upserts) for change in (next(changes), next(changes))] == [
        (False, [{"word": "a", "n": n}]) for n in (1, 2)
    ]
    assert [version["row"]["n"] for version in client["counts"].history("a")] == [2, 1]


def test_a_key_makes_a_send_count_once(client):
    for _ in range(2):
        assert client.send("lines", pl.DataFrame({"line": ["a", "a"]}), idempotency_key="first").records == 2
    assert client["counts"].get("a")["n"] == 2


def test_mistakes_are_explained(client):
    for call, error, message in [
        (lambda: client["count"].frame(), tm.SetupError, "It has: counts"),
        (lambda: client["counts"].get("a", "b"), tm.SetupError, r"is \(word\)"),
        (lambda: client["counts"].rows(m="eq.1"), tm.SetupError, "no column 'm'"),
        (lambda: client.send("lines", {"line": "a"}), tm.DataError, "Put it in a list"),
        (lambda: client.send("lines", ["a", "b\nc"]), tm.DataError, "Row 2 .* line break"),
        (lambda: client.send("sales", [{"day": 5}]), tm.DataError, "rows:1"),
        (lambda: tm.Client(f"127.0.0.1:{free_ports(1)[0]}", patience=0).sync(), tm.Unreachable, "No job answers"),
    ]:
        with pytest.raises(error, match=message):
            call()
    sent = client.send("sales", [{}, {"day": 5}])
    assert (sent.records, sent.rejected, sent.errors[0]["line"]) == (2, 1, 2)


def test_both_clients_have_the_same_methods():
    def methods(owner):
        return {name for name, _ in inspect.getmembers(type(owner), inspect.isfunction) if not name.startswith("_")}

    with tm.Client() as client:
        assert methods(tm.AsyncClient()) - methods(client) == {"describe"}
        assert methods(tm.AsyncClient()["q"]) - methods(client["q"]) == {"path"}


def test_a_started_job_keeps_its_state_and_leaves_the_loop_free():
    in_step, go_on = threading.Event(), threading.Event()

    def blocking(row):
        in_step.set()
        assert go_on.wait(60)
        return row

    async def main():
        loop, job = asyncio.get_running_loop(), tm.Job("started")

        async def on_callers_loop(row):
            assert asyncio.get_running_loop() is loop
            return row

        rows = job.stream("words", {"word": str}).map(blocking, {"word": str}).map(on_callers_loop, {"word": str})
        job.query("counts", rows.group_by("word").reduce(n=tm.count()))
        async with tm.start(job, state="state") as client:
            changes = client["counts"].subscribe()
            assert (await anext(changes)).upserts == []
            sending = asyncio.create_task(client.send("words", [{"word": "a"}]))
            await asyncio.to_thread(in_step.wait)
            assert await client["counts"].get("a") is None
            go_on.set()
            await sending
            assert (await anext(changes)).upserts == [{"word": "a", "n": 1}]
        async with tm.start(job, state="state") as client:
            assert await client["counts"].get("a") == {"word": "a", "n": 1}

    asyncio.run(main())


def test_subscriptions_end_with_their_client_and_later_calls_say_so(service, client):
    async def main():
        async with tm.start(words()) as started:
            changes = started["counts"].subscribe()
            await anext(changes)
            waiting = asyncio.ensure_future(anext(changes, "ended"))
        assert await asyncio.wait_for(waiting, 20) == "ended"
        with pytest.raises(tm.SetupError, match="closed"):
            await started.sync()
        async with tm.AsyncClient(service.url) as remote:
            changes = remote["counts"].subscribe()
            await anext(changes)
            waiting = asyncio.ensure_future(anext(changes, "ended"))
            await remote.sync()
        assert await asyncio.wait_for(waiting, 20) == "ended"

    asyncio.run(main())
    changes = client["counts"].subscribe()
    next(changes)
    reader = threading.Thread(target=list, args=[changes])
    reader.start()
    client.sync()
    client.close()
    reader.join()
    with pytest.raises(tm.SetupError, match="closed"):
        client.sync()


def test_clients_leave_no_warnings_however_they_are_dropped(service):
    done = subprocess.run([sys.executable, "-X", "dev", "-c", DROPPING, service.url], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if not line.startswith("Executing")]) == (0, [])


def test_what_stops_a_started_job_reaches_the_application():
    async def main(job, **options):
        async with tm.start(job, **options) as client:
            await client.send("words", [{"word": "a"}])

    failing = tm.Job("failing")
    failing.query("rows", failing.stream("words", {"word": str}).map(lambda row: 1 / 0, {"n": int}))
    with pytest.raises(tm.CodeError, match="ZeroDivisionError"):
        asyncio.run(main(failing))
    with pytest.raises(tm.SetupError, match="has no file"):
        asyncio.run(main(words(), source={"words": "absent.jsonl"}))
    with pytest.raises(tm.SetupError, match="needs a secret"):
        asyncio.run(main(words(), listen="0.0.0.0:0"))


def test_the_driver_takes_any_source_and_leaves_out_sinks():
    job = tm.Job("driven")
    rows = job.stream("rows", {"text": str, "n": int, "_timestamp": datetime}, format="csv", location="kafka:rows")
    job.query("rows", rows, sink="kafka:out", history="10m")
    with Driver(job, start=datetime(2024, 1, 1)) as driver:
        driver.send("rows", [{"n": 1, "text": 'a,"b"'}, b"bad"])
        driver.restart()
        assert driver.rows("rows") == [{"text": 'a,"b"', "n": 1, "_timestamp": datetime(2024, 1, 1)}]
        driver.advance("11m")
        assert (driver.rows("rows"), len(driver.rows("_rejected"))) == ([], 1)
