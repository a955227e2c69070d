"""Where a reader stands in a query's changes. It holds on any worker, and across restarts."""

import base64
import zlib
from typing import NamedTuple, Self

import msgspec

from tidemill.stream.selection import BadSelection


class Cursor(NamedTuple):
    origin: int  # Tells jobs and queries apart, and a job from what it was before a reset.
    ends: tuple[int, ...]  # How many frames of each shard's history it has passed.
    after: bytes | None = None  # While a snapshot is incomplete: the last key that it has reached.

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return msgspec.msgpack.decode(base64.urlsafe_b64decode(text + "=="), type=cls)
        except (ValueError, msgspec.DecodeError):
            raise BadSelection(f"{text!r:.80} is no cursor. Give an event's id, or none for a snapshot.") from None

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(msgspec.msgpack.encode(self)).decode().rstrip("=")


def origin_of(incarnation: str, query: str) -> int:
    return zlib.crc32(f"{incarnation}/{query}".encode())
