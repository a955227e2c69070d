"""Posts that wait for a commit. A post's records and its receipt last together, or not at all."""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from tidemill.errors import DataError, Unavailable
from tidemill.stream.engine import Engine
from tidemill.stream.log import Term

_STEP_BYTES = 16 << 20


class Post(NamedTuple):
    source: str
    values: Sequence[Any]
    size: int = 0
    key: bytes | None = None  # A digest of its idempotency key,
    content: bytes = b""  # and one of its body.


class KeyReused(DataError):
    """An idempotency key came back with other records."""


class PostQueue:
    def __init__(self) -> None:
        self._waiting: deque[tuple[Post, asyncio.Future[bool]]] = deque()
        self.taken: list[tuple[Post, asyncio.Future[bool]]] = []

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, post: Post) -> asyncio.Future[bool]:
        """The future tells, after the commit, whether the post was new."""
        self._waiting.append((post, asyncio.get_running_loop().create_future()))
        return self._waiting[-1][1]

    def take(self) -> None:
        size = 0
        while self._waiting and size < _STEP_BYTES:
            self.taken.append(self._waiting.popleft())
            size += self.taken[-1][0].size

    def apply(self, term: Term, engine: Engine, now: int) -> list[bytes | None]:
        """Hand the taken posts to the step. Return for each the content that its key had already."""
        earlier = [engine.receipts.claim(post.key, post.content, now) if post.key else None for post, _ in self.taken]
        by_source: dict[str, list[Any]] = {}
        for (post, _), content in zip(self.taken, earlier, strict=True):
            if content is None:
                by_source.setdefault(post.source, []).extend(post.values)
        for source, values in by_source.items():
            engine.take(term.accept(source, values))
            engine.has_work = True
        return earlier

    def answer(self, earlier: Sequence[bytes | None]) -> None:
        for (post, future), content in zip(self.taken, earlier, strict=True):
            if future.done():
                continue
            if content in (None, post.content):
                future.set_result(content is None)
            else:
                future.set_exception(KeyReused("This Idempotency-Key was used with another body. Give each its own."))
        self.taken = []

    def fail(self, error: Exception, waiting_too: bool) -> None:
        """Without `waiting_too`, their commit was refused. That is put down to the post with the longest record."""
        while waiting_too and self._waiting:
            self.taken.append(self._waiting.popleft())
        blamed = None if waiting_too else max((post for post, _ in self.taken), key=_longest_record)
        bystander = Unavailable("Kafka refused another post of the same commit")
        for post, future in self.taken:
            if not future.done():
                future.set_exception(error if waiting_too or post is blamed else bystander)
        self.taken = []


def _longest_record(post: Post) -> int:
    return max(map(len, post.values), default=0)
