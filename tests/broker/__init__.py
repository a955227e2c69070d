"""A real Apache Kafka broker: one KRaft node on loopback, run from Kafka's own jars.

with Broker() as broker:
    connect(broker.servers)
"""

import socket
import subprocess
import tempfile
import time
import uuid
from base64 import urlsafe_b64encode
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from tests.broker.jars import maven_jars, pinned, program, run

HOST = "127.0.0.1"
START_SECONDS = 120
STOP_SECONDS = 20
SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    # Records may carry old timestamps, which retention would delete at once.
    "log.retention.ms": -1,
    # Tests wait for both of these to happen.
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "log.cleaner.backoff.ms": 500,
}


def free_ports(count: int) -> list[int]:
    """Return distinct loopback ports that were free a moment ago."""
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


class Broker:
    """Serves from `__enter__` to `__exit__`.

    Data in a given `directory` is kept, and a later broker resumes from it; otherwise it is deleted on exit.
    `cpu` pins the broker to that core, and `settings` override Kafka's properties.
    """

    def __init__(
        self,
        port: int | None = None,
        directory: str | Path | None = None,
        cpu: int | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        spare_port, self._controller_port = free_ports(2)
        self.port = port or spare_port
        self.servers = f"{HOST}:{self.port}"
        self._kept_directory = directory
        self._cpu = cpu
        self._settings = settings or {}

    def __enter__(self) -> Self:
        self._java = [program("java"), "-Xmx1g", "-cp", f"{maven_jars('kafka', Path(__file__).with_name('pom.xml'))}/*"]
        with ExitStack() as cleanup:
            directory = self._kept_directory or cleanup.enter_context(tempfile.TemporaryDirectory(prefix="kafka-"))
            self.directory = Path(directory).resolve()
            self.log = self.directory / "broker.log"
            self._properties = self.directory / "server.properties"
            self._configure()
            self.start()
            cleanup.callback(self.stop)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self) -> None:
        """Return once the broker serves. After `stop` or `kill` it comes back with its port and data."""
        with self.log.open("wb") as log:
            command = [*pinned(self._cpu), *self._java, "kafka.Kafka", self._properties]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            self._wait_until_serving()
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        """End the broker as a crash would."""
        self.process.kill()
        self.process.wait()

    def _configure(self) -> None:
        controller = f"{HOST}:{self._controller_port}"
        data = self.directory / "data"
        settings = {
            **SETTINGS,
            "listeners": f"PLAINTEXT://{self.servers},CONTROLLER://{controller}",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": data,
            **self._settings,
        }
        self.directory.mkdir(parents=True, exist_ok=True)
        self._properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        if not (data / "meta.properties").exists():
            cluster = urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
            # With `=`, an id that starts with a dash is not taken for an option.
            run(*self._java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "-c", self._properties)

    def _wait_until_serving(self) -> None:
        # An open port proves nothing: it may be another program's.
        deadline = time.monotonic() + START_SECONDS
        while "Kafka Server started" not in (log := self.log.read_text(errors="replace")):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start on {self.servers}. Its log ends:\n{log[-4000:]}")
            time.sleep(0.05)
