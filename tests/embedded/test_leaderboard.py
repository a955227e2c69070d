"""The FastAPI example, under uvicorn."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx

from tests.broker import free_ports
from tests.embedded.conftest import ROOT
from tests.kafka.waiting import until


@contextmanager
def leaderboard():
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "uvicorn", "--app-dir", ROOT / "examples", "leaderboard:app", "--port", str(port)]

    def is_up():
        assert server.poll() is None, server.stderr.read()
        with suppress(httpx.ConnectError):
            return http.get("/top").is_success

    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http,
    ):
        try:
            until(is_up, "the application to start")
            yield http
            server.send_signal(signal.SIGINT)
            log = server.communicate()[1]
            assert ("shutdown complete" in log, "Traceback" in log) == (True, False), log
        finally:
            server.kill()


def test_scores_reach_the_top_ten_and_its_stream_and_outlast_a_restart():
    scores = [{"player": f"p/{points}", "points": points} for points in range(12)]
    with leaderboard() as http, http.stream("GET", "/top/live") as live:
        boards = (json.loads(line.removeprefix("data: ")) for line in live.iter_lines() if line)
        assert next(boards) == []
        for _ in range(2):
            http.post("/scores", json=scores, headers={"Idempotency-Key": "first"}).raise_for_status()
        assert [row["points"] for row in next(boards)] == list(range(11, 1, -1))
        http.post("/scores", json=[{"player": "p/1", "points": 10}]).raise_for_status()
        top = next(boards)
        assert top == http.get("/top").json()
        assert top[0] == http.get("/players/p/1").json() == {"player": "p/1", "points": 11, "games": 2}
        assert http.get("/players/nobody").status_code == 404
        assert http.post("/scores", json=scores[:1], headers={"Idempotency-Key": "first"}).status_code == 400
        live.close()
    with leaderboard() as http:
        assert http.get("/top").json() == top
