"""The web page, as one response that holds no job data, and may run nothing but its own script."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from string import Template

from aiohttp import web

# They become one module, so each may use the names of those before it.
_SCRIPTS = ("dom", "values", "connection", "rates", "charts", "layout", "plan", "rows", "queries", "status", "main")


def page(status: int = 200) -> web.Response:
    html, policy = _assembled()
    headers = {"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer"}
    return web.Response(status=status, text=html, content_type="text/html", headers=headers)


@cache
def _assembled() -> tuple[str, str]:
    style, script = _read("page.css"), "\n".join(_read(f"scripts/{name}.js") for name in _SCRIPTS)
    icon = f"data:image/svg+xml;base64,{base64.b64encode(_read('icon.svg').encode()).decode()}"
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
    return Template(_read("page.html")).substitute(style=style, script=script, icon=icon), policy


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
