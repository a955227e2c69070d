"""Says which record a step failed on, and at which line of the job."""

import sysconfig
import traceback
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import NamedTuple

import polars as pl

from tidemill.batch import CARRIED, ORIGIN, Batch
from tidemill.connectors.formats.json import to_json
from tidemill.errors import CodeError
from tidemill.stream.checks import first_line
from tidemill.stream.intake import Chunk, Record
from tidemill.stream.node import Node, Source, upstream

_NOT_THE_JOB = (
    __file__.removesuffix("stream/failures.py"),
    *(sysconfig.get_path(each) for each in ("stdlib", "purelib")),
    "<",
)
NOTHING_KEPT = "Nothing of that step was kept. Fix the cause and start again"


class Rejection(NamedTuple):
    """A row of `_rejected`."""

    source: str
    partition: int | None
    offset: int | None
    reason: str
    raw: bytes | None


class Failed(NamedTuple):
    row: int
    cause: str | BaseException
    node: Node


def rejections(chunk: Chunk) -> Iterator[Rejection]:
    """The records that could not be decoded, and the warnings of input that may be lost."""
    source = chunk.input.source.name
    for records in chunk.parts:
        yield from (Rejection(source, records.partition, None, warning, None) for warning in records.warnings)
    for record, reason in zip(chunk.locate(chunk.undecoded), chunk.undecoded.values(), strict=True):
        yield _of_record(record, record.of.explain(reason, record.offset))


def account_for(failures: Sequence[Failed], batch: Batch, chunk: Chunk | None) -> Iterator[Rejection]:
    """Reject each failed record once per reason, or stop the job. After a shuffle there is no chunk, and no record."""
    origins = batch[ORIGIN].gather([failed.row for failed in failures]).to_list() if chunk else [None] * len(failures)
    records = chunk.locate(origin for origin in origins if origin is not None) if chunk else iter(())
    seen = set()
    for failed, origin in zip(failures, origins, strict=True):
        row, cause, node = failed
        record = None if origin is None else next(records)
        if not (isinstance(cause, str) or (chunk and chunk.input.source.rejects_code_errors)):
            way_out = ", or set on_code_error='reject' on the stream to send such records to _rejected"
            raise code_error(failed, batch, record, way_out if chunk else "")
        reason = describe(cause, node)
        if record is None:
            source = chunk.input.source if chunk else upstream([node])[0].operator
            assert isinstance(source, Source)
            yield Rejection(source.name, None, None, reason, _as_json(batch, row).encode())
        elif (origin, reason) not in seen:
            seen.add((origin, reason))
            yield _of_record(record, reason)


def code_error(failed: Failed, batch: Batch, record: Record | None, way_out: str = "") -> CodeError:
    row = f"the row {_as_json(batch, failed.row):.300}"
    culprit = f"the record at {record.place}: {record.raw!r:.300}" if record else row
    culprit = culprit if batch.width else "the whole table"
    return CodeError(f"{describe(failed.cause, failed.node)}\nIt failed on {culprit}\n{NOTHING_KEPT}{way_out}.")


def describe(error: str | BaseException, node: Node) -> str:
    if isinstance(error, str):
        return error
    return f"{users_line(error) or node.call.site}: {type(error).__name__}: {first_line(error):.500}".removesuffix(": ")


def users_line(where: BaseException | FrameType) -> str | None:
    """The innermost line of the user's own code that an error passed through, or that led to a frame."""
    if isinstance(where, BaseException):
        frames = list(traceback.walk_tb(where.__traceback__))[::-1]
    else:
        frames = list(traceback.walk_stack(where))
    lines = (f"{frame.f_code.co_filename}:{line}" for frame, line in frames)
    return next((line for line in lines if not line.startswith(_NOT_THE_JOB)), None)


def _of_record(record: Record, reason: str) -> Rejection:
    return Rejection(record.of.source, record.of.partition, record.offset, reason, record.raw)


def _as_json(batch: Batch, row: int) -> str:
    columns = [name for name, dtype in batch.schema.items() if name not in CARRIED and dtype != pl.Object]
    return "".join(to_json(batch.slice(row, 1), columns))
