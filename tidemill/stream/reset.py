"""Deletes a job's state: its folder, and under Kafka its group and internal topics. Input and sinks stay."""

import shutil
from contextlib import ExitStack, closing
from pathlib import Path

from tidemill.connectors.kafka.cluster import Cluster
from tidemill.connectors.kafka.group import SESSION_SECONDS, delete_group
from tidemill.errors import SetupError, StateError, Unavailable
from tidemill.state.store import LOCAL, Store
from tidemill.stream.awaiting import patiently
from tidemill.stream.directory import job_folder, locked
from tidemill.stream.options import Options
from tidemill.stream.topics import Names


async def reset(job: str, options: Options) -> None:
    folder = job_folder(job, options)
    workers = [each for each in sorted(folder.glob("worker-*")) if (each / "lock").exists()]
    with ExitStack() as held:
        for each in workers:
            held.enter_context(locked(each))
        if options.kafka:
            try:
                await _reset_kafka(options.kafka, Names(job))
            except Unavailable as fault:
                raise SetupError(f"{fault}. Put that right, and reset again.") from None
        elif any(_ran_on_kafka(each) for each in workers):
            raise SetupError(
                f"The job {job!r} keeps its state on Kafka, and {folder} is only a copy. Give --kafka too."
            )
        for each in workers:
            shutil.rmtree(each)
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()


async def _reset_kafka(servers: str, names: Names) -> None:
    async with Cluster(servers) as cluster:

        async def delete_empty_group() -> None:
            if not await delete_group(cluster, names.group):
                raise Unavailable(f"Workers of the job {names.job!r} are still running")

        await patiently(delete_empty_group, SESSION_SECONDS + 1)  # A killed worker is a member until its session ends.
        await cluster.delete(names.inbox)
        await cluster.delete(names.changelog)


def _ran_on_kafka(folder: Path) -> bool:
    try:
        with closing(Store(folder / "store", 1 << 24, durable=False)) as store:
            return bool(store.notes(LOCAL, "changelog"))
    except StateError:  # A damaged store is what many come to reset.
        return False
