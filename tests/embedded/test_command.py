"""The command as a newcomer meets it, mistakes included."""

import json
import socket
import subprocess
from datetime import datetime
from pathlib import Path

import pytest

from tests.embedded.conftest import COMMAND, rows_of, tidemill, write_job

TOTALS = """
orders = job.stream("orders", {"city": str, "n": int})
job.query("totals", orders.group_by("city").reduce(n=tm.sum("n")))
"""
ORDERS = '{"city": "Oslo", "n": 2}\nnonsense\n{"city": "[bold]Rome\\u001b", "n": 1}\n'


@pytest.fixture
def job():
    Path("orders.jsonl").write_text(ORDERS)
    return write_job(TOTALS)


def test_once_shows_results_and_counts_and_keeps_no_state(job):
    done = tidemill("run", job, "--source", "orders=orders.jsonl", "--once")
    assert done.returncode == 0
    assert "Oslo" in done.stdout
    assert r"[bold]Rome\x1b" in done.stdout
    assert "orders.jsonl:2" in done.stdout
    assert "3 records read, 1 rejected" in done.stderr
    assert not Path(".tidemill").exists()


def test_print_keeps_standard_output_for_the_rows():
    job = write_job("""
        print("loading")
        def noisy(row):
            print("mapping")
            return {"size": len(row["line"])}
        job.query("sizes", job.stream("lines", format="text").map(noisy, {"size": int}))
    """)
    done = tidemill(
        "run", job, stdin=b"abc\n", env={"TIDEMILL_SOURCE": "lines=-", "TIDEMILL_ONCE": "1", "TIDEMILL_PRINT": "sizes"}
    )
    assert rows_of(done) == [{"size": 3}]
    assert done.stderr.startswith("loading\nmapping\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.py", "missing.py cannot be read"),
        ("job.py --source orders=nowhere.json", "no file at nowhere.json"),
        ("job.py --source order=orders.jsonl", "no source 'order'. It has: orders"),
        ("job.py --source orders.jsonl", "NAME=LOCATION"),
        ("job.py --once", "--source orders=FILE"),
        ("job.py --once --source orders=orders.jsonl --print total", "It has: totals"),
        ("job.py --print totals", "needs --once"),
        ("job.py --workers 2", "Add --kafka"),
        ("job.py --source orders=kafka:orders", "Give --kafka"),
        ("job.py --sink totals=out.csv", "--print totals"),
        ("job.py --memory 5", "such as 512MB"),
        ("job.py --listen here", "HOST:PORT"),
        ("job.py --listen 0.0.0.0:0", "--token"),
    ],
)
def test_a_wrong_command_says_what_to_do(job, arguments, message):
    done = tidemill("run", *arguments.split())
    assert done.returncode != 0
    assert message in done.stderr


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("job.stream('a', {'city': str}).group_by('cty')", "job.py:4: group_by: there is no column 'cty'"),
        ("1 / 0", "job.py:4: ZeroDivisionError"),
        ("def", "SyntaxError"),
        ("del job", "has no job"),
        ("other = tm.Job('other')", "job.py:job, job.py:other"),
        ("job.stream('a', format='text')", "has no query"),
    ],
)
def test_a_wrong_job_file_names_the_line(body, message):
    done = tidemill("run", write_job(body))
    assert done.returncode == 1
    assert message in done.stderr


def test_a_port_in_use(job):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = tidemill("run", job, "--listen", f"127.0.0.1:{taken.getsockname()[1]}")
    assert (done.returncode, "is in use. Choose another with --listen" in done.stderr) == (1, True)


def test_send_sync_get(job, serve):
    service = serve(job)
    Path("more.csv").write_text("N;City\n5;Oslo\n")
    assert "Sent 3 records" in tidemill("send", "orders", "orders.jsonl", "--url", service.url).stderr
    assert "Sent 1 record." in tidemill("send", "orders", "more.csv", "--url", service.url).stderr
    assert tidemill("sync", "--url", service.url).returncode == 0
    assert rows_of(tidemill("get", "totals", "Oslo", "--url", service.url)) == [{"city": "Oslo", "n": 7}]
    assert len(rows_of(tidemill("get", "totals", env={"TIDEMILL_URL": service.url}))) == 2
    assert "It has: totals" in tidemill("get", "total", "--url", service.url).stderr


def test_send_cuts_a_large_file_between_records(job, serve):
    service = serve(job)
    Path("large.csv").write_text("A title\ncity,n\n" + '"two\nlines",1\n' * 700_000 + "Oslo,x\n")
    done = tidemill("send", "orders", "large.csv", "--url", service.url)
    assert "large.csv:1400003: 'x' in the column 'n'" in done.stderr
    [row] = service.rows("totals")
    assert row["city"] == "two\nlines"
    assert f"The first {row['n']:,} records were sent" in done.stderr


def test_reset_asks_and_waits_for_the_job_to_stop(job, serve):
    service = serve(job)
    service.request("/v1/sources/orders", ORDERS.encode())
    assert "in use by a running worker" in tidemill("run", job).stderr
    assert "in use by a running worker" in tidemill("reset", job, "--yes").stderr
    service.stop()
    assert tidemill("reset", job, stdin=b"n\n").returncode == 1
    assert "has 16 shards, not 4" in tidemill("run", job, "--shards", "4", "--listen", "127.0.0.1:0").stderr
    assert len(service.start().rows("totals")) == 2
    service.stop()
    assert tidemill("reset", job, stdin=b"y\n").returncode == 0
    assert service.start().rows("totals") == []


def test_send_passes_on_what_trickles_from_a_pipe(job, serve):
    service = serve(job)
    with subprocess.Popen([*COMMAND, "send", "orders", "-", "--url", service.url], stdin=subprocess.PIPE) as sender:
        sender.stdin.write(b'{"city": "Oslo", "n": 1}\n{"city": "Ro')
        sender.stdin.flush()
        while not (rows := service.rows("totals")):
            assert sender.poll() is None
        sender.communicate(b'me", "n": 2}')
    assert rows == [{"city": "Oslo", "n": 1}]
    assert len(service.rows("totals")) == 2


def test_a_glob_gives_its_files_format_and_a_variable_may_hold_spaces(job):
    Path("my files").mkdir()
    Path("my files/a.csv").write_text("city,n\nOslo,1\n")
    done = tidemill("run", job, "--once", "--print", "totals", env={"TIDEMILL_SOURCE": "orders=my files/*"})
    assert rows_of(done) == [{"city": "Oslo", "n": 1}]


def test_a_field_that_no_record_has_is_pointed_out(job):
    done = tidemill("run", job, "--once", "--source", "orders=-", stdin=b'{"City": "Oslo", "n": 1}\n' * 100)
    assert "No record of 'orders' so far has the field 'city'" in done.stderr
    assert "'n'" not in done.stderr


def json_logs(*arguments, **settings):
    done = subprocess.run([*COMMAND, "run", *arguments, "--log-format", "json"], capture_output=True, **settings)
    entries = [json.loads(line) for line in done.stderr.splitlines()]
    assert all(datetime.fromisoformat(entry["time"]).tzinfo and entry["worker"] == 0 for entry in entries)
    return done.returncode, entries


@pytest.mark.parametrize(("options", "levels"), [([], ["warning", "info"]), (["--log-level", "error"], ["info"])])
def test_json_logs_have_warnings_and_the_summary(job, options, levels):
    _, entries = json_logs(job, "--once", "--source", "orders=-", *options, input=b'{"n": 1}\n' * 100)
    assert [entry["level"] for entry in entries if not entry["message"].endswith("so far")] == levels
    assert entries[-1]["message"].startswith("100 records read")


@pytest.mark.parametrize(
    ("options", "status", "message"), [(["--memory", "5"], 1, "such as 512MB"), (["--shards", "0"], 2, "--shards")]
)
def test_json_logs_have_the_final_error(job, options, status, message):
    code, (entry,) = json_logs(job, *options)
    assert (code, entry["level"], message in entry["message"]) == (status, "error", True)


def test_json_logs_have_exceptions():
    code, (entry,) = json_logs(write_job("job.plan = lambda: 1 / 0"))
    assert (code, entry["message"]) == (1, "ZeroDivisionError: division by zero")
    assert "job.py" in entry["exception"]
