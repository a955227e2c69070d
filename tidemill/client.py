"""Reads, follows and feeds a running job from Python. `Client` is `AsyncClient`, run on a thread of its own."""

import base64
import json
import os
import uuid
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from datetime import date, time
from types import MappingProxyType
from typing import Any, Self, TypeAlias
from urllib.parse import quote, urlencode

import msgspec
import polars as pl

from tidemill.connection import Connection
from tidemill.connectors.formats import FORMATS, MEDIA_TYPES
from tidemill.connectors.formats.values import records_in
from tidemill.errors import SetupError, named
from tidemill.objects import EXACTLY, OBJECTS, inferred, shown_type
from tidemill.packing import pack
from tidemill.rows import to_dicts

Row: TypeAlias = dict[str, Any]
Filters: TypeAlias = Mapping[str, Any]
Rows: TypeAlias = Iterable[Any] | pl.DataFrame

UNFILTERED: Filters = MappingProxyType({})
_TYPED = "application/vnd.tidemill.polars"
_PART_BYTES = 8 << 20


@dataclass(frozen=True)
class Change:
    """One event of a subscription. Forget all rows if `reset`, then apply `deletes`, then `upserts`."""

    reset: bool
    upserts: list[Row]
    deletes: list[Row]  # Each has the key's columns.
    ready: bool  # False while a snapshot is incomplete.
    cursor: str


@dataclass(frozen=True)
class Sent:
    records: int
    rejected: int  # Of those, how many go to `_rejected` because they cannot be decoded.
    errors: list[Row]  # The `line`, from 1, and the `reason` of the first of them.


class AsyncClient:
    """Any worker answers for the whole job. With several URLs, it goes on to the next when one fails.

    A call waits out restarts and rebalances for `patience` seconds; a subscription, for as long as they take.
    """

    def __init__(
        self,
        url: str | Sequence[str] = "http://127.0.0.1:7070",
        token: str | None = None,
        *,
        tls_ca: str | os.PathLike[str] | None = None,
        patience: float = 30.0,
    ) -> None:
        self.connection = Connection(url, token, tls_ca, patience)
        self._described: dict[str, dict[str, Any]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __getitem__(self, query: str) -> "AsyncQuery":
        return AsyncQuery(self, query)

    async def close(self) -> None:
        await self.connection.close()

    async def send(self, source: str, rows: Rows, *, idempotency_key: str | None = None) -> Sent:
        """Add records: dicts, dataclasses, a frame, or for text, strings. Return once they are durable.

        They count once, however often the network makes this try. With a key of your own, so does a later call.
        """
        name = (await self.describe("source", source))["format"]
        format = FORMATS["json" if name == "csv" else name]
        media_type = next((each for each, its in MEDIA_TYPES.items() if its is format), "text/plain")
        key, sent = idempotency_key or uuid.uuid4().hex, Sent(0, 0, [])
        for number, body in enumerate(_bodies(records_in(format, rows), b"" if format.binary else b"\n")):
            path = f"/v1/sources/{quote(source, safe='')}?file=rows&lines_before={sent.records}"
            headers = {"Content_Type": media_type, "Idempotency_Key": f"{key}#{number}" if number else key}
            answer = json.loads(await self.connection.request("POST", path, body, **headers))
            sent = Sent(
                sent.records + answer["records"], sent.rejected + answer["rejected"], sent.errors + answer["errors"]
            )
        return sent

    async def sync(self) -> None:
        """Return once all input so far shows in every query and sink."""
        await self.connection.request("POST", "/v1/sync")

    async def status(self) -> dict[str, Any]:
        return dict(await self.connection.json("/v1/status"))

    async def describe(self, kind: str, name: str) -> dict[str, Any]:
        """What the job says of a "source" or a "query"."""
        if name not in self._described.get(kind, {}):
            plural = {"source": "sources", "query": "queries"}[kind]
            self._described[kind] = {
                each["name"]: each for each in (await self.connection.json(f"/v1/{plural}"))[plural]
            }
        return dict(named(kind, name, self._described[kind]))


class AsyncQuery:
    """Filters are given as over HTTP, such as `n="gte.10", order="n.desc", limit=10`, by keyword or in a dict."""

    def __init__(self, client: AsyncClient, name: str) -> None:
        self._client, self._connection, self.name = client, client.connection, name

    async def get(self, *key: Any, **by_name: Any) -> Row | None:
        """The row with this key, or None."""
        return next(iter(to_dicts(await self._read("", await self._of_key(key, by_name)))), None)

    async def frame(self, filters: Filters = UNFILTERED, /, **more: Any) -> pl.DataFrame:
        return inferred(await self._read("", {**filters, **more}))

    async def rows(self, filters: Filters = UNFILTERED, /, **more: Any) -> list[Row]:
        return to_dicts(await self._read("", {**filters, **more}))

    async def history(self, *key: Any, **by_name: Any) -> list[Row]:
        """The key's versions, newest first: each a `time`, and a `row` that is None if it was deleted."""
        return to_dicts(await self._read("/history", await self._of_key(key, by_name)))

    async def subscribe(
        self, filters: Filters = UNFILTERED, /, *, cursor: str | None = None, **more: Any
    ) -> AsyncGenerator[Change]:
        """A snapshot, or with a `cursor` what followed it, and then every committed change."""
        events = self._connection.events(
            self.path("/changes", {**filters, **more}), cursor, Accept=f"text/event-stream, {_TYPED}"
        )
        was_ready = False
        async with aclosing(events):
            async for position, data in events:
                event = msgspec.json.decode(data)
                upserts, deletes = _rows_in(event["upserts"]), _rows_in(event["deletes"])
                if upserts or deletes or event["reset"] or event["ready"] != was_ready:
                    yield Change(event["reset"], upserts, deletes, was_ready := event["ready"], position)

    def path(self, route: str, filters: Filters) -> str:
        """A list gives several filters on one column."""
        return f"/v1/queries/{quote(self.name, safe='')}{route}?{urlencode(filters, doseq=True)}"

    async def _read(self, route: str, filters: Filters) -> pl.DataFrame:
        return pl.read_ipc_stream(await self._connection.request("GET", self.path(route, filters), Accept=_TYPED))

    async def _of_key(self, values: Sequence[Any], by_name: Mapping[str, Any]) -> dict[str, str]:
        described = await self._client.describe("query", self.name)
        columns = described["key"]
        if len(values) == 1 and len(columns) > 1 and isinstance(values[0], tuple):
            values = values[0]
        key = {**dict(zip(columns, values, strict=False)), **by_name}
        if sorted(key) != sorted(columns) or len(values) + len(by_name) != len(columns):
            raise SetupError(f"The key of {self.name!r} is ({', '.join(columns)}). Give one value for each column.")
        return {name: _equal_to(value, described["columns"][name]) for name, value in key.items()}


def _equal_to(value: Any, dtype: str) -> str:
    if dtype == shown_type(OBJECTS):
        return f"eq.{EXACTLY}{pack(value, as_key=True).hex()}"
    if value is None:
        return "is.null"
    if isinstance(value, bytes):
        return f"eq.{base64.b64encode(value).decode()}"
    return f"eq.{value.isoformat() if isinstance(value, date | time) else value}"


def _rows_in(given: str | list[Row]) -> list[Row]:
    return to_dicts(pl.read_ipc_stream(base64.b64decode(given))) if isinstance(given, str) else given


def _bodies(parts: Iterable[list[bytes]], end: bytes) -> Iterable[bytes]:
    body = bytearray()
    for records in parts:
        if sum(map(len, records)) + len(body) < _PART_BYTES:
            body += end.join([*records, b""])
            continue
        for record in records:
            if body and len(body) + len(record) > _PART_BYTES:
                yield bytes(body)
                body.clear()
            body += record + end
    if body:
        yield bytes(body)
