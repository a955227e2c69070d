"""A job with names of its own on the shared broker, and the workers that run it."""

import re
import uuid
from pathlib import Path

from tests.kafka.workers import Worker, await_shares

JOBS = Path(__file__).with_name("jobs")

# For a worker that will be killed or frozen, so that the broker soon gives up on it.
SOON_MISSED = {"SESSION_SECONDS": 3, "TRANSACTION_SECONDS": 4}


class Deployment:
    def __init__(self, kafka, folder, script, partitions=4, shards=4, sinks=()):
        """`script` is a path, or the name of one in `jobs`. With no `partitions`, the input topics are not made."""
        self.kafka, self.shards, self.sinks, self.workers = kafka, shards, list(sinks), []
        self.name = f"job{uuid.uuid4().hex[:8]}"
        self.group = f"tidemill.{self.name}"
        self.changelog, self.inbox = f"{self.group}.changelog", f"{self.group}.inbox"
        self.folder = folder / self.name
        self.folder.mkdir()
        self.file = self.folder / "job.py"
        self.edit(script)
        if partitions:
            for topic in self.inputs.values():
                kafka.create(topic, partitions)

    def edit(self, script):
        text = (script if isinstance(script, Path) else JOBS / f"{script}.py").read_text()
        self.file.write_text(re.sub(r'tm\.Job\("\w+"\)', f'tm.Job("{self.name}")', text))
        self.source, *others = re.findall(r'job\.(?:stream|table)\(\s*"(\w+)"', text)
        self.inputs = {self.source: f"{self.name}-input", **{name: f"{self.name}-{name}-input" for name in others}}

    @property
    def input(self):
        return self.inputs[self.source]

    @input.setter
    def input(self, topic):
        self.inputs[self.source] = topic

    def sink(self, query):
        return f"{self.name}-{query}"

    def command(self, state):
        return [
            *("run", self.file, "--kafka", self.kafka.servers, "--listen", "127.0.0.1:0", "--state", state),
            *("--shards", self.shards),
            *(f"--source={source}=kafka:{topic}" for source, topic in self.inputs.items()),
            *(f"--sink={query}=kafka:{self.sink(query)}" for query in self.sinks),
        ]

    def start(self, *options, state=None, traps=None, **variables):
        """Start a worker, on an empty disk unless it is given a `state` directory."""
        folder = self.folder / f"process-{len(self.workers)}"
        state = state or folder / "state"
        self.workers.append(Worker(folder, state, [*self.command(state), *options], variables, traps or {}))
        return self.workers[-1]

    def start_group(self, count, **variables):
        workers = [self.start(**variables) for _ in range(count)]
        await_shares(workers, self.shards)
        return workers

    def close(self):
        for number, worker in enumerate(self.workers):
            worker.kill()
            print(f"Process {number} of {self.name}:\n{worker.log}")  # Shown if the test failed.
