"""`tidemill streaming`, and scripts under `tidemill run`, against `mapper | LC_ALL=C sort | reducer`."""

import gzip
import os
import random
import signal
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.embedded.conftest import COMMAND, ROOT, rows_of, tidemill, write_job
from tests.kafka.waiting import until
from tests.scripts import HANGS, SUM, WORDS, child_is_gone, has_child, piped
from tidemill.cli import commands, logs, streaming_tasks

EXAMPLE = ROOT / "examples" / "categories"
BY_FIELDS = ["-partitioner", "org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"]
COMPARATOR = "-Dmapred.output.key.comparator.class=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator"


@pytest.fixture
def streaming(monkeypatch):
    """In this process, which spares a start for each case, and with spills small enough to have many."""
    monkeypatch.setattr(streaming_tasks, "_SPILL_BYTES", 1000)
    monkeypatch.setattr(streaming_tasks, "_allow_spilling", lambda folder: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(logs, "start", lambda *_: None)

    def run(data, *flags, fails=False):
        if data is not None:
            Path("in").write_bytes(data)
            flags = ("-input", "in", *flags)
        before = set(os.listdir())
        done = CliRunner().invoke(commands.tidemill, ["streaming", "-output", "out", *flags], catch_exceptions=False)
        assert bool(done.exit_code) == fails, done.output
        if fails:
            assert set(os.listdir()) - before <= {"child"}
            return done.output
        success, *parts = sorted(Path("out").iterdir())
        assert [each.name for each in (success, *parts)] == ["_SUCCESS", *(f"part-{n:05}" for n in range(len(parts)))]
        return [part.read_bytes() for part in parts]

    return run


def test_the_example_counts_each_category_both_ways():
    products, mapper, reducer = (EXAMPLE / name for name in ("products.csv", "mapper.py", "reducer.py"))
    counts = {"books": 2, "clothing": 1, "hardware": 3, "rigging": 1}

    done = tidemill("streaming", "-input", products, "-output", "a/out", "-mapper", mapper, "-reducer", reducer)
    live = tidemill("run", EXAMPLE / "job.py", "--source", f"products={products}", "--once", "--print", "counts")

    assert Path("a/out/part-00000").read_text() == "".join(f"{key}\t{n}\n" for key, n in counts.items())
    assert rows_of(live) == [{"key": key, "value": n} for key, n in counts.items()]
    assert all("  Products\n    Without a category=1\n" in each.stderr for each in (done, live))


def test_status_has_the_counters_and_a_key_can_be_looked_up(serve):
    service = serve(EXAMPLE / "job.py")
    service.request("/v1/sources/products", (EXAMPLE / "products.csv").read_bytes())
    assert service.rows("counts?key=eq.books") == [{"key": "books", "value": 2}]
    assert service.request("/v1/status")[1]["counters"] == [
        {"group": "Products", "name": "Without a category", "value": 1}
    ]


@pytest.mark.parametrize("flags", [[], ["-combiner", SUM]])
def test_word_count_of_a_novel(streaming, data, flags):
    book = (data / "book" / "pride_and_prejudice.txt").read_bytes()
    assert streaming(book, "-mapper", WORDS, "-reducer", SUM, *flags) == [piped(book, WORDS, SUM)]


def test_a_sort_with_too_little_memory_is_the_same():
    rng = random.Random(0)
    lines = b"".join(b"%x\t%d\n" % (rng.getrandbits(20), number) for number in range(700_000))
    Path("in").write_bytes(lines)
    done = tidemill(
        "streaming", "-input", "in", "-output", "out", "-reducer", "cat", env={"POLARS_OOC_MEMORY_BUDGET_MB": "8"}
    )
    assert done.returncode == 0
    assert Path("out/part-00000").read_bytes() == piped(lines, "cat", "cat")


def test_any_bytes_pass_unchanged_in_order_of_their_keys(streaming):
    rng, octets = random.Random(0), bytes(set(range(256)) - set(b"\t\n"))
    pairs = [[bytes(rng.choices(octets, k=rng.randrange(3))) for _ in "kv"] for _ in range(5000)]
    given, expected = (b"".join(b"%b\t%b\n" % tuple(pair) for pair in each) for each in (pairs, sorted(pairs)))
    assert streaming(given, "-mapper", "cat", "-reducer", "cat") == [expected]


@pytest.mark.parametrize(
    "flags",
    [
        [],
        [
            "-mapper",
            "cat",
            "-reducer",
            "cat",
            "-verbose",
            "-D",
            "mapreduce.map.memory.mb=9",
            "-inputformat",
            "TextInputFormat",
        ],
        [
            "-mapper",
            "org.apache.hadoop.mapred.lib.IdentityMapper",
            "-reducer",
            "org.apache.hadoop.mapred.lib.IdentityReducer",
        ],
    ],
)
def test_a_line_without_a_tab_has_an_empty_value(streaming, flags):
    assert streaming(b"b\t1\t2\n\na", *flags) == [b"\t\na\t\nb\t1\t2\n"]


@pytest.mark.parametrize("flags", [["-numReduceTasks", "0"], ["-reducer", "NONE"], ["-D", "mapred.reduce.tasks=0"]])
def test_each_file_has_one_mapper_and_map_only_keeps_its_order(streaming, flags):
    Path("logs/_skipped").mkdir(parents=True)
    for name in ("logs/a", "logs/.hidden", "logs/_SUCCESS", "c1.txt", "_c2.txt"):
        Path(name).write_text("header\nz\ny")
    Path("logs/b.gz").write_bytes(gzip.compress(b"header\n" + b"x\n" * 600_000))
    mapper = """awk 'NR > 1 { n = split(ENVIRON["map_input_file"], path, "/"); print $0 "\t" path[n] }'"""

    parts = streaming(None, "-input", "logs", "-input", "*.{txt,csv}", "-mapper", mapper, *flags)

    assert parts == [b"z\ta\ny\ta\n", b"x\tb.gz\n" * 600_000, b"z\tc1.txt\ny\tc1.txt\n"]


def test_shipped_files_and_the_environment(streaming):
    Path("lib").mkdir()
    Path("lib/helper.py").write_text("NAME = open('alias').read()")
    Path("table.txt").write_text("shipped")
    Path("mapper.py").write_text(
        "import helper, os\nopen('litter', 'w')\n"
        "names = 'WHO', 'my_own_option', 'mapred_job_name', 'mapreduce_job_name', 'mapreduce_map_input_file'\n"
        "print(helper.NAME, *map(os.environ.get, names), sep='\\t')\n"
    )
    flags = ["-files", "lib/helper.py,table.txt#alias", "-file", "mapper.py", "-mapper", "mapper.py"]
    parts = streaming(b"", *flags, "-cmdenv", "WHO=a=b c", "-Dmy.own-option=1 2", "-D", "mapred.job.name=n")
    assert parts == [f"shipped\ta=b c\t1 2\tn\tn\t{Path('in').absolute()}\n".encode()]
    assert not Path("litter").exists()


def java_partition(data, seed, count):
    for octet in memoryview(data).cast("b"):
        seed = 31 * seed + octet
    return seed % 2**31 % count


def test_keys_go_to_the_parts_that_javas_hash_gives(streaming):
    keys = sorted({"".join(random.Random(n).choices("aZé9", k=n % 30)).encode() for n in range(200)})
    assert streaming(b"\n".join([*keys, b""]), "-numReduceTasks", "7", "-reducer", "cat") == [
        b"".join(key + b"\t\n" for key in keys if java_partition(key, 1, 7) == part) for part in range(7)
    ]


def test_a_reducer_without_input_gives_an_empty_part(streaming):
    assert streaming(b"", "-mapper", "cat", "-reducer", "wc -l", "-Dmapreduce.job.reduces=2") == [b"", b""]


@pytest.mark.parametrize(
    "option", ["mapreduce.partition.keypartitioner.options=-k1,2", "num.key.fields.for.partition=2"]
)
def test_secondary_sort(streaming, option):
    keys = [b"%d.%d.%d" % (n % 3, n % 4, n) for n in range(40)]
    parts = streaming(
        b"".join(key + b".v.w\n" for key in keys),
        *("-D", "stream.map.output.field.separator=.", "-D", "stream.num.map.output.key.fields=3"),
        *("-D", "map.output.key.field.separator=.", "-D", option, "-numReduceTasks", "3", *BY_FIELDS),
    )
    assert parts == [
        b"".join(key + b"\tv.w\n" for key in sorted(keys) if java_partition(key[:3], 0, 3) == part) for part in range(3)
    ]


@pytest.mark.parametrize(
    "options", ["-k2,2nr", "-k3,3r -k2,2n", "-k2", "-n -k 2,2 -k1,1r", "-r", "-k1.2,1.2 -k2.1,3.1r"]
)
def test_key_options_mean_what_they_do_to_sort(streaming, options):
    rng = random.Random(0)
    numbers = ["-10", "-2.5", "-0", "0", "x", "007", "7.0", "9", "10", "3kg", "9007199254740993", "09007199254740994"]
    keys = [f"{rng.choice(['ab', 'ba', 'bb'])},{rng.choice(numbers)},{rng.choice('xyz')}" for _ in range(300)]
    given = "".join(f"{key}\n" for key in keys).encode()
    flags = [COMPARATOR, "-Dmap.output.key.field.separator=,", f"-Dmapred.text.key.comparator.options={options}"]
    assert streaming(given, *flags) == [piped(given, "cat", f"sort -s -t, {options}").replace(b"\n", b"\t\n")]


def test_separators_around_the_reducer(streaming):
    parts = streaming(
        "b→1→x\na→2→y\n".encode(),
        *("-reducer", "cat", "-Dstream.map.output.field.separator=→", "-Dstream.reduce.input.field.separator=→→"),
        *("-Dstream.reduce.output.field.separator=→", "-Dstream.num.reduce.output.key.fields=3"),
        "-Dmapred.textoutputformat.separator=;",
    )
    assert parts == ["a→→2;y\nb→→1;x\n".encode()]


def test_aggregate(streaming):
    functions = ["DoubleValueSum", "LongValueMax", "LongValueSum", "StringValueMax", "UniqValueCount"]
    given = "".join(f"{function}:k\t{value}\n" for function in functions for value in (9, 10, 9)).encode()
    assert streaming(given, "-reducer", "aggregate") == [b"k\t28.0\nk\t10\nk\t28\nk\t9\nk\t2\n"]


def test_an_exit_code_can_be_allowed(streaming):
    assert streaming(b"a\n", "-mapper", "grep b", "-Dstream.non.zero.exit.is.failure=false") == [b""]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            ["-mapper", "sh -c 'echo oops >&2; exit 4'"],
            "in: The mapper sh exited with code 4.\nIts standard error ended with:\n  oops",
        ),
        (["-combiner", "false"], "The combiner false exited with code 1"),
        (["-reducer", "sh -c 'cat; exit 1'"], "The reducer sh exited with code 1"),
        (["-reducer", "aggregate"], "must start with one of LongValueSum:"),
        (["-mapper", HANGS, "-Dmapred.task.timeout=300"], "made no progress for 0.3 s"),
        (["-mapper", "absent.py"], "cannot be started"),
        (["-mapper", "org.example.Mapper"], "is a Java class"),
        (["-input", "absent*"], "absent* matches no file"),
        (["-input", "."], "holds the folder"),
        (["-input", "folder"], "cut.gz cannot be read"),
        (["-output", "folder"], "exists already"),
        (["-output", "in/out"], "in: File exists"),
        (["-files", "absent"], "no absent to ship"),
        (["-files", "in#../in"], "cannot be shipped"),
        (["-archives", "a.zip"], "-archives is not supported"),
        (["-io", "typedbytes"], "-io 'typedbytes' is not supported"),
        (["-partitioner", "org.example.Mine"], "It can only be KeyFieldBasedPartitioner or HashPartitioner"),
        (["-D", "mapred.output.compress=true"], "-D mapred.output.compress 'true' is not supported"),
        (["-D", "textinputformat.record.delimiter=;"], "Leave it out"),
        (["-D", "stream.map.output.field.separator="], "is empty"),
        (["-D", "nothing"], "give NAME=VALUE"),
        (["-numReduceTasks", "two"], "-numReduceTasks takes a whole number"),
        ([COMPARATOR, "-Dmapred.text.key.comparator.options=-k1,1g"], "cannot be read at '-k1,1g'"),
    ],
)
def test_a_failure_is_explained_and_leaves_nothing(streaming, flags, message):
    Path("folder").mkdir()
    Path("folder/cut.gz").write_bytes(gzip.compress(b"a\n")[:-4])
    assert message in streaming(b"a\t1\n", *flags, fails=True)


@pytest.mark.parametrize(("command", "how"), [("streaming", signal.SIGTERM), ("run", signal.SIGKILL)])
def test_no_script_outlives_the_command(command, how):
    Path("in").write_text("a\n")
    job = write_job(f"job.query('q', job.stream('s', format='text').map_reduce(*[tm.command({HANGS!r})] * 2))")
    flags = (
        [job, "--source", "s=in", "--once"]
        if command == "run"
        else ["-input", "in", "-output", "out", "-mapper", HANGS]
    )
    with subprocess.Popen([*COMMAND, command, *flags], env={**os.environ, "TMPDIR": os.getcwd()}) as process:
        try:
            until(has_child, "the script to start")
        finally:
            process.send_signal(how)
    until(child_is_gone, "the child to end")
    assert how == signal.SIGKILL or sorted(os.listdir()) == ["child", "in", "job.py"]
