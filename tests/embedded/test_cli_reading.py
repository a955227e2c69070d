"""`get`, `watch`, `status` and `send`, in a pipe and on a terminal."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import termios
from contextlib import contextmanager
from pathlib import Path

import pytest
import trustme

from tests.broker import free_ports
from tests.embedded.conftest import COMMAND, rows_of, tidemill, write_job

JOB = """
orders = job.stream("orders", {"city": str, "n": int})
job.query("totals", orders.group_by("city").reduce(n=tm.sum("n")), versions=3)
job.query("orders", orders)
"""
ODD_KEYS = ["", "-hello", "-5", "a&b=c,d/../%41+#?", "eq.null", "[red]é\x1b[2J\n"]


def post(service, **totals):
    body = "".join(json.dumps({"city": city, "n": n}) + "\n" for city, n in totals.items())
    assert service.request("/v1/sources/orders", body.encode())[0] == 200


@pytest.fixture
def service(serve, monkeypatch):
    service = serve(write_job(JOB))
    monkeypatch.setenv("TIDEMILL_URL", service.url)
    post(service, Oslo=2, Rome=30, Bern=10)
    return service


class Terminal:
    def __init__(self, descriptor, process):
        self._descriptor, self.process, self.raw = descriptor, process, b""

    def _read(self):
        try:
            piece = os.read(self._descriptor, 1 << 16)
        except OSError:  # The command has ended.
            piece = b""
        self.raw += piece
        return piece

    def _screens(self):
        """What was written between the erasing of lines, without colours and with single spaces."""
        text = re.sub(r"\x1b\[[\d;?]*[mlh]", "", self.raw.decode(errors="replace"))
        return "\n".join(" ".join(line.split()) for line in text.split("\r\n")).split("\x1b[2K")

    @property
    def screen(self):
        return self._screens()[-1]

    def until(self, *texts):
        """The first screen from now on that has them all."""
        now = len(self._screens()) - 1
        while not (found := [each for each in self._screens()[now:] if all(text in each for text in texts)]):
            assert self._read(), self.screen
        return found[0]

    def to_the_end(self):
        while self._read():
            pass
        assert self.process.wait() == 0, self.screen
        return self.screen


@contextmanager
def on_terminal(*arguments, lines=10):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (lines, 100))
    env = {name: value for name, value in os.environ.items() if name not in ("LINES", "COLUMNS", "NO_COLOR")}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen([*COMMAND, *arguments], env={**env, "TERM": "xterm"}, **streams)
    os.close(theirs)
    try:
        yield Terminal(ours, process)
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def shown(*arguments):
    with on_terminal(*arguments) as terminal:
        return terminal.to_the_end()


@contextmanager
def watching(*arguments):
    process = subprocess.Popen([*COMMAND, "watch", *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with process:
        try:
            yield process
        finally:
            process.kill()


def test_get_filters_orders_and_limits(service):
    def cities(*arguments, **env):
        return [row["city"] for row in rows_of(tidemill("get", "totals", *arguments, env=env))]

    assert cities("--where", "n=gte.10", "--where", "n=lt.30") == ["Bern"]
    assert cities("--order", "n.desc", "--limit", 2) == ["Rome", "Bern"]
    assert cities(
        TIDEMILL_WHERE="n=gt.2 city=neq.New York", TIDEMILL_URL=f"127.0.0.1:{free_ports(1)[0]},{service.url}"
    ) == ["Bern", "Rome"]
    assert "Rome 30\nBern 10\n2 rows" in shown("get", "totals", "--order", "n.desc", "--limit", "2")
    assert "such as n=gte.10" in tidemill("get", "totals", "--where", "n>3").stderr
    assert "no column 'm'" in tidemill("get", "totals", "--where", "m=eq.3").stderr
    mistyped = tidemill("get", "totals", "Oslo", "--tokn=hush").stderr
    assert "--tokn" in mistyped and "hush" not in mistyped


def test_any_text_is_a_key(service):
    post(service, **dict.fromkeys([*ODD_KEYS, "--url"], 1))
    for key in [*([each] for each in ODD_KEYS), ["--", "--url"]]:
        assert rows_of(tidemill("get", "totals", *key)) == [{"city": key[-1], "n": 1}]
    assert r"[red]é\x1b[2J\n 1" in shown("get", "totals")
    assert "not UTF-8" in tidemill("get", "totals", os.fsdecode(b"\xff")).stderr


def test_get_gives_versions(service):
    post(service, Oslo=5)
    assert [each["row"]["n"] for each in rows_of(tidemill("get", "totals", "Oslo", "--versions"))] == [7, 2]
    assert re.search(r"Oslo 7\n20\S+ Oslo 2\n2 versions", shown("get", "totals", "Oslo", "--versions"))
    assert "Give its (city)" in tidemill("get", "totals", "--versions").stderr


def test_watch_in_a_pipe_gives_each_event_once_across_a_restart(service):
    with watching("totals", "--where", "n=lt.10") as watch:
        first = {"reset": True, "upserts": [{"city": "Oslo", "n": 2}], "deletes": [], "ready": True}
        assert json.loads(watch.stdout.readline()) == first
        service.stop(signal.SIGKILL)
        post(service.start(), Oslo=8)
        while not (event := json.loads(watch.stdout.readline()))["deletes"]:
            assert not event["upserts"]
        assert event == {"reset": False, "upserts": [], "deletes": [{"city": "Oslo"}], "ready": True}


def test_watch_in_a_pipe_ends_quietly(service):
    post(service, **{f"city {number}": 1 for number in range(10_000)})  # More than a pipe holds.
    for ending in (signal.SIGINT, signal.SIGTERM, None):
        with watching("totals", *["Oslo"] * (ending is None)) as watch:
            assert watch.stdout.read(1) == b"{"
            watch.send_signal(ending) if ending else watch.stdout.close()
            assert (watch.wait(), watch.stderr.read()) == (0, b"")


def test_watch_on_a_terminal_fits_marks_changes_and_reconnects(service):
    post(service, **{f"[b]{number}": 1 for number in range(20)})
    with on_terminal("watch", "totals", "--order", "n.desc") as terminal:
        screen = terminal.until("live", "Ctrl-C")
        assert "Rome 30\nBern 10\nOslo 2\n[b]0 1\n[b]1 1\nThe first 5 rows" in screen
        assert len(screen.splitlines()) < 10
        post(service, Oslo=100)
        terminal.until("* Oslo 102\nRome 30\n")
        service.stop()
        terminal.until("reconnecting", "Oslo 102")
        service.start()
        terminal.until("live", "\nOslo 102\n")
        terminal.process.send_signal(signal.SIGINT)
        assert "Oslo 102" in terminal.to_the_end()
        assert b"\x1b[?25h" in terminal.raw  # The cursor is back.


def test_watch_shows_a_streams_newest_rows_first(service):
    with on_terminal("watch", "orders", "--limit", "2") as terminal:
        terminal.until("Bern 10\nRome 30\nThe newest 2 rows")
        post(service, Lima=4)
        terminal.until("Lima 4\nBern 10\nThe newest 2 rows")
        terminal.process.terminate()
        terminal.to_the_end()


def test_send_tells_of_rejects_and_status_counts_them(service):
    Path("more.jsonl").write_text('{"n": 1}\n\n{"n": "x"}\n' + "nonsense\n" * 150)
    done = tidemill("send", "orders", "more.jsonl")
    first, *others, last = done.stderr.splitlines()
    assert (done.returncode, len(others)) == (0, 99)
    assert first.startswith("more.jsonl:3: rejected: Expected `int")
    assert last.startswith("Sent 152 records. 151 rejected")

    (status,) = rows_of(tidemill("status"))
    assert (status["records"], status["rejected"]) == (155, 151)
    assert json.loads(shown("status", "--json"))["rejected"] == 151
    screen = shown("status")
    for line in ["test (embedded) is ", "orders 155 151 0", "caught up 155 0", " 0-15 ", "reduce job.py:6 4 "]:
        assert line in screen


def test_reading_commands_take_a_token_and_an_issuer():
    issuer = trustme.CA()
    issuer.cert_pem.write_to_path("issuer.pem")
    issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("own.pem")
    address = f"127.0.0.1:{free_ports(1)[0]}"
    env = {"TIDEMILL_TOKEN": "hush-hush", "TIDEMILL_URL": f"https://{address}", "TIDEMILL_LISTEN": address}
    command = [*COMMAND, "run", write_job(JOB), "--tls-cert", "own.pem", "--log-level", "debug"]
    with subprocess.Popen(command, env={**os.environ, **env}, stderr=subprocess.PIPE, text=True) as job:
        try:
            while "serves on" not in (line := job.stderr.readline()):
                assert line and "hush" not in line
            assert "--tls-ca" in tidemill("sync", env=env).stderr
            for arguments in (["send", "orders", "-"], ["sync"], ["status"], ["get", "totals"]):
                done = tidemill(*arguments, "--tls-ca", "issuer.pem", stdin=b'{"n": 1}', env=env)
                assert done.returncode == 0 and "hush" not in done.stdout + done.stderr
            assert rows_of(done) == [{"city": None, "n": 1}]
        finally:
            job.terminate()
        assert "hush" not in job.stderr.read()


def test_logs_on_a_terminal_are_coloured_and_escaped():
    job = write_job(JOB + "import logging; logging.warning('[bold]%s', '\\x1b[2J')")
    with on_terminal("run", job, "--listen", "127.0.0.1:0") as terminal:
        assert r"[bold]\x1b[2J" in terminal.until("serves on http://127.0.0.1:")
        assert b"\x1b[33m[bold]" in terminal.raw


def test_reading_loads_no_store_broker_or_server():
    code = "import sys, tidemill.cli.commands, tidemill.cli.reading, tidemill.cli.sending; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"rocksdict", "aiokafka", "aiohttp.web"} & set(loaded)
