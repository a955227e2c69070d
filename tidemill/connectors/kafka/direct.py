"""A connection for fetches, whose answers go from the socket into one buffer and are never copied again.

aiokafka opens it and logs in; its stream reader, which copies each answer four times, is then replaced.
This is the only module that touches aiokafka's private parts.
"""

import asyncio
import socket
import sys
from typing import Any, Self

import numpy as np
from aiokafka.errors import KafkaError

from tidemill.connectors.kafka.cluster import REQUEST_MS, Cluster

_SIZE_BYTES = 4
_WAKE_BYTES = 2 << 20
_LONGEST_TEXT = 0x7FFF  # Anything longer in an answer is records.


class _Frame:
    """Reads as a file does, but gives long parts as views."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._at = data, 0

    def read(self, size: int) -> bytes | memoryview:
        part = self._data[self._at : self._at + size]
        self._at += size
        return part if size > _LONGEST_TEXT else bytes(part)


class DirectConnection(asyncio.BufferedProtocol):
    """One request at a time. After an error or a cancelled request, it is of no more use."""

    def __init__(self, cluster: Cluster, node: int) -> None:
        self._cluster, self._node = cluster, node
        self._answer: asyncio.Future[memoryview] = asyncio.Future()
        self._expect(_SIZE_BYTES, is_size=True)

    async def __aenter__(self) -> Self:
        client = self._cluster.client
        try:
            self._opened = await client._get_conn(self._node, group=self)
        except (KafkaError, OSError):
            self._opened = None
        if self._opened is None:
            raise self._cluster.silent(self._node)
        del client._conns[self._node, self]
        if self._opened._idle_handle:
            self._opened._idle_handle.cancel()
        self._transport = self._opened._writer.transport
        self._transport.set_protocol(self)
        extra = self._transport.get_extra_info
        self._plain_socket, self._due = (
            extra("socket") if sys.platform == "linux" and not extra("ssl_object") else None,
            1,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._transport.abort()
        self._opened.close()

    async def ask(self, request: Any) -> Any:
        if self._transport.is_closing():
            raise self._cluster.silent(self._node)
        body = request.prepare(self._opened._versions)
        message = body.build_request_header(0, "tidemill").encode() + body.encode()
        self._answer = asyncio.Future()
        self._transport.write(len(message).to_bytes(_SIZE_BYTES) + message)
        await asyncio.wait([self._answer], timeout=REQUEST_MS / 1000)
        if not self._answer.done() or self._answer.cancelled():
            raise self._cluster.silent(self._node)
        frame = _Frame(self._answer.result())
        body.parse_response_header(frame)
        return body.RESPONSE_TYPE.decode(frame)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        if self._filled == len(self._buffer):
            if self._is_size:
                self._expect(int.from_bytes(self._buffer), is_size=False)
            else:
                self._answer.set_result(self._buffer)
                self._expect(_SIZE_BYTES, is_size=True)
        # Each wake-up takes the interpreter from the step, so the system is asked to collect the rest first.
        if self._plain_socket and (due := min(len(self._buffer) - self._filled, _WAKE_BYTES)) != self._due:
            self._plain_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, due)
            self._due = due

    def connection_lost(self, exc: Exception | None) -> None:
        self._answer.cancel()

    def _expect(self, size: int, is_size: bool) -> None:
        # Unlike a bytearray, this is not filled with zeros first.
        self._buffer, self._filled, self._is_size = np.empty(size, np.uint8).data, 0, is_size
