// What /v1/status tells: health, throughput, lag, workers and sources.

const MOST_PARTITIONS = 50; // Of one source. Those furthest behind come first.

const facts = (pairs) =>
  Object.entries(pairs).map(([name, text]) => html("div", {}, html("dt", {}, name), html("dd", {}, text)));
const withoutScheme = (url) => url.replace(/^\w+:\/\//, "");

function showHealth(state, reason = "") {
  find("#state").className = `state ${state}`;
  patch(find("#state"), state);
  patch(find("#reason"), reason);
}

function workerItem(worker) {
  const state = html("span", { class: `state ${worker.state}` }, worker.state);
  const head = html("div", { class: "worker" }, html("b", {}, withoutScheme(worker.url)), state);
  const reason = ["idle", "working"].includes(worker.state) ? null : html("p", {}, worker.reason);
  if (worker.state === "unreachable") return html("li", {}, head, reason);
  const label = worker.shards.length ? `Shards ${worker.shards.join(", ")}` : "No shards";
  const shards = worker.shards.map((shard) => html("span", {}, shard));
  const figures = facts({
    Shards: whole(worker.shards.length),
    Up: duration(worker.uptime_seconds),
    Commits: whole(worker.commits),
    Recoveries: whole(worker.recoveries),
    Memory: bytes(worker.memory_bytes),
    Disk: bytes(worker.disk_bytes),
  });
  const owned = html("div", { class: "shards", role: "img", title: label, "aria-label": label }, shards);
  return html("li", {}, head, reason, owned, html("dl", { class: "facts" }, figures));
}

function sourceRows(source, status, rates) {
  const row = (kind, name, worker, ...figures) =>
    html(
      "tr",
      { class: kind },
      html("td", { class: kind === "source" ? "key" : null, title: name }, name),
      html("td", {}, worker),
      figures.map((text) => html("td", { class: "number" }, text)),
    );
  const rate = rates.of(({ sources }) => sources.find(({ name }) => name === source.name)?.records);
  const partitions = status.partitions.filter((each) => each.source === source.name);
  if (partitions.length > MOST_PARTITIONS) partitions.sort((a, b) => b.lag - a.lag);
  const nameOf = (each) => (status.mode === "kafka" ? `${each.name}, partition ${each.partition}` : each.name);
  const more = partitions.splice(MOST_PARTITIONS);
  return [
    row("source", source.name, "", perSecond(rate), ...[source.records, source.rejected, source.lag].map(whole)),
    ...partitions.map((each) =>
      row("partition", nameOf(each), withoutScheme(each.worker), "", whole(each.records), "", whole(each.lag)),
    ),
    ...(more.length ? [row("partition", `and ${whole(more.length)} more`, "", "", "", "", "")] : []),
  ];
}

class StatusView {
  #throughput = new Trend();
  #lag = new Trend();

  /** With no status, the charts get a gap. */
  record(status, rates) {
    this.#throughput.add(rates.of(({ records }) => records));
    this.#lag.add(status?.ready ? status.lag : null); // A worker that does not serve tells no lag.
  }

  show(status, rates) {
    document.title = `${status.job} · Tidemill`;
    patch(find("#job"), status.job);
    patch(find("#mode"), status.mode === "kafka" ? "on Kafka" : status.mode);
    this.#showGauge("#throughput", this.#throughput, "Records per second over time");
    this.#showGauge("#lag", this.#lag, "Unread records over time");
    const total = (count) => (count < 1e7 ? whole : brief)(count);
    const totals = {
      "Records read": total(status.records),
      Rejected: total(status.rejected),
      "Workers ready": `${status.workers.filter((worker) => worker.ready).length} of ${status.workers.length}`,
      Subscribers: whole(answering(status).reduce((sum, worker) => sum + worker.subscribers, 0)),
    };
    patch(find("#totals"), facts(totals));
    patch(find("#workers ul"), status.workers.map(workerItem));
    const head = ["Source and partition", "Worker", "Rate", "Records", "Rejected", "Lag"].map((name, at) =>
      headCell(name, at > 1),
    );
    const body = status.sources.flatMap((source) => sourceRows(source, status, rates));
    patch(find("#sources table"), html("thead", {}, html("tr", {}, head)), html("tbody", {}, body));
  }

  #showGauge(section, trend, label) {
    const latest = trend.points.at(-1).y;
    patch(find(`${section} strong`), latest && latest < 10 ? brief(latest.toFixed(1)) : whole(latest));
    patch(find(`${section} .chart`), trendChart(trend, label));
  }
}
