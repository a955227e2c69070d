from playwright.sync_api import expect

from tests.browser.conftest import COUNTS, expect_rows, post
from tests.embedded.conftest import write_job


def test_tables_and_charts_follow_the_job(page, serve):
    service, requests, messages = serve(write_job(COUNTS)), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    post(service, {"name": "b", "amount": 1000})
    page.goto(service.url)
    expect_rows(page, ["b", "1,000"])

    post(service, {"name": "b", "amount": 200}, {"name": "a", "amount": 600})
    expect_rows(page, ["a", "600"], ["b", "1,200"])
    bars = page.locator("figure rect")
    assert [bar.get_attribute("width") for bar in bars.all()] == ["50.00%", "100.00%"]

    page.get_by_role("tab", name="totals").press("ArrowRight")
    expect_rows(page, ["3"])
    expect(page.get_by_role("img", name="n over time")).to_be_visible()

    page.keyboard.press("End")
    expect_rows(page, ["a", "600"], ["b", "200"], ["b", "1,000"])
    page.reload()
    expect(page.get_by_role("tab", selected=True)).to_have_text("large")

    page.get_by_role("button", name="Pause").click()
    page.get_by_role("tab", name="overall").click()
    expect_rows(page, ["3"])
    post(service, {"name": "c"})
    assert service.rows("overall") == [{"n": 4}]
    for _ in range(2):
        page.wait_for_event("response", lambda response: response.url.endswith("/status"))
    expect_rows(page, ["3"])
    page.get_by_role("button", name="Pause").click()
    expect_rows(page, ["4"])

    assert [url for url in requests if not url.startswith(f"{service.url}/")] == []
    assert messages == []


def test_sorting_ranks_the_whole_table(page, serve):
    service = serve(write_job(COUNTS))
    post(service, *({"name": f"k{n:03}", "amount": n} for n in range(150)), {"name": "none"})
    page.goto(service.url)
    names, total = page.locator("#query td:first-child"), page.get_by_role("button", name="total", exact=True)
    expect(names).to_have_text([f"k{n:03}" for n in range(100)])
    expect(page.locator("#queries .note")).to_have_text("The first 100 rows")

    total.press("Enter")
    expect(names).to_have_text([f"k{n:03}" for n in range(149, 49, -1)])
    post(service, {"name": "k000", "amount": 1000})
    expect(names).to_have_text([f"k{n:03}" for n in [0, *range(149, 50, -1)]])

    page.keyboard.press("Enter")
    expect(names).to_have_text([f"k{n:03}" for n in range(1, 101)])
    expect(page.locator("th[aria-sort=ascending]")).to_have_text("total")


def test_values_are_shown_exactly(page, serve):
    job = """
        from datetime import datetime
        events = job.stream("events", {"id": int, "note": str, "parts": list[int], "share": float, "at": datetime})
        job.query("sums", events.group_by("id").reduce(sum=tm.sum("id")))
        job.query("all", events)
        job.query("times", events.group_by("at").reduce(n=tm.count()))
    """
    service, odd = serve(write_job(job)), 2**53 + 1
    rest = {"note": '"12345678901234567"', "parts": [-odd], "share": 0.1 + 0.2, "at": "2030-01-02T03:04:05Z"}
    post(service, {"id": 2**63 - 1}, {"id": 2**63 - 1}, {"id": odd - 1}, {"id": 7}, {"id": odd, **rest})
    page.goto(service.url)
    expect_rows(page, *([str(key), f"{key * n:,}"] for key, n in [(7, 1), (odd - 1, 1), (odd, 1), (2**63 - 1, 2)]))

    page.get_by_role("tab", name="all").click()
    latest = [f"{odd:,}", rest["note"], f"[{-odd}]", "0.3", "2030-01-02T03:04:05+00:00"]
    expect(page.locator("#query tr:first-child td")).to_have_text(latest)
    expect(page.get_by_title("0.30000000000000004")).to_be_visible()

    page.get_by_role("tab", name="times").click()
    expect_rows(page, [latest[-1], "1"], ["null", "4"])
    expect(page.locator("figure .line")).to_contain_text(latest[-1])


def test_rejected_records_show_with_their_reasons(page, serve):
    service = serve(write_job(COUNTS))
    page.goto(service.url)
    expect(page.locator("#rejected .note")).to_have_text("No rows")
    post(service, {"name": "a", "amount": 1}, '{"amount": "très"}'.encode(), b"\xff\x00!")

    expect(page.locator("#rejected td:last-child")).to_have_text([r"\xff\x00!", '{"amount": "très"}'])
    reasons = [row["reason"] for row in reversed(service.rows("_rejected"))]
    expect(page.locator("#rejected td:nth-child(4)")).to_have_text(reasons)
    expect(page.locator("#sources .source td:nth-child(n+4)")).to_have_text(["3", "2", "0"])


def test_only_what_is_in_sight_is_subscribed(page, serve):
    service = serve(write_job(COUNTS))
    subscribers = page.locator("#totals div", has_text="Subscribers").locator("dd")
    page.goto(service.url)
    for name in ["overall", "large", "totals"] * 3:
        page.get_by_role("tab", name=name).click()
    expect(subscribers).to_have_text("2")

    page.set_viewport_size({"width": 360, "height": 400})
    expect(subscribers).to_have_text("0")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
