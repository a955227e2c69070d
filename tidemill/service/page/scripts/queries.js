// One query at a time, as a table and a chart.

const MOST_BARS = 10;

/** `order=` is a list with commas and suffixes, so it cannot name every column. */
const isSortable = (name, type) => !isNested(type) && !/,|\.asc$/.test(name);
const amountOf = (value) => (value == null ? null : Number(value));

class QueriesView {
  #tabs = find("#tabs");
  #measure = find("#measure");
  #table = find("#query table");
  #live = new LiveRows(find("#queries"), (rows) => this.#draw(rows));
  #queries = [];
  #query = null;
  #sort = null;
  #rows = [];
  #trend = new Trend();

  constructor() {
    this.#measure.addEventListener("change", () => this.#startChart());
    this.#tabs.addEventListener("keydown", (event) => {
      const at = this.#queries.indexOf(this.#query);
      const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: -1 }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      this.open(this.#queries.at(next % this.#queries.length).name);
    });
  }

  describe(queries) {
    this.#queries = queries;
    const tab = ({ name }) =>
      html("button", { role: "tab", "aria-controls": "query", onclick: () => this.open(name) }, name);
    this.#tabs.replaceChildren(...queries.map(tab));
    find("#queries").hidden = !queries.length;
    const named = new URLSearchParams(location.hash.slice(1)).get("query");
    if (queries.length) this.#choose(queries.find(({ name }) => name === named) ?? queries[0]);
  }

  open(name) {
    const at = this.#queries.findIndex((query) => query.name === name);
    history.replaceState(null, "", `#${new URLSearchParams({ query: name })}`);
    if (this.#queries[at] !== this.#query) this.#choose(this.#queries[at]);
    this.#tabs.children[at].focus();
  }

  set isLive(isLive) {
    this.#live.isLive = isLive;
  }

  /** Rows that have no axis of their own are charted over time, a point per status. */
  show(rates) {
    if (!this.#query) return;
    const changes = (status) => status.queries.find(({ name }) => name === this.#query.name)?.changes;
    const value = this.#live.isSubscribed ? amountOf(this.#rows[0]?.[this.#measure.value]) : null;
    this.#trend.add(this.#measure.length ? value : rates.of(changes));
    this.#drawChart();
  }

  #choose(query) {
    [this.#query, this.#sort, this.#rows] = [query, null, []];
    this.#queries.forEach((each, at) => {
      furnish(this.#tabs.children[at], { "aria-selected": each === query, tabindex: each === query ? 0 : -1 });
    });
    find("#query").setAttribute("aria-label", query.name);
    const names = shownColumns(query);
    const head = names.map((name) => {
      const type = typeIn(query, name);
      const button = html("button", { title: type, onclick: () => this.#sortBy(name) }, name);
      return headCell(isSortable(name, type) ? button : name, isNumeric(type));
    });
    this.#table.replaceChildren(html("thead", {}, html("tr", {}, head)), html("tbody"));
    const measures = names.filter((name) => isNumeric(typeIn(query, name)) && !query.key.includes(name));
    this.#measure.replaceChildren(...measures.map((name) => html("option", { value: name }, name)));
    this.#measure.hidden = !measures.length;
    this.#chartBy(usualOrder(query).at(-1)?.name);
    this.#follow();
  }

  /** One way, then the other, then the query's usual order. Numbers and times start with the greatest. */
  #sortBy(name) {
    const type = typeIn(this.#query, name);
    const descending = isNumeric(type) || isTime(type);
    if (this.#sort?.name !== name) this.#sort = { name, descending };
    else this.#sort = this.#sort.descending === descending ? { name, descending: !descending } : null;
    this.#chartBy(name);
    this.#follow();
  }

  #chartBy(name) {
    if ([...this.#measure.options].some((option) => option.value === name)) this.#measure.value = name;
    this.#startChart();
  }

  #follow() {
    shownColumns(this.#query).forEach((name, at) => {
      const direction = this.#sort?.descending ? "descending" : "ascending";
      this.#table.rows[0].cells[at].ariaSort = this.#sort?.name === name ? direction : null;
    });
    this.#live.follow(this.#query, this.#sort);
  }

  #draw(rows) {
    const query = this.#query;
    const cells = (row) =>
      shownColumns(query).map((name) => cell(row[name], typeIn(query, name), query.key.includes(name)));
    this.#rows = rows;
    patch(
      this.#table.tBodies[0],
      rows.map((row) => html("tr", {}, cells(row))),
    );
    this.#drawChart();
  }

  #startChart() {
    this.#trend = new Trend();
    this.#drawChart();
  }

  #drawChart() {
    const [caption, chart] = this.#chart(this.#query, this.#rows, this.#measure.value);
    patch(find("figcaption span"), caption);
    patch(find("figure .chart"), chart);
  }

  /** The chart that suits the query's key, and its caption. */
  #chart(query, rows, measure) {
    if (!this.#measure.length) return ["Changes per second", trendChart(this.#trend, "Changes per second")];
    if (!query.key.length) return ["over time", trendChart(this.#trend, `${measure} over time`)];
    if (query.kind === "stream" && !this.#sort) {
      const points = [...rows].reverse().map((row, x) => ({ x, y: amountOf(row[measure]) }));
      return ["in the latest rows", lineChart(points, `${measure} in the latest rows`, ["older", "newer"])];
    }
    const keys = query.key.filter((name) => name !== "_id" && name !== "window_end");
    const labels = keys.length
      ? keys
      : shownColumns(query)
          .filter((name) => name !== measure)
          .slice(0, 1);
    const nameOf = (row) => labels.map((name) => displayed(row[name], typeIn(query, name), true)).join(", ");
    const caption = labels.length ? `by ${labels.join(", ")}` : "by row";
    if (keys.length === 1 && isTime(typeIn(query, keys[0]))) {
      const points = rows
        .map((row) => ({ x: Date.parse(row[keys[0]]), y: amountOf(row[measure]), name: nameOf(row) }))
        .filter((point) => !Number.isNaN(point.x))
        .sort((a, b) => a.x - b.x);
      return [caption, lineChart(points, `${measure} ${caption}`, [points[0]?.name, points.at(-1)?.name])];
    }
    const bars = rows.slice(0, MOST_BARS).map((row) => ({
      name: nameOf(row),
      value: amountOf(row[measure]) ?? 0,
      text: displayed(row[measure], typeIn(query, measure)),
    }));
    return [
      rows.length > MOST_BARS ? `${caption}, first ${MOST_BARS} rows` : caption,
      barChart(bars, `${measure} ${caption}`),
    ];
  }
}
