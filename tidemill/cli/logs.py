"""What goes to standard error: in colour on a terminal, as plain lines in a pipe, or as JSON on request."""

import json
import logging
import sys
import threading
import time
import traceback
from datetime import UTC, datetime

from rich.text import Text

from tidemill.cli.terminal import STDERR, printable

FORMATS = ("text", "json")
LEVELS = ("debug", "info", "warning", "error")
_STYLES = {"DEBUG": "dim", "WARNING": "yellow", "ERROR": "red", "CRITICAL": "red"}

logger = logging.getLogger("tidemill")


class _Log(logging.Handler):
    as_json = False
    worker = 0

    def emit(self, record: logging.LogRecord) -> None:
        try:
            _write(json.dumps(self._fields(record)) if self.as_json else self._text(record))
        except Exception:
            self.handleError(record)

    def _fields(self, record: logging.LogRecord) -> dict[str, object]:
        return {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "worker": self.worker,
            **({"exception": trace} if (trace := _trace(record)) else {}),
        }

    def _text(self, record: logging.LogRecord) -> Text:
        return Text.assemble(
            (time.strftime("%X ", time.localtime(record.created)), "dim"),
            (f"[worker {self.worker}] " * bool(self.worker), "cyan"),
            (printable(record.getMessage()), _STYLES.get(record.levelname, "")),
            *(f"\n{printable(line)}" for line in _trace(record).splitlines()),
        )


_log = _Log()


def use_format(format: str) -> None:
    _log.as_json = format == "json"
    if _log.as_json:
        logging.captureWarnings(True)
        sys.excepthook = lambda kind, error, trace: _log_uncaught(error)
        threading.excepthook = lambda failure: _log_uncaught(failure.exc_value)


def are_json() -> bool:
    return _log.as_json


def start(level: str, worker: int) -> None:
    _log.worker = worker
    logger.setLevel(level.upper())
    # Below warnings, libraries may tell of headers and records.
    logging.basicConfig(handlers=[_log], level=max(logging.WARNING, logger.level))


def tell(message: str, level: int = logging.INFO) -> None:
    """A command's own word on its work, which no --log-level hides."""
    if _log.as_json:
        _log.handle(logging.LogRecord(logger.name, level, "", 0, message, None, None))
    else:
        _write(Text("\n".join(map(printable, message.split("\n"))), _STYLES.get(logging.getLevelName(level), "")))


def tell_failure(message: str) -> None:
    tell(message if _log.as_json else f"Error: {message}", logging.ERROR)


def _write(line: Text | str) -> None:
    if isinstance(line, Text) and sys.stderr.isatty():
        STDERR.print(line, soft_wrap=True)
    else:
        sys.stderr.write(f"{line}\n")  # In one piece, since the workers of one command share the stream.


def _log_uncaught(error: BaseException | None) -> None:
    logger.error("%s: %s", type(error).__name__, error, exc_info=error)


def _trace(record: logging.LogRecord) -> str:
    return "".join(traceback.format_exception(record.exc_info[1])) if record.exc_info else ""
