"""The files of `tidemill streaming`: its input, and those that are shipped to the scripts."""

import bz2
import glob
import gzip
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tidemill.errors import DataError, SetupError

_BLOCK = 1 << 20
_OPENERS: dict[str, Callable[[str, str], Any]] = {".gz": gzip.open, ".bz2": bz2.open}
_OTHER_CODECS = (".deflate", ".lz4", ".lzo", ".snappy", ".zst")


def local(path: str) -> str:
    path = re.sub(r"^file:(//)?(?=/)", "", path)
    if scheme := re.match(r"\w+://", path):
        raise SetupError(f"Only local files can be used, not {scheme[0]}. Copy them here first.")
    return path


def input_files(locations: Sequence[str], is_recursive: bool) -> list[str]:
    """Names that start with `_` or `.` are skipped, so one job's output is the next one's input."""
    files = []
    for location in locations:
        for pattern in [location] if os.path.exists(location) else re.split(r",(?![^{]*})", location):
            matches = [path for path in _matches(local(pattern)) if not _is_hidden(path)]
            if not matches:
                raise SetupError(
                    f"The input {pattern} matches no file, from {os.getcwd()}. "
                    "Check the path; names that start with _ or . are skipped."
                )
            files += [file for path in matches for file in _files_in(path, is_recursive)]
    for file in files:
        if file.endswith(_OTHER_CODECS):
            raise SetupError(f"{file} cannot be read: of compressed files, only .gz and .bz2 can. Unpack it first.")
    return files


def read(file: str) -> Iterator[bytes]:
    """Its bytes as they are, but for a line feed after a last line that has none."""
    last = b"\n"
    try:
        with _OPENERS.get(Path(file).suffix, open)(file, "rb") as opened:
            while block := opened.read(_BLOCK):
                yield (last := block)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"The input {file} cannot be read: {cause}. Mend it, or leave it out.") from None
    if not last.endswith(b"\n"):
        yield b"\n"


def ship(entries: Sequence[str], folder: Path) -> str | None:
    """Copy each PATH or PATH#ALIAS into the folder. With none, scripts run where the command does."""
    folder.mkdir()
    shipped: dict[str, str] = {}
    for entry in entries:
        path, _, alias = (entry, "", "") if os.path.exists(entry) else entry.partition("#")
        matches = _matches(local(path))
        if not matches:
            raise SetupError(f"There is no {path} to ship, from {os.getcwd()}. Check -file and -files.")
        for source in matches:
            name = alias or os.path.basename(source)
            if os.sep in name or name in (".", "..") or shipped.setdefault(name, source) != source:
                raise SetupError(f"{source} cannot be shipped as {name!r}. Give it a name of its own, as in FILE#NAME.")
    for name, source in shipped.items():
        (shutil.copytree if os.path.isdir(source) else shutil.copy)(source, folder / name)
    return str(folder) if shipped else None


def _matches(pattern: str) -> list[str]:
    if os.path.exists(pattern):
        return [os.path.abspath(pattern)]
    if choice := re.fullmatch(r"(.*)\{([^{}]*)\}(.*)", pattern):
        return sorted({path for each in choice[2].split(",") for path in _matches(choice[1] + each + choice[3])})
    return sorted(map(os.path.abspath, glob.glob(pattern)))


def _is_hidden(path: str) -> bool:
    return os.path.basename(path).startswith(("_", "."))


def _files_in(path: str, is_recursive: bool) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return
    try:
        names = sorted(name for name in os.listdir(path) if not _is_hidden(name))
    except OSError as error:
        raise SetupError(f"The input {path} cannot be read: {error.strerror}. Check its permissions.") from None
    for inner in (os.path.join(path, name) for name in names):
        if os.path.isdir(inner) and not is_recursive:
            raise SetupError(
                f"The input {path} holds the folder {inner}. Name the files by a glob, "
                "or add -D mapreduce.input.fileinputformat.input.dir.recursive=true."
            )
        yield from _files_in(inner, is_recursive)
