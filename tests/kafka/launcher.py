"""The `tidemill` command, with traps at the steps of a commit and, if asked, shorter timeouts.

A test sets a trap by writing an action into a file that is named after the point, in the folder $TRAPS.
The worker that reaches the point renames the file to POINT.sprung, and acts:

    kill     SIGKILL
    flush    write RocksDB's memory to disk, then SIGKILL
    freeze   SIGSTOP
    hold     wait until that file is deleted, while heartbeats and HTTP go on
"""

import asyncio
import inspect
import os
import signal
import threading
from pathlib import Path

from aiokafka.protocol.group import SyncGroupRequest

from tidemill.cli import main
from tidemill.connectors.kafka import feed, group, producer
from tidemill.connectors.kafka.cluster import Cluster
from tidemill.connectors.kafka.producer import Producer
from tidemill.state.store import Store
from tidemill.stream import kafka_term
from tidemill.stream.kafka_term import KafkaTerm
from tidemill.stream.readers import Readers
from tidemill.stream.vitals import Vitals

stores = set()


def reach(point):
    """Return the file to wait on, if the trap is to hold."""
    trap = Path(os.environ["TRAPS"], point)
    if not trap.exists():
        return None
    action = trap.read_text()
    sprung = trap.rename(f"{trap}.sprung")
    if action == "hold":
        return sprung
    if action == "flush":
        for store in stores:
            store._db.flush()
    signal.raise_signal(signal.SIGSTOP if action == "freeze" else signal.SIGKILL)
    return None


async def reach_and_wait(point):
    sprung = reach(point)
    while sprung and sprung.exists():
        await asyncio.sleep(0.01)


def surround(owner, name, step, applies=lambda *arguments: True):
    """Make the points "before STEP" and "after STEP"."""
    original = getattr(owner, name)

    async def awaited(*arguments, **named):
        if not applies(*arguments):
            return await original(*arguments, **named)
        await reach_and_wait(f"before {step}")
        result = await original(*arguments, **named)
        await reach_and_wait(f"after {step}")
        return result

    def called(*arguments, **named):
        if not applies(*arguments):
            return original(*arguments, **named)
        reach(f"before {step}")
        result = original(*arguments, **named)
        reach(f"after {step}")
        return result

    setattr(owner, name, awaited if inspect.iscoroutinefunction(original) else called)


def in_a_step(store, *_):
    stores.add(store)
    return threading.current_thread() is not threading.main_thread()


if __name__ == "__main__":
    surround(Producer, "start", "starting the producer")
    surround(Cluster, "send", "the assignment", lambda _, node, request, *lane: isinstance(request, SyncGroupRequest))
    surround(Vitals, "restoring", "a part of the restore", lambda vitals, left: vitals.restore_left)
    surround(feed, "_fetch", "fetching input", lambda _, positions: next(iter(positions)).topic.endswith("-input"))
    surround(KafkaTerm, "commit", "the transaction")
    surround(Producer, "send", "the sends")
    surround(Producer, "fence", "the fence")
    surround(Store, "write", "the store write", in_a_step)
    surround(Readers, "show", "publishing")
    if seconds := os.environ.get("SESSION_SECONDS"):
        group.SESSION_SECONDS = int(seconds)
    if seconds := os.environ.get("TRANSACTION_SECONDS"):
        producer.TRANSACTION_SECONDS = kafka_term.TRANSACTION_SECONDS = int(seconds)
    main()
