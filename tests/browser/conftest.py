import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.embedded.conftest import in_own_folder, serve  # noqa: F401

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
]
PATIENCE_MS = 30_000
COUNTS = """
    events = job.stream("events", {"name": str, "amount": int})
    job.query("totals", events.group_by("name").reduce(total=tm.sum("amount")))
    job.query("overall", events.reduce(n=tm.count()))
    job.query("large", events.filter(pl.col("amount") >= 100))
"""


# Not for the session: while Playwright is open, its event loop keeps other tests from running theirs.
@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.fail("The page's tests need `chromium` on PATH. On Debian: apt-get install chromium", pytrace=False)
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser):
    """Tall enough to show everything. A fault in a script, or a breach of the page's policy, fails the test."""
    context = browser.new_context(viewport={"width": 1280, "height": 2000}, reduced_motion="reduce")
    context.set_default_timeout(PATIENCE_MS)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    yield page
    context.close()
    assert faults == []


def post(service, *records, **headers):
    lines = [each if isinstance(each, bytes) else json.dumps(each).encode() for each in records]
    status, answer = service.request("/v1/sources/events", b"\n".join(lines), **headers)
    assert status == 200, answer


def expect_rows(page, *rows, table="#query"):
    expect(page.locator(f"{table} td")).to_have_text([text for row in rows for text in row])
