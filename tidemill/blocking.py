"""`Client`: the asynchronous client's own methods, each run to its end on a loop in the background."""

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from tidemill.client import AsyncClient, AsyncQuery
from tidemill.connection import CLOSED
from tidemill.errors import SetupError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Background:
    """An event loop on a thread of its own, which any thread may use, also one that runs a loop itself."""

    def __init__(self, name: str) -> None:
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, name=name, daemon=True)
        self._thread.start()
        self._closing, self._is_closed = threading.RLock(), False

    def run(self, work: Awaitable[Result]) -> Result:
        """Raises `CancelledError` if this is closed before the work ends."""
        with self._closing:  # Work that came after the last turn of the loop would be waited for for ever.
            if self._is_closed:
                if isinstance(work, Coroutine):
                    work.close()
                raise CancelledError
            future = asyncio.run_coroutine_threadsafe(_awaited(work), self.loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C.

    def close(self, last: Callable[[], Awaitable[None]]) -> None:
        async def finish() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            await self.loop.shutdown_asyncgens()
            await last()

        with self._closing:
            self._is_closed = True
        ending = asyncio.run_coroutine_threadsafe(finish(), self.loop)
        ending.add_done_callback(lambda _: self.loop.call_soon_threadsafe(self.loop.stop))
        if threading.current_thread() is not self._thread:  # The collector may run on any.
            self._thread.join()
            self.loop.close()


async def _awaited(work: Awaitable[Result]) -> Result:
    return await work


def _blocking(
    method: Callable[Concatenate[Any, Arguments], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate[Any, Arguments], Result]:
    @wraps(method)
    def call(self: Any, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            result: Result = self._background.run(method(self._inner, *args, **kwargs))
        except CancelledError:
            raise SetupError(CLOSED) from None
        return result

    return call


def _iterating(
    method: Callable[Concatenate[Any, Arguments], AsyncGenerator[Result]],
) -> Callable[Concatenate[Any, Arguments], Generator[Result]]:
    @wraps(method)
    def iterate(self: Any, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Generator[Result]:
        items = method(self._inner, *args, **kwargs)  # The loop closes it, once it is dropped.
        with suppress(CancelledError):  # The client was closed.
            while True:
                yield self._background.run(_next(items))

    return iterate


async def _next(items: AsyncGenerator[Result]) -> Result:
    return await anext(items)


class Client:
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
        self._inner = AsyncClient(url, token, tls_ca=tls_ca, patience=patience)
        self._background = Background("tidemill-client")
        self._finalizer = weakref.finalize(self, self._background.close, self._inner.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getitem__(self, query: str) -> "Query":
        return Query(self, query)

    def close(self) -> None:
        self._finalizer()

    send = _blocking(AsyncClient.send)
    sync = _blocking(AsyncClient.sync)
    status = _blocking(AsyncClient.status)


class Query:
    """Filters are given as over HTTP, such as `n="gte.10", order="n.desc", limit=10`, by keyword or in a dict."""

    def __init__(self, client: Client, name: str) -> None:
        self._client, self._inner, self._background = client, client._inner[name], client._background

    get = _blocking(AsyncQuery.get)
    frame = _blocking(AsyncQuery.frame)
    rows = _blocking(AsyncQuery.rows)
    history = _blocking(AsyncQuery.history)
    subscribe = _iterating(AsyncQuery.subscribe)
