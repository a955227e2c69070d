import json
import os
import signal
import subprocess
import sys
import textwrap
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from tests.broker import free_ports

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "tidemill"]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("The real inputs are not beside the checkout, in ../shared/data.")
    return folder


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_job(body):
    Path("job.py").write_text(
        "import polars as pl\nimport tidemill as tm\njob = tm.Job('test')\n" + textwrap.dedent(body)
    )
    return "job.py"


def tidemill(*arguments, stdin=b"", env=None):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, env={**os.environ, **(env or {})}
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done


def rows_of(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


class Service:
    def __init__(self, arguments):
        self._arguments = list(map(str, arguments))
        self.url = f"http://127.0.0.1:{free_ports(1)[0]}"

    def start(self):
        self.process = subprocess.Popen(
            [*COMMAND, "run", *self._arguments, "--listen", self.url.removeprefix("http://")]
        )
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if self.request("/readyz")[0] == 200:
                    return self
            except OSError:
                time.sleep(0.02)
        raise AssertionError("The job did not become ready.")

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait()

    def request(self, path, body=None, **headers):
        request = urllib.request.Request(self.url + path, body, {k.replace("_", "-"): v for k, v in headers.items()})
        try:
            response = DIRECT.open(request)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            text = response.read().decode()
            return response.status, json.loads(text) if "json" in response.headers["Content-Type"] else text

    def rows(self, query):
        """After a sync, so with all input so far."""
        assert self.request("/v1/sync", b"")[0] == 200
        status, page = self.request(f"/v1/queries/{query}")
        assert status == 200, page
        return page["rows"]


@pytest.fixture
def serve():
    services = []

    def start(*arguments):
        services.append(Service(arguments))
        return services[-1].start()

    yield start
    for service in services:
        service.stop(signal.SIGKILL)
