"""A worker's process, as seen from outside: its log, its HTTP interface, its signals and its traps."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.kafka.waiting import DEADLINE_SECONDS, until

REPOSITORY = Path(__file__).resolve().parents[2]


def environment(**variables):
    """The user's own settings must not send a test to a real job or broker."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TIDEMILL_")}
    return {**inherited, **{name: str(value) for name, value in variables.items()}}


def tidemill(*arguments, input=None, status=0):
    """Run a command to its end."""
    result = subprocess.run(
        [sys.executable, "-m", "tidemill", *map(str, arguments)],
        input=input or "",
        capture_output=True,
        encoding="utf-8",
        env=environment(),
        cwd=REPOSITORY,
        timeout=DEADLINE_SECONDS,
    )
    assert result.returncode == status, result.stderr
    return result


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


class Server:
    """One worker's HTTP interface."""

    def __init__(self, address):
        self.address, self.url = address, f"http://{address}"

    def ask(self, method, path):
        """Send a request, and return the function that waits for its status and body."""
        connection = HTTPConnection(self.address, timeout=DEADLINE_SECONDS)
        connection.request(method, path)

        def answer():
            with closing(connection):
                response = connection.getresponse()
                return response.status, response.read().decode()

        return answer

    def request(self, method, path):
        """A worker that is recovering is asked again."""

        def attempt():
            status, body = self.ask(method, path)()
            assert status in (200, 503), body
            return status == 200 and body

        return until(attempt, f"an answer to {method} {path}")

    def sync(self):
        self.request("POST", "/v1/sync")

    def rows(self, query):
        rows, path = [], f"/v1/queries/{query}"
        while path:
            page = json.loads(self.request("GET", path))
            rows, path = rows + page["rows"], page["next"]
        return rows

    def synced(self, query):
        self.sync()
        return self.rows(query)

    def samples(self, name):
        families = text_string_to_metric_families(self.request("GET", "/metrics"))
        return [sample for family in families for sample in family.samples if sample.name == name]

    def metric(self, name):
        return sum(sample.value for sample in self.samples(name))


class Worker(Server):
    def __init__(self, folder, state, arguments, variables, traps):
        self.state, self._folder = state, folder
        folder.mkdir()
        for point, action in traps.items():
            self.trap(point, action)
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "tests.kafka.launcher", *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment(TRAPS=folder, **variables),
                cwd=REPOSITORY,
                process_group=0,
            )

    @property
    def log(self):
        return (self._folder / "log").read_text(errors="replace")

    @property
    def address(self):
        return self.servers(1)[0].address

    @property
    def url(self):
        return f"http://{self.address}"

    def servers(self, count):
        """Its own first, then those of the workers that it starts."""

        def announced():
            assert self.process.poll() is None, f"The worker has ended:\n{self.log}"
            addresses = re.findall(r"serves on http://([\d.:]+),", self.log)
            return len(addresses) >= count and addresses

        return [Server(address) for address in until(announced, "the worker to listen")]

    def trap(self, point, action):
        """The launcher has the points and the actions."""
        draft = self._folder / "draft"
        draft.write_text(action)
        draft.rename(self._folder / point)

    def await_trap(self, point):
        until((self._folder / f"{point}.sprung").exists, f"the worker to get to the point {point!r}")

    def release(self, point):
        (self._folder / f"{point}.sprung").unlink()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        self.await_freeze()

    def await_freeze(self):
        flags = os.WSTOPPED | os.WNOHANG
        until(lambda: os.waitid(os.P_PID, self.process.pid, flags), "the worker to freeze")

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def await_exit(self):
        return self.process.wait(DEADLINE_SECONDS)

    def stop(self):
        self.process.terminate()
        assert self.await_exit() == 0, self.log

    def kill(self):
        """With any workers that it started."""
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def failure(self):
        """Wait for the job to stop, and return what it gives as the cause."""
        assert self.await_exit() == 1, self.log
        assert "Traceback" not in self.log
        return self.log[self.log.index("Error: ") :]


def await_shares(servers, shards):
    """Return once all of these workers serve, and have split the shards evenly among them."""

    def settled():
        shares = [server.metric("tidemill_shards") for server in servers]
        ready = all(server.metric("tidemill_ready") for server in servers)
        return ready and sum(shares) == shards and max(shares) - min(shares) <= 1

    until(settled, f"{len(servers)} workers to share {shards} shards")
