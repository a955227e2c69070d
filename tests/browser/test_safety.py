import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import COUNTS, expect_rows, post
from tests.embedded.conftest import write_job

MARKUP = "<img src=x onerror=alert(1)><i>it</i></script>&amp;"


def test_markup_stays_text(page, serve):
    column, measure = f"c{MARKUP}", f"m{MARKUP}"
    job = f"""
        events = job.stream("events", {{{column!r}: str}})
        job.query("counts", events.group_by({column!r}).reduce(**{{{measure!r}: tm.count()}}))
    """
    service = serve(write_job(job))
    post(service, {column: MARKUP}, MARKUP.encode())
    page.goto(service.url)

    expect_rows(page, [MARKUP, "1"])
    expect(page.locator("#query th")).to_have_text([column, measure])
    expect(page.locator("#rejected td").last).to_have_text(MARKUP)
    page.locator(".node.step").click()
    for place in ["#step", ".node.source", ".node.query", "#measure", "figcaption span", ".bars"]:
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert page.locator("main img, main i").count() == 0

    with page.expect_response(lambda response: "order=m" in response.url) as sorting:
        page.locator("#query th button").last.click()
    assert sorting.value.ok


def test_the_page_asks_for_the_token_and_keeps_it_in_the_tab(page, serve):
    service, urls = serve(write_job(COUNTS), "--token", "open sesame"), []
    page.on("request", lambda request: urls.append(request.url))
    post(service, {"name": "a", "amount": 1}, Authorization="Bearer open sesame")
    response = page.goto(service.url)
    assert response.status == 401
    token = page.get_by_label("Token")
    expect(token).to_be_focused()
    expect(page.locator("#refused")).to_be_hidden()

    token.fill("wrong")
    token.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("The job refused that token.")
    token.fill("open sesame")
    token.press("Enter")
    expect_rows(page, ["a", "1"])
    page.reload()
    expect_rows(page, ["a", "1"])

    assert not [url for url in urls if "sesame" in url]
    other_tab = page.context.new_page()
    other_tab.goto(service.url)
    expect(other_tab.get_by_label("Token")).to_be_visible()


@pytest.fixture
def other_origin(tmp_path):
    Path("index.html").write_text("<!doctype html><title>Another site</title>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


TRIES = """async (url) => {
    const outcome = (promise) => promise.then(() => "allowed", () => "refused");
    const loaded = (element) => new Promise((resolve, reject) => {
        Object.assign(element, {onload: resolve, onopen: resolve, onerror: reject});
    });
    const added = (tag, src) => document.body.appendChild(Object.assign(document.createElement(tag), {src}));
    const post = {method: "POST", body: '{"name": "b", "amount": 1}'};
    await outcome(fetch(`${url}/v1/sources/events`, {...post, mode: "no-cors"}));
    await loaded(added("iframe", url));
    return [
        await outcome(fetch(`${url}/v1/queries/totals`)),
        await outcome(fetch(`${url}/v1/queries/totals`, {mode: "no-cors"})),
        await outcome(loaded(new EventSource(`${url}/v1/queries/totals/changes`))),
        await outcome(loaded(added("script", `${url}/v1/queries/totals`))),
        await outcome(fetch(`${url}/v1/sources/events`, post)),
    ];
}"""


def test_another_origin_can_neither_read_nor_post_nor_frame(browser, serve, other_origin):
    service = serve(write_job(COUNTS))
    post(service, {"name": "a", "amount": 1})
    with browser.new_page() as page:
        page.goto(other_origin)
        assert page.evaluate(TRIES, service.url) == ["refused"] * 5
        assert page.frames[1].locator("#job").count() == 0
    assert service.rows("totals") == [{"name": "a", "total": 1}]
