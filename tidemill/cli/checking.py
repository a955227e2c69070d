"""`tidemill check`: what a run would meet. It only reads, and calls none of the job's functions."""

import os
from collections.abc import Iterator
from typing import Literal, NamedTuple

import uvloop

from tidemill.cli.terminal import counted
from tidemill.connectors.cursor import BLOCK, Cursor
from tidemill.connectors.files import Files, matching_files
from tidemill.connectors.records import Records
from tidemill.errors import SetupError, TidemillError, Unavailable
from tidemill.schema import RECORD
from tidemill.stream.intake import Intake
from tidemill.stream.options import Input, Setup

CHECKED_FILES = 20
CHECKED_RECORDS = 1000
_LISTED_RECORDS = 5


class Finding(NamedTuple):
    kind: Literal["ok", "note", "fault"]
    message: str


def findings_of(setup: Setup) -> Iterator[Finding]:
    if setup.options.kafka:
        yield from uvloop.run(_of_topics(setup.options.kafka, setup))
    else:
        for input in setup.inputs.values():
            yield from _of_source(input, setup.plan.in_use[input.node])
    for step in setup.plan.job_steps:
        if step.grows_with:
            causes = " and with ".join(step.grows_with)
            yield Finding("note", f"{step.site}: the state of {step.name} grows without bound, with {causes}.")


async def _of_topics(servers: str, setup: Setup) -> list[Finding]:
    from tidemill.connectors.kafka.cluster import Cluster  # Other checks need not wait for aiokafka to load.
    from tidemill.stream.topics import require_inputs

    findings = []
    try:
        async with Cluster(servers) as cluster:
            for name, input in setup.inputs.items():
                try:
                    await require_inputs(cluster, {name: input})
                    findings.append(Finding("ok", f"The source {name!r} reads the topic {input.location!r}."))
                except SetupError as error:
                    findings.append(Finding("fault", str(error)))
    except Unavailable as fault:
        findings.append(Finding("fault", f"{fault}. Check --kafka, and that the broker is running."))
    return findings


def _of_source(input: Input, in_use: set[str]) -> Iterator[Finding]:
    name, location = input.source.name, input.location
    if location in (None, "-"):
        yield Finding("ok", f"The source {name!r} {'reads standard input' if location else 'takes posts'}.")
        return
    try:
        Files(name, location, input.format, input.field_names, to_end=False)
    except SetupError as error:
        yield Finding("fault", str(error))
        return
    paths = matching_files(location)
    if not paths:
        yield Finding("note", f"The source {name!r} has no file at {location} yet. A run waits, and --once fails.")
    for path in paths[:CHECKED_FILES]:
        shown = min(path, os.path.relpath(path), key=len)
        try:
            yield from _of_file(input, in_use, shown)
        except OSError as error:
            yield Finding("fault", f"{shown} cannot be read: {error.strerror}.")
        except TidemillError as error:
            yield Finding("fault", str(error))
    if len(paths) > CHECKED_FILES:
        yield Finding("note", f"Of the {len(paths):,} files of {name!r}, only the first {CHECKED_FILES} were read.")


def _of_file(input: Input, in_use: set[str], path: str) -> Iterator[Finding]:
    name, cursor = input.source.name, Cursor(path, input.format, input.field_names)
    with open(path, "rb") as file:
        while not (taken := cursor.take(file.read(BLOCK), at_end := not file.peek(1)))["items"] and not at_end:
            pass
    first = {**taken, "items": taken["items"][:CHECKED_RECORDS], "offsets": taken["offsets"][:CHECKED_RECORDS]}
    batch, chunk = Intake(input, in_use, proven=True).decode(
        [Records(source=name, partition=0, position=None, **first)]
    )
    records, what = counted(len(first["items"]), "record"), f"the source {name!r} as {input.format.name}"
    if chunk.undecoded:
        listed = zip(chunk.locate(chunk.undecoded), list(chunk.undecoded.values())[:_LISTED_RECORDS], strict=False)
        yield from (Finding("fault", f"{record.place}: {reason}.") for record, reason in listed)
        yield Finding(
            "note",
            f"{path}: {len(chunk.undecoded):,} of the first {records} cannot be read by {what}. "
            "Correct them, or the format and the schema, which `tidemill infer` can write.",
        )
    else:
        yield Finding("ok", f"{path}: {what} reads the first {records}." if first["items"] else f"{path} is empty.")
    if batch is not None and RECORD not in batch:
        for field in input.field_names:
            if field in in_use and batch[field].null_count() == batch.height:
                yield Finding("note", f"{path}: none of those has the field {field!r}. Is it spelt as in the file?")
