"""Java programs come from their makers' jars, fetched once into the repository's `.cache/` folder."""

import hashlib
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

CACHE = Path(__file__).resolve().parents[2] / ".cache"
_TO_INSTALL = {
    "java": "Java 17 or later (on Debian or Ubuntu: apt install default-jdk-headless)",
    "javac": "a Java development kit, 17 or later (on Debian or Ubuntu: apt install default-jdk-headless)",
    "mvn": "Apache Maven (on Debian or Ubuntu: apt install maven)",
    "taskset": "util-linux (on Debian or Ubuntu: apt install util-linux)",
}


def program(name: str) -> str:
    """Return the program's path, or say what to install."""
    path = shutil.which(name)
    if path is None:
        raise RuntimeError(f"`{name}` is not on the PATH. Install {_TO_INSTALL[name]}.")
    return path


def pinned(cpu: int | None) -> list[str]:
    """Return the prefix that keeps a command on one core. taskset execs, so the pid stays the command's."""
    return [] if cpu is None else [program("taskset"), "--cpu-list", str(cpu)]


def run(*command: str | Path) -> None:
    """Run a command quietly; its output is shown only if it fails."""
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"`{' '.join(map(str, command))}` failed:\n{result.stdout[-4000:]}")


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """Return the cache folder of that name. It appears whole or not at all, even when processes race."""
    folder = CACHE / name
    if not folder.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE, prefix="partial-") as scratch:
            draft = Path(scratch, name)
            draft.mkdir()
            fill(draft)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():
                    raise
    return folder


def maven_jars(name: str, pom: Path) -> Path:
    """Return a folder with the jars that the POM depends on. Editing the POM fetches afresh."""

    def fetch(folder: Path) -> None:
        options = ["--batch-mode", "--quiet", "-DincludeScope=runtime", f"-DoutputDirectory={folder}"]
        run(program("mvn"), "--file", pom, *options, "dependency:copy-dependencies")

    return cached(f"{name}-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}", fetch)
