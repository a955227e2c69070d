"""The web page."""

from aiohttp import web


def page(status: int = 200) -> web.Response:
    return web.Response(status=status, text="<!doctype html><title>Tidemill</title>", content_type="text/html")
