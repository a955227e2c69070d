"""The examples in the README and the docs run, and print what they show."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.broker import Broker, free_ports

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture(scope="module")
def broker():
    with Broker() as running:
        yield running


@pages_with("python")
def test_python_examples_run(page):
    names = {}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)
    assert names["job"].plan().own_queries


@pages_with("console")
def test_commands_print_what_is_shown(page, broker, tmp_path):
    first, second = (f"127.0.0.1:{port}" for port in free_ports(2))
    text = "".join(blocks(page, "console")).replace("localhost:9092", broker.servers)
    lines = text.replace("127.0.0.1:7070", first).replace("127.0.0.1:7071", second).splitlines()
    # A person sees a job start before they type on.
    ready = f"until curl -sf http://${{listen:-{first}}}/readyz >&2; do sleep 0.1; done"
    commands = [
        f"{line[2:]}\nlisten={second if second in line else ''}; {ready}" if line.endswith("&") else line[2:]
        for line in lines
        if line.startswith("$ ")
    ]
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "TIDEMILL_LISTEN": first, "TIDEMILL_URL": first, "no_proxy": "127.0.0.1"}
    script = "\n".join(["set -eo pipefail", *commands, "kill $(jobs -p) 2>/dev/null || true; wait"])

    shell = subprocess.Popen(
        ["bash", "-c", script], cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True, process_group=0
    )
    try:
        printed = shell.communicate(timeout=200)[0]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)

    assert shell.returncode == 0
    shown = [re.escape(line.removesuffix("…")) for line in lines if not line.startswith("$ ")]
    assert re.search(".*".join(shown), printed, re.DOTALL), printed


def test_the_readme_shows_the_shipped_job():
    assert blocks(ROOT / "README.md", "python")[0] in (ROOT / "examples" / "wordcount.py").read_text()


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([\w./-]+)[)#]", page.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
