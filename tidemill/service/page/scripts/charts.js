// Lines and bars. They stretch with their box, so nothing is measured.

const SHORTEST_TREND_SECONDS = 30;

/** The next round number away from zero. */
function roundedOut(value) {
  if (!value) return 0;
  const power = 10 ** Math.floor(Math.log10(Math.abs(value)));
  return Math.sign(value) * power * ([1, 2, 3, 4, 5, 6, 8].find((step) => step * power >= Math.abs(value)) ?? 10);
}

/** A range that holds zero and the values. */
function rangeOf(values, widen = (value) => value) {
  const [low, high] = [widen(Math.min(0, ...values)), widen(Math.max(0, ...values))];
  return [low, high === low ? 10 : high];
}

/** `points` are in order of `x`. */
function lineChart(points, label, [leftLabel, rightLabel], from = points[0]?.x) {
  const [low, high] = rangeOf(
    points.map((point) => point.y),
    roundedOut,
  );
  const across = (x) => ((100 * (x - from)) / (points.at(-1).x - from || 1)).toFixed(2);
  const down = (y) => ((100 * (high - y)) / (high - low)).toFixed(2);
  const runs = [[]];
  for (const { x, y } of points) {
    if (y == null) runs.push([]);
    else runs.at(-1).push([across(x), down(y)]);
  }
  const path = (kind, draw) =>
    svg("path", {
      class: kind,
      d: runs
        .filter((run) => run.length)
        .map(draw)
        .join(""),
    });
  const axis = (name, labels) =>
    html(
      "div",
      { class: `axis ${name}` },
      labels.map((text) => html("span", {}, text)),
    );
  const drawing = svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
    svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
    path("area", (run) => `M${run[0][0]},${down(0)}L${run.join("L")}V${down(0)}Z`),
    path("curve", (run) => `M${run.join("L")}h0`),
    path("last", (run) => (run === runs.at(-1) ? `M${run.at(-1)}h0` : "")),
  );
  const levels = axis("y", [high, (high + low) / 2, low].map(brief));
  return html(
    "div",
    { class: "line", role: "img", "aria-label": label },
    levels,
    drawing,
    axis("x", [leftLabel, rightLabel]),
  );
}

function trendChart({ points }, label) {
  const now = points.at(-1)?.x ?? 0;
  const seconds = Math.max(SHORTEST_TREND_SECONDS, now - (points[0]?.x ?? 0));
  const ago = seconds < 120 ? `${whole(seconds)} s` : `${whole(seconds / 60)} min`;
  return lineChart(points, label, [`${ago} ago`, "now"], now - seconds);
}

function barChart(bars, label) {
  const [low, high] = rangeOf(bars.map((bar) => bar.value));
  const share = (amount) => `${((100 * amount) / (high - low)).toFixed(2)}%`;
  const parts = bars.flatMap(({ name, value, text }) => [
    html("span", { title: name }, name),
    svg("svg", {}, svg("rect", { x: share(Math.min(0, value) - low), width: share(Math.abs(value)), height: "100%" })),
    html("span", { class: "number" }, text),
  ]);
  return html("div", { class: "bars", role: "img", "aria-label": label }, parts);
}
