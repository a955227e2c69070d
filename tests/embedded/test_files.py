"""Each whole line of a followed file counts once, whatever happens to the file or the job."""

import shutil
import signal
from pathlib import Path

import pytest

from tests.embedded.conftest import rows_of, tidemill, write_job


@pytest.fixture
def job():
    return write_job('job.query("lines", job.stream("log", format="text").group_by("line").reduce(n=tm.count()))')


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


def counts(service):
    return {row["line"]: row["n"] for row in service.rows("lines")}


def once(*lines):
    return dict.fromkeys(lines, 1)


def test_a_half_written_line_waits(job, serve):
    append("app.log", "one\ncafé".encode()[:-1])
    service = serve(job, "--source", "log=app.log")
    assert counts(service) == once("one")
    append("app.log", "é\r".encode()[1:])
    assert counts(service) == once("one")
    append("app.log", b"\n")
    assert counts(service) == once("one", "café")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_resumes(job, serve, how):
    append("app.log", b"a\nb\n")
    service = serve(job, "--source", "log=app.log")
    assert counts(service) == once("a", "b")
    assert service.stop(how) == (0 if how == signal.SIGTERM else -how)
    append("app.log", b"a\n")
    assert counts(service.start()) == {"a": 2, "b": 1}


def test_kills_under_backlog_lose_and_double_nothing(job, serve):
    append("app.log", b"")
    service = serve(job, "--source", "log=app.log")
    for _ in range(3):
        append("app.log", b"a\nb\n" * 1_000_000)
        service.request("/readyz")
        service.stop(signal.SIGKILL)
        service.start()
    assert counts(service) == {"a": 3_000_000, "b": 3_000_000}


@pytest.mark.parametrize("location", ["app.log", "app.log*"])
@pytest.mark.parametrize("running", [True, False])
def test_a_rotated_file_is_finished_under_its_new_name(job, serve, location, running):
    append("app.log", b"a\n")
    service = serve(job, "--source", f"log={location}")
    assert counts(service) == once("a")
    if not running:
        service.stop()
    append("app.log", b"b\n")
    Path("app.log").rename("app.log.1")
    append("app.log", b"c\n")
    if not running:
        service.start()
    assert counts(service) == once("a", "b", "c")
    append("app.log.1", b"late\n")
    service.stop()
    assert counts(service.start()) == once("a", "b", "c", "late")
    assert service.rows("_rejected") == []


def test_truncation_is_found_by_content(job, serve):
    append("app.log", b"old\n")
    service = serve(job, "--source", "log=app.log")
    assert counts(service) == once("old")
    service.stop()
    Path("app.log").write_bytes(b"new\nand longer\n")
    assert counts(service.start()) == once("old", "new", "and longer")
    [warning] = service.rows("_rejected")
    assert "lines may have been lost" in warning["reason"]


def test_a_file_saved_anew_or_moved_with_its_state_is_not_read_twice(job):
    def run(folder):
        arguments = ["--source", f"log={folder}/app.log", "--state", f"{folder}/state", "--once", "--print", "lines"]
        return {row["line"]: row["n"] for row in rows_of(tidemill("run", job, *arguments))}

    Path("here").mkdir()
    append("here/app.log", b"a\nb")
    assert run("here") == once("a", "b")
    Path("saved").write_bytes(b"a\nb\nc\n")
    Path("saved").replace("here/app.log")
    assert run("here") == once("a", "b", "c")
    shutil.copytree("here", "there")
    assert run("there") == once("a", "b", "c")


@pytest.mark.parametrize("location", ["logs", "logs/*.log"])
def test_new_files_are_picked_up_even_if_they_repeat_an_old_one(job, serve, location):
    Path("logs").mkdir()
    service = serve(job, "--source", f"log={location}")
    assert counts(service) == {}
    append("logs/1.log", b"a\n")
    assert counts(service) == once("a")
    append("logs/2.log", b"a\nb\n")
    assert counts(service) == {"a": 2, "b": 1}
    Path("logs/1.log").unlink()
    append("logs/3.log", b"c\n")
    assert counts(service) == {"a": 2, "b": 1, "c": 1}


def test_standard_input(job):
    done = tidemill("run", job, "--source", "log=-", "--once", "--print", "lines", stdin=b"a\nb\n" * 500_000 + b"c")
    assert rows_of(done) == [{"line": "a", "n": 500_000}, {"line": "b", "n": 500_000}, {"line": "c", "n": 1}]


def test_a_file_that_leaves_the_source_is_not_read_and_resumes_when_it_returns(job):
    def run(file):
        done = tidemill("run", job, "--source", f"log={file}", "--state", "state", "--once", "--print", "lines")
        return {row["line"]: row["n"] for row in rows_of(done)}

    append("january.log", b"a\n")
    append("february.log", b"b\n")
    assert run("january.log") == once("a")
    append("january.log", b"c\n")
    assert run("february.log") == once("a", "b")
    assert run("january.log") == once("a", "b", "c")


def test_new_files_count_even_if_they_get_the_inode_and_the_content_of_a_deleted_one(job, serve):
    Path("spool").mkdir()
    service = serve(job, "--source", "log=spool")
    for number in (1, 10, 11, 12):
        append(f"spool/batch-{number}", b"click\n")
        counted = counts(service)
        Path(f"spool/batch-{number}").unlink()
    assert counted == {"click": 4}


def test_a_file_that_is_saved_with_another_middle_is_read_again_with_a_warning(job, serve):
    padding = b"x" * 4000 + b"\n"
    append("app.log", padding + b"old\n" + padding)
    service = serve(job, "--source", "log=app.log")
    assert "old" in counts(service)
    Path("saved").write_bytes(padding + b"new\n" + padding)
    Path("saved").replace("app.log")
    assert "new" in counts(service)
    assert len(service.rows("_rejected")) == 1


def test_a_slow_function_commits_its_backlog_in_parts(serve):
    job = write_job("""
        import time
        def slow(row):
            time.sleep(0.01)
            return row
        job.query("total", job.stream("log", format="text").map(slow, {"line": str}).reduce(n=tm.count()))
    """)
    append("app.log", b"some line of a log\n" * 100_000)
    service = serve(job, "--source", "log=app.log")
    assert 0 < service.request("/v1/queries/total")[1]["rows"][0]["n"] < 100_000
    assert service.stop() == 0
