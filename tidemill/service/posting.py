"""Takes posts in, a bounded number of bytes at a time. A body that must wait is left unread, which slows its sender."""

import asyncio
import gzip
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from hashlib import blake2b
from io import BytesIO

from aiohttp import web

from tidemill.connectors.formats import MEDIA_TYPES
from tidemill.errors import named
from tidemill.service.gateway import Gateway
from tidemill.stream.post_queue import Post
from tidemill.stream.posts import Posts

MAX_BODY = 64 << 20
MAX_POSTS = 1000  # That wait or are under way.
MAX_KEY = 255
_BYTES_UNDER_WAY = 2 * MAX_BODY
_UPLOAD_SECONDS = 60
_PATIENCE_SECONDS = 3.0
_WORTH_A_THREAD = 64 << 10


class Posting:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._own, self._bytes = gateway.peers.own, 0
        self._in_turn, self._freed = asyncio.Lock(), asyncio.Event()

    async def post(self, request: web.Request) -> web.Response:
        setup, name = self._gateway.worker.setup, request.match_info["name"]
        input, key = named("source", name, setup.inputs), request.headers.get("Idempotency-Key")
        if (request.content_length or 0) > MAX_BODY:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY, request.content_length or 0)
        if key is not None and not 0 < len(key) <= MAX_KEY:
            raise web.HTTPBadRequest(text=f"An Idempotency-Key has 1 to {MAX_KEY} characters. A UUID will do.")
        encoding = request.headers.get("Content-Encoding", "identity").lower()
        if encoding not in ("identity", "gzip"):
            raise web.HTTPUnsupportedMediaType(text="The one Content-Encoding is gzip. Use that, or none.")
        before = request.query.get("lines_before", "")[:18]
        place = request.query.get("file", "post"), int(before) if before.isdecimal() else 0
        posts = Posts(input, setup.plan.in_use[input.node], MEDIA_TYPES.get(request.content_type), *place)

        def prepare(body: bytes) -> Post:
            receipt = (_digest(f"{name}/{key}".encode(errors="replace")), _digest(body)) if key else (None, b"")
            return Post(name, posts.take(body, True), len(body), *receipt)

        is_sized = request.content_length is not None and encoding == "identity"
        async with self._room_for((request.content_length or 0) if is_sized else MAX_BODY) as shrink_to:
            body = await _body(request)
            body = await asyncio.to_thread(_unpacked, body) if encoding == "gzip" else body
            shrink_to(len(body))
            post = await asyncio.to_thread(prepare, body) if len(body) > _WORTH_A_THREAD else prepare(body)
            # The room is needed until the commit, also if the sender has gone.
            committing = asyncio.ensure_future(self._gateway.post(post, _PATIENCE_SECONDS))
            try:
                is_new = await asyncio.shield(committing)
            finally:
                await asyncio.gather(committing, return_exceptions=True)
        answer = {"records": len(post.values), "rejected": posts.bad_count, "errors": [b._asdict() for b in posts.bad]}
        return web.json_response(answer, headers={} if is_new else {"Idempotent-Replayed": "true"})

    @asynccontextmanager
    async def _room_for(self, size: int) -> AsyncIterator[Callable[[int], None]]:
        """Gives a function that frees the room which the body turns out not to need."""

        def shrink_to(needed: int) -> None:
            nonlocal size
            self._bytes, size = self._bytes - size + needed, needed
            self._freed.set()

        if self._own.posts >= MAX_POSTS:
            raise web.HTTPTooManyRequests(text=f"{MAX_POSTS:,} posts are waiting already. Send fewer at a time.")
        self._own.posts += 1
        try:
            async with self._in_turn:
                while self._bytes + size > _BYTES_UNDER_WAY:
                    self._freed.clear()
                    await self._freed.wait()
            self._bytes += size
            try:
                yield shrink_to
            finally:
                shrink_to(0)
        finally:
            self._own.posts -= 1


async def _body(request: web.Request) -> bytes:
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            return await request.clone(client_max_size=MAX_BODY).read()
    except TimeoutError:
        raise web.HTTPRequestTimeout(text=f"A body must arrive within {_UPLOAD_SECONDS} s. Send it in parts.") from None
    except web.RequestPayloadError:
        raise web.HTTPBadRequest(text="The body is cut short. Send it again.") from None


def _unpacked(packed: bytes) -> bytes:
    try:
        with gzip.open(BytesIO(packed)) as file:
            body = file.read(MAX_BODY + 1)
    except (OSError, EOFError, zlib.error):
        raise web.HTTPBadRequest(text="The body is cut short, or is not gzip. Check its Content-Encoding.") from None
    if len(body) > MAX_BODY:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY, len(body))
    return body


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()
