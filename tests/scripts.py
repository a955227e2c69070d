"""Scripts for the tests of `tm.command` and `tidemill streaming`, and the pipeline that both must agree with."""

import os
import shlex
import subprocess
from pathlib import Path

WORDS = "awk '{ for (i = 1; i <= NF; i++) print $i \"\\t\" 1 }'"
# Like most reducers, it is right only if equal keys stand together.
SUM = (
    'awk -F\'\\t\' \'NR > 1 && $1 "" != key { print key "\\t" n; n = 0 } { key = $1 ""; n += $2 } '
    'END { if (NR) print key "\\t" n }\''
)
# It leaves the id of a child of its own in the file "child", and then does nothing.
HANGS = shlex.join(["sh", "-c", "echo about to hang >&2; sleep 600 & echo $! > id; mv id child; wait"])


def piped(data, mapper, reducer):
    env = {**os.environ, "LC_ALL": "C"}
    return subprocess.check_output(f"{mapper} | sort | {reducer}", shell=True, input=data, env=env)


def has_child():
    return Path("child").exists()


def child_is_gone():
    try:
        status = Path(f"/proc/{Path('child').read_text().strip()}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True
    return status.rpartition(") ")[2].startswith("Z")
