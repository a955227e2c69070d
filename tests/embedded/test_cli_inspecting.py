"""`check`, `explain`, and every command's help."""

import os
import re
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from tests.broker import free_ports
from tests.embedded.conftest import write_job
from tidemill.cli.commands import tidemill

JOB = """
orders = job.stream("orders", {"city": str, "n": int, "unused": int})
job.query("totals", orders.group_by("city").reduce(n=tm.sum("n")))
job.query("overall", orders.reduce(n=tm.count()))
job.query("never", orders.select("n").map(lambda row: open("called", "w"), {"n": int}))
"""
HOSTILE = 'a"]; x -> y \\N <b>&amp;`#1;\n%%{init}'
COMMANDS = tidemill.list_commands(None)


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # Loading a job adds its folder.


def call(*arguments, **settings):
    return CliRunner().invoke(tidemill, arguments, catch_exceptions=False, **settings)


def test_check_notes_unbounded_state_and_leaves_nothing_behind():
    Path("orders.csv").write_text("city,n,unused\nOslo,1,x")
    job = write_job(JOB)
    for options in ([], ["--source", "orders=-"], ["--source", "orders=later/*"], ["--source", "orders=orders.csv"]):
        done = call("check", job, *options)
        assert done.exit_code == 0, done.output
        (note,) = [line for line in done.stdout.splitlines() if "without bound" in line]
        assert "job.py:6" in note and "each distinct city" in note
    assert "reads the first 1 record" in done.stdout
    assert sorted(os.listdir()) == ["job.py", "orders.csv"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"n": 1}\n{"n": "x"}', "a.jsonl:2: Expected `int"),
        ("a.csv", "city,n,unused\nOslo,\x1b,1\n", r"a.csv:2: '\x1b' in the column 'n'"),
        ("a.csv", "city,m\nOslo,1\n", "the header lacks 'n'"),
        ("other", "", "has no file at a.*"),
    ],
)
def test_check_finds_files_that_do_not_fit(name, content, message):
    Path(name).write_text(content)
    done = call("check", write_job(JOB), "--source", f"orders={'a.*' if content else 'a.jsonl'}")
    assert done.exit_code == 1
    assert message.removesuffix("*") in done.stdout
    assert "without bound" in done.stdout


def test_check_points_out_a_field_that_no_record_has():
    Path("a.jsonl").write_text('{"City": "Oslo", "n": 1}\n')
    done = call("check", write_job(JOB), "--source", "orders=a.jsonl")
    assert (done.exit_code, re.findall(r"has the field '(\w+)'", done.stdout)) == (0, ["city"])


def test_check_finds_wrong_jobs_and_options():
    for body, options, message in [
        (JOB + "orders.group_by('cty')", [], "job.py:9: group_by"),
        (JOB, ["--sink", "totals=kafka:totals"], "Give --kafka"),
        (JOB, ["--kafka", f"127.0.0.1:{free_ports(1)[0]}"], "No Kafka broker answers"),
    ]:
        done = call("check", write_job(body), *options)
        assert (done.exit_code, message in done.output) == (1, True)


@pytest.fixture
def branching():
    return write_job(f"""
        both = job.stream("left", {{"n": int}}).union(job.stream("right", {{"n": int}}))
        named = both.rename({{"n": {HOSTILE!r}}})
        job.query("counts", named.group_by({HOSTILE!r}).reduce(rows=tm.count()))
    """)


def test_explain_as_text(branching):
    text = call("explain", branching).stdout
    for part in ["union of 1 and 2  (job.py:5)", "takes 1 shuffle", "gives a table", "query 'counts'", "#1;\\n%%"]:
        assert part in text


@pytest.mark.parametrize(
    ("format", "label", "shuffle"),
    [
        ("dot", r'"(?:[^"\\&]|\\["\\n]|&amp;)*"', "step4 -> step5 [label=L, penwidth=3];"),
        ("mermaid", r'"(?:[\w ,.=-]|#\d+;|<br>)*"', "step4 ==>|L| step5"),
    ],
)
def test_explain_keeps_users_text_inside_labels(branching, format, label, shuffle):
    bare = re.sub(label, "L", call("explain", branching, "--format", format).stdout)
    assert '"' not in bare and "init" not in bare
    assert shuffle in bare
    assert re.findall(r"step(\d) [-=]+>\S* (\w+)", bare) == [
        *zip("12345", ["step3", "step3", "step4", "step5", "query1"], strict=True)
    ]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_and_each_option_a_variable(name):
    text = call(name, "-h", env={"TIDEMILL_TOKEN": "hush"}).stdout
    assert re.search(rf"Examples?:\n.*tidemill {name}", text)
    assert "hush" not in text
    for option in tidemill.get_command(None, name).params:
        if isinstance(option, click.Option) and not option.hidden:
            assert option.help
            assert option.envvar == "TIDEMILL_" + option.opts[0][2:].upper().replace("-", "_")
