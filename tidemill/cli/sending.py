"""`tidemill send`: a file's records go to a running job, or straight into a topic, a block at a time."""

import json
import os
import select
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing
from typing import Any, BinaryIO
from urllib.parse import quote, urlencode

from tidemill.client import AsyncClient
from tidemill.connectors.cursor import Cursor
from tidemill.connectors.formats import FORMATS, MEDIA_TYPES, Csv, Format, Text, format_of
from tidemill.errors import SetupError, TidemillError, Unavailable
from tidemill.stream.options import Input
from tidemill.stream.posts import Posts, format_sent

NEW_TOPIC_PARTITIONS = 4
_PART_BYTES = 8 << 20
_PART_SECONDS = 0.2


async def send_to_job(client: AsyncClient, source: str, file: BinaryIO) -> int:
    described = await client.describe("source", source)
    format = format_sent(type(FORMATS[described["format"]])(**described["options"]), format_of(str(file.name)))
    media_type = next((name for name, each in MEDIA_TYPES.items() if each.name == format.name), "text/plain")
    cursor = Cursor(str(file.name), format, described["columns"])

    async def post(block: bytes, final: bool) -> int:
        first_line, pending = cursor.lines, cursor.rest + block
        header = cursor.header
        cursor.take(block, final)
        # Whole records only, each block after the first under the file's header.
        body = (header + b"\n" if header else b"") + pending[: len(pending) - len(cursor.rest)]
        place = urlencode({"file": cursor.name, "lines_before": first_line - bool(header)})
        path, key = f"/v1/sources/{quote(source, safe='')}?{place}", uuid.uuid4().hex
        answer = await client.connection.request("POST", path, body, Content_Type=media_type, Idempotency_Key=key)
        return int(json.loads(answer)["records"])

    return await _send_blocks(file, post)


async def send_to_topic(
    servers: str, topic: str, file: BinaryIO, input: Input | None, partitions: int
) -> tuple[int, bool]:
    """Also tell if the topic is new. With the source that reads it, records are checked and put in its format."""
    from tidemill.connectors.kafka.cluster import Cluster
    from tidemill.connectors.kafka.sender import Sender

    format: Format = format_of(str(file.name)) or Text()
    if input is None and isinstance(format, Csv):
        raise SetupError(f"A topic has no header, so {file.name} must be put in its source's format. Add --job JOB.")
    cursor = Cursor(str(file.name), format, [])
    take: Callable[[bytes, bool], list[Any]] = (
        Posts(input, set(), format, cursor.name).take
        if input
        else lambda block, final: cursor.take(block, final)["items"]
    )

    async def write(block: bytes, final: bool) -> int:
        values = take(block, final)
        await sender.send(topic, values)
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
