"""`--timeout`, and what status tells of each step and partition."""

from pathlib import Path

from tests.embedded.conftest import rows_of, tidemill, write_job

COUNT = 'job.query("all", job.stream("lines", format="text").reduce(n=tm.count()))'


def test_a_timeout_ends_a_service_in_good_order_and_keeps_its_state():
    Path("lines.txt").write_text("a\nb\n")
    arguments = "run", write_job(COUNT), "--source", "lines=lines.txt", "--state", "state"
    assert tidemill(*arguments, "--listen", "127.0.0.1:0", "--timeout", "0.5").returncode == 0
    assert rows_of(tidemill(*arguments, "--once", "--print", "all", "--timeout", "1h")) == [{"n": 2}]


def test_a_timeout_fails_a_run_to_the_end_whose_step_hangs():
    Path("lines.txt").write_text("a\n")
    job = write_job("""
        import threading
        job.query("rows", job.stream("lines", format="text").map(lambda row: threading.Event().wait(), {"n": int}))
    """)
    done = tidemill("run", job, "--source", "lines=lines.txt", "--once", "--timeout", "200ms")
    assert (done.returncode, "--timeout of 0.2 s is up" in done.stderr) == (1, True)
    assert "no duration" in tidemill("run", job, "--timeout", "soon").stderr


def test_status_counts_each_steps_rows_and_each_partitions_records(serve):
    Path("one.txt").write_text("a b\n\n")
    Path("two.txt").write_text("a c a\n")
    job = write_job("""
        lines = job.stream("lines", format="text").filter(pl.col("line") != "")
        words = lines.select(word=pl.col("line").str.split(" ")).explode("word")
        job.query("words", words)
        job.query("best", words.group_by("word").reduce(n=tm.count()).top(1, "n"))
    """)
    service = serve(job, "--source", "lines=*.txt")
    assert len(service.rows("words")) == 5
    status = service.request("/v1/status")[1]
    assert [(step["name"], step["rows_in"], step["rows_out"]) for step in status["steps"]] == [
        *[("stream", 3, 3), ("filter", 3, 2), ("select", 2, 2), ("explode", 2, 5)],
        *[("reduce", 5, 3), ("top", 3, 1), ("query", 1, 1)],
    ]
    assert [(each["name"], each["records"], each["state"]) for each in status["partitions"]] == [
        ("one.txt", 2, "caught up"),
        ("two.txt", 1, "caught up"),
    ]
