"""The tasks of `tidemill streaming`: a mapper for each file, a sort that may spill, and a reducer for each part.

Lines are held as Latin-1 text, a character for each byte. So any bytes pass unchanged, and sort as bytes do.
"""

import os
import uuid
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from contextvars import copy_context
from itertools import groupby
from pathlib import Path

import polars as pl

from tidemill.batch import WEIGHT
from tidemill.cli.streaming_files import read
from tidemill.cli.streaming_keys import PARTITION
from tidemill.cli.streaming_settings import Settings
from tidemill.connectors.command import Command
from tidemill.connectors.piping import Abandoned
from tidemill.connectors.reporter import Supervisor, supervisor
from tidemill.errors import CodeError, SetupError
from tidemill.operators.lines import joined, lines_of, text_of
from tidemill.schema import LINE

_BYTES = "latin-1"
_SPILL_BYTES = 8 << 20  # Of a script's output, taken at a time.
_SORT_MEGABYTES = 256


class Tasks:
    def __init__(self, settings: Settings, folder: str | None, scratch: Path, output: Path) -> None:
        """Scripts run in `folder`."""
        self._settings, self._folder, self._scratch, self._output = settings, folder, scratch, output
        self._supervisor = Supervisor(grace=0)

    def run(self, files: Sequence[str]) -> Counter[str]:
        """Write the part files, and return the scripts' counters."""
        return copy_context().run(self._run, files)  # So that its supervisor does not outlast it.

    def _run(self, files: Sequence[str]) -> Counter[str]:
        supervisor.set(self._supervisor)
        try:
            spills = self._map_all(files)
            if self._settings.reducers:
                _allow_spilling(self._scratch / "sort")
                self._reduce_all(spills)
        except pl.exceptions.PolarsError as error:
            raise SetupError(f"The sort failed: {error}. Check the room in TMPDIR.") from None
        return self._supervisor.take_counts()

    def _map_all(self, files: Sequence[str]) -> list[Path]:
        spills: list[Path] = []
        pool = ThreadPoolExecutor(pl.thread_pool_size(), "tidemill-map", supervisor.set, (self._supervisor,))
        try:
            tasks = {pool.submit(self._map, number, file): file for number, file in enumerate(files)}
            for task in as_completed(tasks):
                if isinstance(error := task.exception(), CodeError):
                    raise CodeError(f"On {tasks[task]}: {error}")
                spills += task.result()
            return spills
        except BaseException:
            self._supervisor.stopping.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def _map(self, number: int, file: str) -> list[Path]:
        settings, spills = self._settings, []
        with closing(self._through(settings.mapper, "mapper", read(file), number, file)) as printed:
            if not settings.reducers:
                self._write(number, (lines.select(settings.map_output) for lines in printed))
                return []
            for lines in printed:
                parts: Iterable[pl.DataFrame] = [self._pooled(lines, settings.map_output)]
                if settings.combiner:
                    given = self._as_input(settings.order.sort(each.lazy()).collect() for each in parts)
                    combined = self._through(settings.combiner, "combiner", given, number, file)
                    parts = (self._pooled(each, settings.reduce_output) for each in combined)
                for pairs in parts:
                    spills.append(self._scratch / f"{uuid.uuid4()}.arrow")
                    pairs.write_ipc(spills[-1], compression="lz4")
        return spills

    def _pooled(self, lines: pl.DataFrame, split: list[pl.Expr]) -> pl.DataFrame:
        """Equal lines become one weighted pair, which leaves little to sort of a job that counts."""
        return self._settings.partitioner.place(lines.group_by(LINE).len(WEIGHT).select(*split, WEIGHT))

    def _reduce_all(self, spills: Sequence[Path]) -> None:
        """As in Hadoop, a reducer that has no input gives no output."""
        settings = self._settings
        for number in range(settings.reducers):
            self._write(number, ())
        if not spills:
            return
        batches = settings.order.sort(pl.scan_ipc(list(spills), glob=False)).collect_batches(engine="streaming")
        pieces = (piece for batch in batches for piece in batch.partition_by(PARTITION))
        for number, pairs in groupby(pieces, lambda piece: int(piece[PARTITION][0])):
            if settings.reducer is None:
                self._write(number, pairs)
                continue
            with closing(self._through(settings.reducer, "reducer", self._as_input(pairs), number, None)) as printed:
                self._write(number, (lines.select(settings.reduce_output) for lines in printed))

    def _as_input(self, parts: Iterable[pl.DataFrame]) -> Iterator[bytes]:
        for pairs in parts:
            yield from text_of(pairs, joined(self._settings.reduce_input_separator), _BYTES)

    def _through(
        self, script: Command | None, role: str, blocks: Iterable[bytes], number: int, file: str | None
    ) -> Generator[pl.DataFrame, None, None]:
        """The lines that a script prints, or with none, the lines themselves."""
        if script:
            blocks = self._settings.for_task(script, self._folder, number, file).run(role, blocks)
        held = bytearray()
        for block in blocks:
            if self._supervisor.stopping.is_set():
                raise Abandoned
            held += block
            if len(held) >= _SPILL_BYTES and b"\n" in block:
                end = held.rindex(b"\n") + 1
                yield lines_of(held[:end].decode(_BYTES))
                del held[:end]
        if held:
            yield lines_of(held.decode(_BYTES))

    def _write(self, number: int, parts: Iterable[pl.DataFrame]) -> None:
        with (path := self._output / f"part-{number:05}").open("wb") as file:
            for pairs in parts:
                file.writelines(text_of(pairs, joined(self._settings.output_separator), _BYTES))
        if self._settings.is_lazy and not path.stat().st_size:
            path.unlink()


def _allow_spilling(folder: Path) -> None:
    """Polars takes these only from the environment. They are put back, so that no script inherits them."""
    wanted = {"POLARS_OOC_MEMORY_BUDGET_MB": str(_SORT_MEGABYTES), "POLARS_OOC_SPILL_DIR": str(folder)}
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    pl.Config.reload_env_vars()
    for name in added:
        del os.environ[name]
