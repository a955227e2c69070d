"""Who may ask. With no token, only this machine's own programs; a web page of another origin never."""

import hmac
import ipaddress
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Middleware
from yarl import URL

_NEED_NO_TOKEN = ("/healthz", "/readyz", "/metrics")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def refusal(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


def guard(token: str | None) -> Middleware:
    expected = f"Bearer {token}".encode()

    @web.middleware
    async def check(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        if request.headers.get("Origin", f"http://{request.host}") != f"http://{request.host}":
            return refusal(403, "Pages of another origin may not use this server.")
        # A hostile name can be made to resolve to loopback, but it stays in the Host header.
        if token is None and not is_loopback(_host_of(request)):
            return refusal(403, "Without --token, this server answers only to localhost and loopback addresses.")
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if token is not None and request.path not in _NEED_NO_TOKEN and not hmac.compare_digest(given, expected):
            return refusal(401, "This server needs its token, as `Authorization: Bearer TOKEN` or --token.")
        return await handler(request)

    return check


def _host_of(request: web.Request) -> str | None:
    try:
        return URL(f"http://{request.host}").host
    except ValueError:
        return None
