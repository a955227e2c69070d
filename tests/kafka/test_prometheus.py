"""The metrics and the files in `monitoring`, judged by the real Prometheus."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.broker import free_ports
from tests.kafka.deployment import SOON_MISSED
from tests.kafka.ids import ids
from tests.kafka.waiting import until
from tests.kafka.workers import REPOSITORY

MONITORING = REPOSITORY / "monitoring"


def installed(program):
    return shutil.which(program) or pytest.fail(f"{program} is not on PATH. On Debian: apt install prometheus")


def promtool(*arguments, input=""):
    command = [installed("promtool"), *arguments]
    done = subprocess.run(command, input=input, capture_output=True, text=True, cwd=MONITORING)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def prometheus(folder, worker):
    """The shipped configuration, with the worker's address and shorter intervals. Gives the function that queries."""
    text = (MONITORING / "prometheus.yml").read_text().replace("127.0.0.1:7070", worker.address)
    (folder / "prometheus.yml").write_text(re.sub(r"_interval: \d+s", "_interval: 1s", text))
    shutil.copy(MONITORING / "alerts.yml", folder)
    address = f"127.0.0.1:{free_ports(1)[0]}"
    command = [installed("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]

    def query(expression):
        with suppress(httpx.ConnectError):
            answer = http.get("/api/v1/query", params={"query": expression})
            if answer.status_code != 503:
                assert answer.status_code == 200, (expression, answer.text)
                return [(each["metric"], float(each["value"][1])) for each in answer.json()["data"]["result"]]
        return []

    with (
        httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60) as http,
        subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=folder) as server,
    ):
        try:
            yield query
        finally:
            server.kill()


def test_the_configuration_and_the_alerts_pass_promtool():
    promtool("check", "config", "prometheus.yml")
    promtool("check", "rules", "alerts.yml")
    promtool("test", "rules", "alerts.test.yml")
    alerts = re.findall(r"alert: (\w+)", (MONITORING / "alerts.yml").read_text())
    for listing in (MONITORING / "alerts.test.yml", REPOSITORY / "docs" / "monitoring.md"):
        assert [alert for alert in alerts if alert not in listing.read_text()] == []


def test_prometheus_finds_two_workers_and_counts_a_replay_once(kafka, deploy, tmp_path):
    job = deploy("count")
    first, second = job.start_group(2, **SOON_MISSED)
    with prometheus(tmp_path, first) as query:
        kafka.spread(job.input, [*ids(0, 100), b"junk"])
        first.sync()
        exposed = first.request("GET", "/metrics")
        promtool("check", "metrics", input=exposed)
        manual = (REPOSITORY / "docs" / "monitoring.md").read_text()
        assert [name for name in re.findall(r"# TYPE (tidemill_\w+)", exposed) if f"`{name}`" not in manual] == []

        # It applies its share of these, runs out of time to commit them, and reads them again.
        second.trap("before the fence", "hold")
        kafka.spread(job.input, ids(100, 200))
        second.await_trap("before the fence")
        recoveries = second.metric("tidemill_recoveries_total")
        until(lambda: second.metric("tidemill_recoveries_total") > recoveries, "its commit to be given up")
        first.sync()
        assert first.metric("tidemill_records_total") + second.metric("tidemill_records_total") == 201

        until(lambda: query("sum(tidemill_records_total)") == [({}, 201)], "Prometheus to have every record")
        scraped = {(labels["instance"], labels["tidemill_job"], value) for labels, value in query("up")}
        assert scraped == {(worker.address, job.name, 1) for worker in (first, second)}
        assert query("sum(tidemill_rejected_total)") == [({}, 1)]

        for name in re.findall(r"tidemill_(?!job)\w+", (MONITORING / "alerts.yml").read_text()):
            assert query(name), name
        for panel in json.loads((MONITORING / "grafana.json").read_text())["panels"]:
            for target in panel["targets"]:
                expression = target["expr"].replace("$job", job.name).replace("$__rate_interval", "1m")
                series = until(lambda expression=expression: query(expression), f"data for {expression}")
                assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(series[0][0]), expression
