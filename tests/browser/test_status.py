import random
import shutil
import signal
from itertools import combinations

from playwright.sync_api import expect

from tests.browser.conftest import COUNTS, expect_rows, post
from tests.embedded.conftest import write_job

BOXES = "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"
POINTS = """paths => paths.map(path => {
    const {left, top} = path.ownerSVGElement.getBoundingClientRect();
    return Array.from({length: 101}, (_, at) => path.getPointAtLength(path.getTotalLength() * at / 100))
        .map(({x, y}) => [left + x, top + y]);
})"""


def drawn_edges(page):
    """Pairs of names, from where the lines start and end. No node may cover another, or a line."""
    names, boxes = page.locator(".node b").all_text_contents(), page.locator(".node").evaluate_all(BOXES)
    for a, b in combinations(boxes, 2):
        assert a["right"] < b["left"] or b["right"] < a["left"] or a["bottom"] < b["top"] or b["bottom"] < a["top"]

    def at(x, y, margin):
        return [
            name
            for name, box in zip(names, boxes, strict=True)
            if box["left"] - margin < x < box["right"] + margin and box["top"] < y < box["bottom"]
        ]

    lines = page.locator(".edge .flow").evaluate_all(POINTS)
    assert not [point for line in lines for point in line if at(*point, -2)]
    return sorted((*at(*line[0], 2), *at(*line[-1], 2)) for line in lines)


def test_the_plan_is_a_graph_with_live_rates(page, serve):
    service = serve(write_job(COUNTS))
    page.goto(service.url)
    expect(page.locator(".edge text")).to_have_text(["0/s"] * 6)
    steps = [("events", "filter"), *[("events", "reduce")] * 2]
    assert drawn_edges(page) == [*steps, ("filter", "large"), ("reduce", "overall"), ("reduce", "totals")]
    expect(page.locator("#state")).to_have_text("idle")
    expect(page.locator("#reason")).to_have_text("Caught up, and waiting for input")
    expect(page.locator(".shards span")).to_have_text([str(shard) for shard in range(16)])

    while page.locator(".edge.flowing").count() != 5:  # Nothing passes the filter.
        post(service, *[{"name": "a", "amount": 1}] * 100)
        page.wait_for_timeout(100)

    page.locator(".node.step", has_text="by name").press("Enter")
    expect(page.locator("#step")).to_contain_text("State grows with each distinct name")
    page.locator(".node.query", has_text="overall").click()
    expect(page.get_by_role("tab", selected=True)).to_have_text("overall")


def test_a_large_plan_with_many_inputs_is_laid_out(page, serve):
    service, rng = serve(write_job(COUNTS)), random.Random(1)
    plan = service.request("/v1/plan")[1]
    like = plan["steps"][1]
    inputs = {n: rng.sample(range(max(0, n - 12), n), rng.choice([1, 1, 2, 3])) if n > 3 else [] for n in range(50)}
    plan["steps"] = [{**like, "id": n, "name": f"s{n}", "inputs": each} for n, each in inputs.items()]
    page.route("**/v1/plan", lambda route: route.fulfill(json=plan))
    page.goto(service.url)
    expect(page.locator(".node")).to_have_count(53)

    wanted = [(f"s{each}", f"s{n}") for n in inputs for each in inputs[n]]
    assert drawn_edges(page) == sorted(wanted + [(f"s{each['step']}", each["name"]) for each in plan["queries"]])
    page.get_by_role("button", name="Fit").click()
    assert max(box["right"] for box in page.locator(".node").evaluate_all(BOXES)) < 1280


def test_rates_ignore_workers_that_vanish_or_start_again(page, serve):
    service = serve(write_job(COUNTS))
    real, asked = service.request("/v1/status")[1], []
    page.route("**/v1/status", lambda route: asked.append(route))
    page.goto(service.url)
    worker = {**real["workers"][0], "uptime_seconds": 500}
    other = {**worker, "url": "http://127.0.0.1:1"}
    lost = {"url": other["url"], "ready": False, "state": "unreachable", "reason": "It does not answer"}

    def answer(time, records, second):
        while not asked:
            page.wait_for_timeout(20)
        told = {"time": time, "records": records, "workers": [worker, second]}
        asked.pop().fulfill(json={**real, **told, **{name: second[name] for name in ("ready", "state", "reason")}})
        expect(page.locator("#totals dd").first).to_have_text(f"{records:,}")
        return page.locator("#throughput strong").text_content().replace("\N{EN DASH}", "unknown")

    real["mode"] = "kafka"
    real["partitions"] = [
        {"source": "events", "partition": n, "name": "topic", "records": 0, "lag": n, "worker": worker["url"]}
        for n in range(60)
    ]
    assert answer(10, 5000, other) == "unknown"
    listed = [f"topic, partition {n}" for n in range(59, 9, -1)]
    expect(page.locator(".partition td:first-child")).to_have_text([*listed, "and 10 more"])
    assert answer(12, 5400, other) == "200"
    assert answer(13, 2800, lost) == "unknown"
    expect(page.locator("#workers li").last).to_contain_text("unreachableIt does not answer")
    expect(page.locator("#reason")).to_have_text("It does not answer")
    assert answer(14, 2900, lost) == "100"
    assert answer(15, 6000, other) == "unknown"
    assert answer(45, 6100, {**other, "uptime_seconds": 3}) == "unknown"


def test_it_says_that_the_job_is_away_and_reconnects(page, serve):
    service = serve(write_job(COUNTS))
    post(service, {"name": "a", "amount": 1})
    page.goto(service.url)
    expect_rows(page, ["a", "1"])

    service.stop(signal.SIGKILL)
    expect(page.get_by_role("alert")).to_contain_text("The job does not answer")
    expect(page.locator("#state")).to_have_text("away")

    post(service.start(), {"name": "a", "amount": 2})
    expect_rows(page, ["a", "3"])
    expect(page.locator("#away")).to_be_hidden()


def test_another_job_at_the_address_replaces_the_first(page, serve):
    service = serve(write_job(COUNTS), "--state", "state")
    page.goto(service.url)
    expect(page.get_by_role("tab")).to_have_count(3)

    service.stop()
    shutil.rmtree("state")
    write_job('job.query("names", job.stream("events", {"name": str}))')
    post(service.start(), {"name": "a"})
    expect(page.locator(".node b")).to_have_text(["events", "names"])
    expect_rows(page, ["a"])
