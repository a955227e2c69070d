"""`tidemill send`: a file's records go to a running job, or straight into a topic, a block at a time."""

import json
import logging
import os
import select
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing
from typing import Any, BinaryIO
from urllib.parse import quote, urlencode

import click
import uvloop
from click.core import ParameterSource

from tidemill.cli import logs
from tidemill.cli.loading import load_job
from tidemill.cli.options import client_options, option, source_option
from tidemill.cli.terminal import counted, printable
from tidemill.client import AsyncClient
from tidemill.connectors.cursor import Cursor
from tidemill.connectors.formats import FORMATS, MEDIA_TYPES, Csv, Text, format_of
from tidemill.errors import SetupError, TidemillError, Unavailable, named
from tidemill.stream.options import Options, inputs_of
from tidemill.stream.posts import LISTED_BAD_RECORDS, BadRecord, Posts, format_sent

NEW_TOPIC_PARTITIONS = 4
_PART_BYTES = 8 << 20
_PART_SECONDS = 0.2


@click.command(short_help="Add a file's records to a source.")
@click.argument("source")
@click.argument("file", type=click.File("rb"))
@client_options
@option("--kafka", metavar="HOST:PORT", help="Write straight to the topic SOURCE, which is created if need be.")
@source_option
@option("--job", metavar="JOB", help="With --kafka: the job whose source this is, to put the records in its format.")
@option(
    "--partitions",
    type=click.IntRange(1),
    metavar="N",
    default=NEW_TOPIC_PARTITIONS,
    show_default=True,
    help="Of a new topic.",
)
def send(
    source: str,
    file: BinaryIO,
    kafka: str | None,
    job: str | None,
    partitions: int,
    sources: dict[str, str],
    **reach: Any,
) -> None:
    """Add the records in FILE, or - for standard input, to a source, and tell which lines the job rejects.

    \b
    Examples:
      tidemill send orders orders.jsonl
      tidemill send orders orders.csv --kafka localhost:9092 --job totals.py
    """
    # The more deliberate of the two wins: the command line, then a variable, then the default.
    origin = click.get_current_context().get_parameter_source
    rank = [ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT, ParameterSource.DEFAULT, None]
    rejects, place = _Rejects(str(file.name)), ""
    if kafka and rank.index(origin("kafka")) < rank.index(origin("url")):
        topic, posts = sources.get(source, source).removeprefix("kafka:"), None
        if job:
            plan = load_job(job).plan()
            input = named("source", source, inputs_of(plan, Options(kafka=kafka, sources=sources)))
            topic, posts = input.location, Posts(input, plan.in_use[input.node], format_of(rejects.file), rejects.file)
        sent, is_new = uvloop.run(_send_to_topic(kafka, topic, file, posts, partitions, rejects))
        place = f" to the {'new ' * is_new}topic {topic!r}"
    else:
        sent = uvloop.run(_send_to_job(AsyncClient(**reach), source, file, rejects))
    logs.tell(f"Sent {counted(sent, 'record')}{place}.{rejects.summary()}")


class _Rejects:
    """Each is told at once, since a pipe may never end."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.count = self.listed = 0

    def add(self, count: int, first: list[BadRecord]) -> None:
        self.count += count
        for line, reason in first[: LISTED_BAD_RECORDS - self.listed]:
            logs.tell(printable(f"{self.file}:{line}: rejected: {reason}"), logging.WARNING)
            self.listed += 1

    def summary(self) -> str:
        more = f" The first {self.listed} are above." * (self.listed < self.count)
        return f" {self.count:,} rejected, which `tidemill get _rejected` shows.{more}" if self.count else ""


async def _send_to_job(client: AsyncClient, source: str, file: BinaryIO, rejects: _Rejects) -> int:
    async def post(block: bytes, final: bool) -> int:
        first_line, pending = cursor.lines, cursor.rest + block
        header = cursor.header
        cursor.take(block, final)
        # Whole records only, each block after the first under the file's header.
        body = (header + b"\n" if header else b"") + pending[: len(pending) - len(cursor.rest)]
        place = urlencode({"file": cursor.name, "lines_before": first_line - bool(header)})
        path, key = f"/v1/sources/{quote(source, safe='')}?{place}", uuid.uuid4().hex
        answer = json.loads(
            await client.connection.request("POST", path, body, Content_Type=media_type, Idempotency_Key=key)
        )
        rejects.add(answer["rejected"], [BadRecord(**each) for each in answer["errors"]])
        return int(answer["records"])

    async with client:
        described = await client.describe("source", source)
        format = format_sent(type(FORMATS[described["format"]])(**described["options"]), format_of(str(file.name)))
        media_type = next((name for name, each in MEDIA_TYPES.items() if each.name == format.name), "text/plain")
        cursor = Cursor(str(file.name), format, described["columns"])
        return await _send_blocks(file, post)


async def _send_to_topic(
    servers: str, topic: str, file: BinaryIO, posts: Posts | None, partitions: int, rejects: _Rejects
) -> tuple[int, bool]:
    """Also tell if the topic is new. With `posts`, records are checked and put in their source's format."""
    from tidemill.connectors.kafka.cluster import Cluster  # Posting need not wait for aiokafka to load.
    from tidemill.connectors.kafka.sender import Sender

    cursor = Cursor(str(file.name), format_of(str(file.name)) or Text(), [])
    if posts is None and isinstance(cursor.format, Csv):
        raise SetupError(f"A topic has no header, so {file.name} must be put in its source's format. Add --job JOB.")

    async def write(block: bytes, final: bool) -> int:
        values = posts.take(block, final) if posts else cursor.take(block, final)["items"]
        await sender.send(topic, values)
        if posts:
            rejects.add(posts.bad_count - rejects.count, posts.bad[rejects.listed :])
        return len(values)

    try:
        async with (
            Cluster(servers) as cluster,
            aclosing(Sender(servers, f"tidemill.send.{uuid.uuid4().hex}")) as sender,
        ):
            is_new = not await cluster.describe([topic])
            await cluster.create(topic, partitions, None, {})
            return await _send_blocks(file, write), is_new
    except Unavailable as fault:
        raise SetupError(f"{fault}. Check --kafka, and that the broker is running.") from None


async def _send_blocks(file: BinaryIO, send: Callable[[bytes, bool], Awaitable[int]]) -> int:
    sent = 0
    for block, final in _blocks(file):
        try:
            sent += await send(block, final)
        except (TidemillError, Unavailable) as error:
            if sent:
                raise SetupError(
                    f"{error}\nThe first {sent:,} records were sent before that: leave them out next time."
                ) from None
            raise
    return sent


def _blocks(file: BinaryIO) -> Iterator[tuple[bytes, bool]]:
    """What trickles from a pipe is sent soon, rather than when a part is full."""
    while block := bytearray(os.read(file.fileno(), _PART_BYTES)):
        due = time.monotonic() + _PART_SECONDS
        while len(block) < _PART_BYTES and select.select([file], [], [], max(0, due - time.monotonic()))[0]:
            if not (more := os.read(file.fileno(), _PART_BYTES - len(block))):
                yield bytes(block), True
                return
            block += more
        yield bytes(block), False
    yield b"", True
