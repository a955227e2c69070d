"""`top` against a plain sort, and as its readers get it."""

import asyncio
import json
import math
from contextlib import aclosing
from random import Random

import pytest

import tidemill as tm
from tests.broker import free_ports
from tests.engine.driver import Driver
from tests.kafka.workers import Server

SCORES = [None, math.nan, math.inf, -math.inf, -1.0, 0.0, 1.0, 1.0, 2.0, 2.0]
SCHEMA = {"id": int, "team": str, "score": float}


def ranked(rows, n, descending, ties):
    """NaN is the greatest number, and null comes last either way."""

    def merit(row):
        score, sign = row["score"], -1 if descending else 1
        return (1, 0, 0) if score is None else (0, sign, 0) if math.isnan(score) else (0, 0, sign * score)

    for team in (None, "a"):
        members = sorted((row for row in rows if row["team"] == team), key=lambda row: (merit(row), row["id"]))
        merits = list(map(merit, members))
        ranks = [1 + (merits.index(each) if ties else place) for place, each in enumerate(merits)]
        yield from ((team, row["id"], rank) for row, rank in zip(members, ranks, strict=True) if rank <= n)


@pytest.mark.parametrize("memory", [4096, 1 << 30])
def test_top_is_the_start_of_a_sort_as_rows_rise_fall_and_go(tmp_path, memory):
    random, job = Random(memory), tm.Job("top")
    table = job.table("table", SCHEMA, key="id", format="msgpack")
    stream = job.stream("stream", SCHEMA, format="msgpack")
    kinds = [(name, down, ties) for name in ("table", "stream") for down in (False, True) for ties in (False, True)]
    for number, (name, down, ties) in enumerate(kinds):
        rows = table if name == "table" else stream
        job.query(f"q{number}", rows.top(3, by="score", per="team", descending=down, ties=ties, rank="rank"))
    latest, every = {}, []
    with Driver(job, tmp_path, memory=memory) as driver:
        for turn in range(12):
            rows = [
                {"id": random.randrange(14), "team": random.choice([None, "a"]), "score": random.choice(SCORES)}
                for _ in range(random.choice([1, 3, 60]))
            ]
            gone = random.sample(range(14), random.choice([0, 2, 9]))
            driver.send("stream", rows)
            driver.send("table", rows + [{"id": id, "_op": "delete"} for id in gone])
            every += rows
            latest = {id: row for id, row in (latest | {row["id"]: row for row in rows}).items() if id not in gone}
            if turn % 5 == 4:
                driver.restart()
            for number, (name, down, ties) in enumerate(kinds):
                expected = list(ranked(every if name == "stream" else latest.values(), 3, down, ties))
                served = driver.frame(f"q{number}")["team", "id", "rank"].rows()
                assert sorted(served, key=lambda row: row[0] or "") == expected


def test_pages_and_snapshots_come_in_rank_order_and_a_falling_count_gives_way(tmp_path):
    job = tm.Job("votes")
    counts = job.table("votes", {"id": int, "name": str}, key="id").group_by("name").reduce(n=tm.count())
    job.query("top", counts.top(4, by="n"))
    job.query("tied", counts.top(2, by="n", ties=True, rank="rank"))
    names = "eeeeeddddccccaabbf"

    def paged(server, query):
        rows, path = [], f"/v1/queries/{query}?limit=1"
        while path:
            page = json.loads(server.request("GET", path))
            rows, path = rows + [tuple(row.values()) for row in page["rows"]], page["next"]
        return rows

    async def run():
        server = Server(f"127.0.0.1:{free_ports(1)[0]}")
        async with tm.start(job, state=tmp_path, listen=server.address) as client:
            await client.send("votes", [{"id": id, "name": name} for id, name in enumerate(names)])
            assert await asyncio.to_thread(paged, server, "top") == [("e", 5), ("c", 4), ("d", 4), ("a", 2)]
            assert await asyncio.to_thread(paged, server, "tied") == [("e", 5, 1), ("c", 4, 2), ("d", 4, 2)]
            async with aclosing(client["top"].subscribe()) as changes:
                assert [row["name"] for row in (await anext(changes)).upserts] == list("ecda")
                await client.send("votes", [{"id": id, "_op": "delete"} for id in range(4)])
                change = await anext(changes)
            assert (change.deletes, change.upserts) == ([{"name": "e"}], [{"name": "b", "n": 2}])
            assert await asyncio.to_thread(paged, server, "top") == [("c", 4), ("d", 4), ("a", 2), ("b", 2)]

    asyncio.run(run())
