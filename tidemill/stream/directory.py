"""A worker's place on disk: STATE/JOB/worker-N, locked for as long as it runs."""

import fcntl
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tidemill.errors import SetupError
from tidemill.state.store import LOCAL, Store
from tidemill.stream.options import DEFAULT_STATE, Options


def job_folder(job: str, options: Options) -> Path:
    return (options.state or DEFAULT_STATE) / job


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process ends, however that happens."""
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        lock = (folder / "lock").open("a+")
    except OSError as error:
        raise SetupError(f"State cannot be kept in {folder}: {error.strerror}. Choose another with --state.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(
                f"The state directory {folder} is in use by a running worker (process {Path(lock.name).read_text()}). "
                "Stop that one, or give this one its own --state and --listen."
            ) from None
        lock.truncate(0)
        lock.write(str(os.getpid()))
        lock.flush()
        yield


@contextmanager
def open_store(job: str, options: Options) -> Iterator[Store]:
    with ExitStack() as held:
        if options.keeps_state:
            folder = job_folder(job, options) / f"worker-{options.worker}"
        else:
            folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="tidemill-")))
        held.enter_context(locked(folder))
        # Under Kafka the changelog is what lasts, and the store is a copy.
        durable = options.keeps_state and not options.kafka
        store = held.enter_context(closing(Store(folder / "store", options.memory // 4, durable)))
        _require_mode(store, "on Kafka" if options.kafka else "embedded")
        yield store


def identity(store: Store) -> str:
    """Names this store for good, and with it the worker's producer."""
    return str(store.notes(LOCAL, "worker")["identity"]["id"])


def _require_mode(store: Store, mode: str) -> None:
    kept = store.notes(LOCAL, "worker").get("identity")
    if kept is None or (kept["mode"] != mode and store.is_empty()):
        store.note("worker", "identity", {"id": uuid.uuid4().hex, "mode": mode})
    elif kept["mode"] != mode:
        raise SetupError(
            f"The state in {store.path.parent} is from running the job {kept['mode']}, and now it runs {mode}. "
            "Choose another --state, or delete that with `tidemill reset`."
        )
