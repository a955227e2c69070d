"""Who may ask. With no token, only this machine's own programs; a web page of another origin never."""

import hmac
import ipaddress
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Middleware
from yarl import URL

from tidemill.service.page import page

_NEED_NO_TOKEN = ("/healthz", "/readyz", "/metrics")
_SAFETY_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def refusal(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


def guard(token: str | None, on_loopback: bool) -> Middleware:
    expected = f"Bearer {token}".encode()

    @web.middleware
    async def check(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        origin = request.headers.get("Origin", f"http://{request.host}")
        if origin not in (f"http://{request.host}", f"https://{request.host}"):
            return refusal(403, "Pages of another origin may not use this server.")
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if token is not None and hmac.compare_digest(given, expected):
            return await handler(request)
        if token is not None and request.path == "/":  # A browser cannot send a token, so the page asks for it.
            return page(401)
        if token is not None and request.path not in _NEED_NO_TOKEN:
            return refusal(401, "This server needs its token, as `Authorization: Bearer TOKEN` or --token.")
        # A hostile name can be made to resolve to loopback, but it stays in the Host header.
        if on_loopback and not is_loopback(_host_of(request)):
            return refusal(403, "Without a token, this server answers only to localhost and loopback addresses.")
        return await handler(request)

    return check


async def add_safety_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SAFETY_HEADERS)
    if response.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"


def _host_of(request: web.Request) -> str | None:
    try:
        return URL(f"http://{request.host}").host
    except ValueError:
        return None
