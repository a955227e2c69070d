"""`tm.command` in `map_reduce`, with real processes."""

import json
import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from itertools import product
from pathlib import Path

import polars as pl
import pytest

import tidemill as tm
from tests.engine.cluster import Cluster
from tests.kafka.waiting import until
from tests.scripts import HANGS, SUM, WORDS, child_is_gone, has_child, piped
from tidemill.connectors.reporter import MOST_COUNTERS
from tidemill.operators.scripts import bucket_of
from tidemill.stream.pace import ScriptPace
from tidemill.testing import Driver

CAT = tm.command("cat")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def words(row):
    return [(word, 1) for word in row["line"].split()]


def total(key, values):
    return sum(values)


def listed(key, values):
    return values


def job_of(mapper, reducer=listed, combiner=None, schema=None, **types):
    job = tm.Job("test")
    lines = job.stream("lines", schema, format=None if schema else "text")
    job.query("out", lines.map_reduce(mapper, reducer, combiner, **types))
    return job


def as_rows(lines):
    return [{"line": line} for line in lines]


def as_record(id, text):
    return {"id": id, "text": text} if text else {"id": id, "_op": "delete"}


def result(job, lines=("a b a",)):
    return job.evaluate(lines=as_rows(lines))["out"].rows()


def shell(code, **options):
    return tm.command(["sh", "-c", code], **options)


MIXES = list(product([words, tm.command(WORDS)], [total, tm.command(SUM)], [None, total, tm.command(SUM)]))


@pytest.mark.parametrize(("mapper", "reducer", "combiner"), MIXES)
def test_any_mix_counts_a_stream_and_a_table(mapper, reducer, combiner):
    job = job_of(mapper, reducer, combiner, value=int)
    documents = job.table("documents", {"id": int, "line": str}, key="id").select("line")
    job.query("table", documents.map_reduce(mapper, reducer, combiner, value=int), key="key")

    with Driver(job) as driver:
        driver.send("lines", as_rows(["b é a b", "", "Z b"]))
        driver.send("documents", [{"id": 1, "line": "a b a"}, {"id": 2, "line": "a c"}, {"id": 3, "line": "a c"}])
        driver.restart()
        driver.send("lines", as_rows(["a"]))
        driver.send("documents", [{"id": 1, "line": "a d"}, {"id": 2, "_op": "delete"}])

        assert driver.frame("out").rows() == [("Z", 1), ("a", 2), ("b", 3), ("é", 1)]
        assert driver.frame("table").rows() == [("a", 2), ("c", 1), ("d", 1)]


def test_a_mapper_that_sums_its_own_input_stays_exact_under_deletes_and_restarts():
    summing = "awk '{ for (i = 2; i <= NF; i++) n[$i]++ } END { for (word in n) print word \"\\t\" n[word] }'"
    job, rng, held = tm.Job("test"), random.Random(0), {}
    documents = job.table("documents", {"id": int, "text": str}, key="id")
    job.query("counts", documents.map_reduce(tm.command(summing), tm.command(SUM)), key="key")

    with Driver(job) as driver:
        for size in (150, 20, 1, 20):
            texts = {rng.randrange(150): " ".join(rng.choices("abcdefgh", k=rng.randrange(4))) for _ in range(size)}
            driver.send("documents", [as_record(*each) for each in texts.items()])
            driver.restart()
            held |= texts
            expected = piped("".join(f"{text}\n" for text in held.values()).encode(), WORDS, SUM).decode()
            assert "".join(f"{key}\t{value}\n" for key, value in driver.frame("counts").rows()) == expected
        driver.send("documents", [{"id": id, "_op": "delete"} for id in held])
        assert driver.rows("counts") == []


def test_a_reducer_may_print_several_lines_for_a_key_and_a_line_may_have_no_tab():
    lines = ["k\t2\tx", "k\t1", "k\t1", "alone", "", "\tno key"]
    expected = [("", ""), ("", "no key"), ("alone", ""), ("k", "1"), ("k", "1"), ("k", "2\tx")]
    assert result(job_of(CAT, CAT), lines) == expected


@pytest.mark.parametrize("role", ["combiner", "reducer"])
def test_input_is_sorted_as_bytes_by_few_processes(role):
    checks = shell("echo >> runs; tee seen | LC_ALL=C sort -c && cat seen")
    keys = [f"{letter}{number}" for letter in "é😀ｚZa_" for number in range(150)]  # noqa: RUF001
    job = job_of(CAT, checks) if role == "reducer" else job_of(CAT, listed, checks)
    assert sorted(key for key, _ in result(job, keys)) == sorted(keys)
    assert len(Path("runs").read_text()) == (16 if role == "reducer" else 1)


def test_buckets_never_change():
    keys = pl.DataFrame({"key": ["", "hello", "The quick brown fox jumps over the lazy dog"]})
    murmur3 = [0, 0x248BFA47, 0x2E4FF723]
    assert keys.select(bucket_of("key", 64)).to_series().to_list() == [each % 64 for each in murmur3]


def test_a_row_is_its_cells_between_tabs():
    schema = {"n": int, "x": float, "yes": bool, "day": date, "tags": list[str], "text": str}
    row = {"n": 1, "x": 0.5, "yes": True, "day": date(2024, 2, 29), "tags": ["a\tb"], "text": "c\td"}
    given = job_of(CAT, CAT, schema=schema).evaluate(lines=[row, {"n": 2}])["out"]
    assert given.rows() == [("1", '0.5\ttrue\t2024-02-29\t["a\\tb"]\tc\td'), ("2", "\t\t\t\t")]

    with pytest.raises(tm.CodeError, match=r"misread 'a\\tb', which has a tab"):
        job_of(CAT, schema={"a": str, "b": str}).evaluate(lines=[{"a": "a\tb"}])


def test_a_source_without_a_schema_or_with_metadata_gives_its_line():
    Path("in.txt").write_text("a\tb\n")
    job = tm.Job("test")
    job.query("untyped", job.stream("untyped").map_reduce(CAT, CAT))
    job.query("placed", job.stream("placed", {"_offset": int}, format="text").map_reduce(CAT, CAT))
    given = job.evaluate(untyped="in.txt", placed="in.txt")
    assert given["untyped"].rows() == given["placed"].rows() == [("a", "b")]


def test_a_pair_that_no_line_can_hold_costs_only_its_record():
    job = tm.Job("test")
    lines = job.stream("lines", format="text", on_code_error="reject")
    job.query("out", lines.map_reduce(lambda row: [(row["line"], None)], CAT))
    given = job.evaluate(lines=as_rows(["a", "b\tc"]))
    assert given["out"].rows() == [("a", "")]
    assert "which has a tab" in given["_rejected"]["reason"].item()


@pytest.mark.parametrize(
    ("declared", "text", "value", "misfit"),
    [
        (int, " 7", 7, "7.5"),
        (pl.Int8, "-1", -1, "300"),
        (float, "1e3", 1000.0, "1,5"),
        (bool, "true", True, "maybe"),
        (date, "2024-02-29", date(2024, 2, 29), "2023-02-29"),
        (list[int], "[1, 2]", [1, 2], '["a"]'),
    ],
)
def test_declared_types_are_parsed_strictly(declared, text, value, misfit):
    job = job_of(CAT, CAT, key=int, value=declared)
    assert result(job, [f"1\t{text}", "2"]) == [(1, value), (2, None)]
    with pytest.raises(tm.CodeError, match="The reducer cat printed a line that does not fit: the value"):
        result(job, [f"1\t{misfit}"])


def test_text_between_scripts_is_not_parsed():
    assert result(job_of(CAT, tm.command("cut -f1,3"), value=int), ["k\tnot a number\t4"]) == [("k", 4)]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (shell("echo run >> runs; seq 100 >&2; printf last >&2; exit 3"), r"(?s)code 3.*\n  82\n.*100\n  last\n"),
        (shell("echo run >> runs; kill -9 $$"), "mapper sh was ended by signal 9"),
        (shell(r"echo run >> runs; printf 'ok\na\377b\n'"), r"not UTF-8: b'a\\xffb'"),
    ],
)
def test_a_failure_stops_the_job_at_once(script, message):
    job = tm.Job("test")
    job.query("out", job.stream("lines", format="text", on_code_error="reject").map_reduce(script, listed))
    with pytest.raises(tm.CodeError, match=message):
        result(job, "abcdefgh")
    assert Path("runs").read_text() == "run\n"


@pytest.mark.parametrize("program", ["./absent", "absent", "./plain.txt", "./lost.sh", "/"])
def test_a_script_that_cannot_start_is_named_without_its_secrets(program):
    Path("plain.txt").write_text("echo")
    Path("lost.sh").write_text("#!/no/such/shell\n")
    script = tm.command([program, "--password=hunter2"], env={"TOKEN": "hunter2"})
    with pytest.raises(tm.CodeError, match=f"The mapper {program} cannot be started") as failure:
        result(job_of(script))
    assert "hunter2" not in f"{failure.value} {script!r}"


def test_a_script_needs_no_executable_bit_and_meets_no_shell():
    Path("plain.py").write_text("import os, sys\nprint(sys.argv[1], os.environ['WHO'], sep='\\t')\n")
    Path("marked").write_text("#!/usr/bin/env sh\ncat\n")
    job = job_of(tm.command("plain.py '$HOME; *'", env={"WHO": "me"}), tm.command("./marked"))
    assert result(job) == [("$HOME; *", "me")]


def test_a_hang_kills_all_that_the_script_started():
    with pytest.raises(tm.CodeError, match=r"(?s)reducer sh made no progress for 1 s.*about to hang"):
        result(job_of(CAT, tm.command(HANGS, timeout="1s")))
    until(child_is_gone, "the child to end")


def test_only_reporter_lines_are_progress():
    chatter = "for i in $(seq 30); do echo {} >&2; sleep 0.05; done; echo done"
    assert result(job_of(shell(chatter.format("reporter:status:busy"), timeout=1))) == [("done", [""])]
    with pytest.raises(tm.CodeError, match="no progress"):
        result(job_of(shell(chatter.format("busy"), timeout=1)))


def test_a_stop_kills_a_script_that_holds_it_up():
    with Driver(job_of(tm.command(HANGS, timeout=None))) as driver, ThreadPoolExecutor(1) as thread:
        thread.submit(driver.send, "lines", as_rows("a"))
        until(has_child, "the script to start")
        driver.restart()
        until(child_is_gone, "the child to end")
        assert driver.rows("out") == []


def test_full_pipes_block_nothing_and_input_may_be_left_unread():
    lines = ["x" * 5000] * 500
    floods = shell("head -c 1000000 /dev/zero | tr '\\0' e >&2; yes a | head -n 200000; cat")
    assert result(job_of(floods, lambda key, values: len(values)), lines) == [("a", 200_000), (lines[0], 500)]
    assert result(job_of(tm.command("head -n 1"), tm.command("true")), lines) == []


def test_counters_are_bounded_and_count_only_committed_steps(caplog):
    counts = "echo reporter:counter:g,runs,2 >&2; seq 200 | sed 's/.*/reporter:counter:many,&,1/' >&2; echo note >&2"
    with Driver(job_of(shell(f"{counts}; cat"), shell("! grep -q bad"))) as driver:
        driver.send("lines", as_rows(["good"]))
        driver.send("lines", as_rows(["fine"]))
        with pytest.raises(tm.CodeError):
            driver.send("lines", as_rows(["bad"]))
        counters = driver.worker.vitals.totals.counters
    assert (counters["g,runs"], len(counters)) == (4, MOST_COUNTERS)
    assert Counter(caplog.messages)["sh: note"] == 3
    assert "reporter:" not in caplog.text


def test_a_script_can_be_fixed_without_a_reset():
    with Driver(job_of(tm.command(WORDS), tm.command(SUM)), state="state") as driver:
        driver.send("lines", as_rows(["a"]))
    with Driver(job_of(tm.command([sys.executable, "-c", "print('a\\t5')"]), tm.command(SUM)), state="state") as driver:
        driver.send("lines", as_rows(["a"]))
        assert driver.frame("out").rows() == [("a", "6")]


def test_a_slow_start_does_not_shrink_reads_but_large_records_do():
    result(job_of(shell("echo >> runs; sleep 0.3")), ["a"] * 1000)
    assert len(Path("runs").read_text()) == 1
    pace = ScriptPace(32_000)
    for _ in range(10):
        pace.after_read(pace.records, 30, 10)
    assert pace.records == 1000
    pace.after_read(1000, 30, 100_000)
    assert pace.records == 10


@pytest.mark.parametrize(
    ("program", "options"),
    [("", {}), ("a 'b", {}), (["a", 1], {}), (words, {}), ("a", {"env": {"N": 1}}), ("a", {"timeout": 0})],
)
def test_a_wrong_command_is_refused(program, options):
    with pytest.raises(tm.PlanError):
        tm.command(program, **options)


def test_several_workers_agree_with_one_pipeline(store):
    job, rng, held = tm.Job("test"), random.Random(0), {}
    documents = job.table("documents", {"id": int, "text": str}, key="id").select("text")
    job.query("counts", documents.map_reduce(tm.command(WORDS), tm.command(SUM), value=int), key="key")
    cluster = Cluster(job, store, rng, 5, 1 << 30)
    for _ in range(6):
        texts = {rng.randrange(12): " ".join(rng.choices("abcdefgh", k=rng.randrange(4))) for _ in range(8)}
        cluster.send("documents", [json.dumps(as_record(*each)).encode() for each in texts.items()])
        cluster.rebalance()
        held |= texts
    cluster.sync()
    assert dict(cluster.frame("counts").rows()) == Counter(" ".join(held.values()).split())
