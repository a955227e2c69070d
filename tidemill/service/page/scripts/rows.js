// A live copy of the first rows of a query. Browsers allow six connections to a host, over all their tabs, so it is
// subscribed only while it can be seen.

const WINDOW_ROWS = 100;
const REDRAW_MS = 200;
const NEWEST_FIRST = [{ name: "_id", descending: true }];

const typeIn = (query, name) => (Object.hasOwn(query.columns, name) ? query.columns[name] : "String");
const shownColumns = (query) => Object.keys(query.columns).filter((name) => name !== "_id");

/** The order in which the job serves it, but a stream's latest rows are the ones to watch. */
function usualOrder(query) {
  if (query.kind === "stream") return NEWEST_FIRST;
  const ranked = query.order.map((part) => ({ name: part.replace(/\.\w+$/, ""), descending: part.endsWith(".desc") }));
  return ranked.length ? ranked : query.key.map((name) => ({ name, descending: false }));
}

class LiveRows {
  #rows = new Map();
  #query = null;
  #order = [];
  #path = "";
  #isLive = false;
  #isOnScreen = false;
  #isLoaded = false; // One snapshot is taken even while paused, or scrolled out of sight.
  #subscription = null;
  #redraw = null;
  #note;
  #draw;

  /** `draw` gets the rows in order. */
  constructor(section, draw) {
    [this.#note, this.#draw] = [section.querySelector(".note"), draw];
    new IntersectionObserver((entries) => {
      this.#isOnScreen = entries.at(-1).isIntersecting;
      this.#connect();
    }).observe(section);
    document.addEventListener("visibilitychange", () => this.#connect());
  }

  /** `sort` is one column's `name` and `descending`. The job applies it, so it ranks all rows and not just these. */
  follow(query, sort = null) {
    const asked = sort ? [sort] : query.kind === "stream" ? NEWEST_FIRST : [];
    const parameters = new URLSearchParams({ limit: WINDOW_ROWS });
    for (const { name, descending } of asked) parameters.set("order", `${name}.${descending ? "desc" : "asc"}`);
    this.#path = `queries/${encodeURIComponent(query.name)}/changes?${parameters}`;
    this.#order = [...(sort ? [sort] : usualOrder(query)), ...query.key.map((name) => ({ name }))];
    if (query !== this.#query) this.#rows.clear();
    [this.#query, this.#isLoaded] = [query, false];
    this.#show();
    this.#disconnect();
    this.#connect();
  }

  set isLive(isLive) {
    this.#isLive = isLive;
    this.#connect();
  }

  get isSubscribed() {
    return this.#subscription !== null;
  }

  #connect() {
    const isWanted = !document.hidden && (!this.#isLoaded || (this.#isOnScreen && !isPaused()));
    if (!(this.#query && this.#isLive && isWanted)) return this.#disconnect();
    if (this.#subscription) return;
    this.#subscription = new AbortController();
    subscribe(
      this.#path,
      this.#subscription.signal,
      (change) => this.#apply(change),
      (cause) => this.#say(cause, true),
    );
  }

  #disconnect() {
    this.#subscription?.abort();
    clearTimeout(this.#redraw);
    this.#subscription = this.#redraw = null;
  }

  #apply({ reset, deletes, upserts }) {
    const keyOf = (row) => toJson(this.#query.key.map((name) => row[name]));
    if (reset) this.#rows.clear();
    for (const key of deletes) this.#rows.delete(keyOf(key));
    for (const row of upserts) this.#rows.set(keyOf(row), row);
    this.#redraw ??= setTimeout(
      () => {
        [this.#redraw, this.#isLoaded] = [null, true];
        this.#show();
        this.#connect();
      },
      reset ? 0 : REDRAW_MS,
    );
  }

  #show() {
    const compare = (a, b) =>
      this.#order.reduce(
        (found, { name, descending }) =>
          found || compareValues(a[name], b[name], typeIn(this.#query, name), descending),
        0,
      );
    const count = this.#rows.size;
    const end = this.#order[0] === NEWEST_FIRST[0] ? "latest" : "first";
    const size = count >= WINDOW_ROWS ? `The ${end} ${count} rows` : count ? counted(count, "row") : "No rows";
    this.#say(this.#isLoaded ? size : "Loading…");
    this.#draw([...this.#rows.values()].sort(compare));
  }

  #say(text, isProblem = false) {
    this.#note.classList.toggle("problem", isProblem);
    patch(this.#note, text);
  }
}

const headCell = (content, isNumber) => html("th", { scope: "col", class: isNumber ? "number" : null }, content);

class RejectedView {
  #rows = new LiveRows(find("#rejected"), (rows) => this.#draw(rows));

  describe(query) {
    this.#rows.follow(query);
  }

  set isLive(isLive) {
    this.#rows.isLive = isLive;
  }

  #draw(rows) {
    const line = (row) => [
      cell(row.source, "String", true),
      cell(row.partition, "Int64"),
      cell(row.offset, "Int64"),
      cell(row.reason, "String"),
      cell(row.raw, "Binary"),
    ];
    const head = ["Source", "Partition", "Offset", "Reason", "Record"].map((name, at) =>
      headCell(name, at === 1 || at === 2),
    );
    const body = html(
      "tbody",
      {},
      rows.map((row) => html("tr", {}, line(row))),
    );
    patch(find("#rejected table"), rows.length ? [html("thead", {}, html("tr", {}, head)), body] : []);
  }
}
