"""What `check`, `send`, `status` and the logs add under Kafka."""

import json
import subprocess
from pathlib import Path

from tests.broker import Broker
from tests.embedded.conftest import COMMAND, tidemill, write_job
from tests.embedded.test_cli_reading import JOB, shown


def test_from_a_missing_topic_to_two_workers(monkeypatch):
    job = write_job(JOB)
    with Broker() as broker:
        monkeypatch.setenv("TIDEMILL_KAFKA", broker.servers)
        monkeypatch.setenv("TIDEMILL_TOKEN", "hush-hush")
        missing = tidemill("check", job)
        assert (missing.returncode, "The topic 'orders' does not exist" in missing.stdout) == (1, True)
        sent = tidemill("send", "orders", "-", "--job", job, stdin=b'{"n": 1}\n{"n": "x"}\n').stderr
        assert "<stdin>:2: rejected: Expected `int" in sent
        assert "to the new topic 'orders'. 1 rejected" in sent
        assert tidemill("check", job).returncode == 0

        command = [*COMMAND, "run", job, "--workers", "2", "--listen", "127.0.0.1:0", "--log-format", "json"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
            try:
                urls, sharing = {}, set()
                while sharing != {0, 1}:
                    entry = json.loads(line := run.stderr.readline())
                    assert "hush" not in line
                    if "serves on" in entry["message"]:
                        urls[entry["worker"]] = entry["message"].split("serves on ")[1].split(",")[0]
                    if "one of 2 workers" in entry["message"]:
                        sharing.add(entry["worker"])
                (child,) = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
                assert "hush" not in Path(f"/proc/{child}/cmdline").read_text()
                screen = shown("status", "--url", urls[1])
                assert all(f"\n{url} " in screen for url in urls.values())
            finally:
                run.terminate()
