// The plan as a graph, with the rate of rows on each edge.

const MARGIN = 24;
const NODE_WIDTHS = [170, 270]; // The least and the most.
const COLUMN_GAPS = [104, 190];
const LABEL_WIDTH = 52; // An edge runs straight under its label, and curves after it.

const clamp = (value, [least, most]) => Math.max(least, Math.min(most, value));
const pixels = (sizes) => Object.fromEntries(Object.entries(sizes).map(([name, size]) => [name, `${size}px`]));

function stepNode(step) {
  const columns = Object.keys(step.columns).join(", ");
  const about = [
    `${step.detail}, at ${step.site}.`,
    `Gives a ${step.output}${columns && ` of ${columns}`}.`,
    step.grows_with.length ? `State grows with ${step.grows_with.join(" and ")}.` : "",
  ];
  const node = { id: step.id, inputs: step.inputs, about: about.join(" ") };
  if (step.source) return { ...node, kind: "source", name: step.source, tag: "source", detail: columns || step.site };
  const detail = step.detail.startsWith(`${step.name} `) ? step.detail.slice(step.name.length + 1) : step.detail;
  return { ...node, kind: "step", name: step.name, tag: step.site, detail };
}

function queryNode(query) {
  const key = query.key.filter((name) => name !== "_id").join(", ");
  const detail = key ? `${query.kind} by ${key}` : query.kind;
  return { id: `query ${query.name}`, inputs: [query.step], kind: "query", name: query.name, tag: "query", detail };
}

class PlanView {
  #graph = find("#graph");
  #fit = find("#fit");
  #layout = layOut([]);
  #edges = [];
  #rates = new Rates();
  #chosen = null;
  #openQuery;

  constructor(openQuery) {
    this.#openQuery = openQuery;
    onToggle(this.#fit, () => this.#place());
    addEventListener("resize", () => this.#place());
  }

  describe(plan) {
    this.#layout = layOut([...plan.steps.map(stepNode), ...plan.queries.map(queryNode)]);
    this.#edges = this.#layout.edges.map((slots) => {
      const element = svg("g", { class: "edge" }, svg("path"), svg("path", { class: "flow" }), svg("text"));
      return { slots, element };
    });
    for (const slot of this.#layout.slots) slot.element = this.#button(slot.node);
    const lines = svg(
      "svg",
      {},
      this.#edges.map((edge) => edge.element),
    );
    this.#graph.replaceChildren(lines, ...this.#layout.slots.map((slot) => slot.element));
    this.#chosen = null;
    patch(find("#step"), "Edges give rows per second. Choose a step for its details.");
    this.#place();
  }

  show(rates) {
    this.#rates = rates;
    const rateOf = (node, counter) => rates.of((status) => status.steps.find(({ id }) => id === node.id)?.[counter]);
    for (const { slots, element } of this.#edges) {
      const rate = rateOf(slots[0].node, "rows_out");
      element.classList.toggle("flowing", rate > 0);
      patch(element.lastChild, rate == null ? "" : perSecond(rate));
    }
    if (this.#chosen) {
      const seconds = rateOf(this.#chosen, "seconds");
      patch(find("#step"), this.#chosen.about, seconds == null ? "" : ` Takes ${brief(1000 * seconds)} ms per second.`);
    }
  }

  #button(node) {
    const onclick = () => {
      if (node.kind === "query") return this.#openQuery(node.name);
      this.#chosen = node;
      this.show(this.#rates);
    };
    const parts = [html("b", {}, node.name), html("small", {}, node.tag), html("span", {}, node.detail)];
    return html("button", { class: `node ${node.kind}`, title: node.about, onclick }, parts);
  }

  /** A small plan spreads out. A large one scrolls, or shrinks on request. */
  #place() {
    const { slots, columns, height } = this.#layout;
    const room = this.#graph.parentElement.clientWidth;
    const nodeWidth = clamp((0.62 * (room - 2 * MARGIN)) / columns, NODE_WIDTHS);
    const gap = Math.floor(clamp((room - 2 * MARGIN - columns * nodeWidth) / Math.max(1, columns - 1), COLUMN_GAPS));
    const left = (slot) => MARGIN + slot.column * (nodeWidth + gap);
    const width = left({ column: columns }) - gap + MARGIN;
    this.#fit.hidden = width <= room;
    Object.assign(this.#graph.style, pixels({ width, height }));
    this.#graph.style.zoom = isPressed(this.#fit) ? Math.min(1, room / width) : 1;
    for (const slot of slots) {
      const box = { left: left(slot), top: slot.y - NODE_HEIGHT / 2, width: nodeWidth, height: NODE_HEIGHT };
      Object.assign(slot.element.style, pixels(box));
    }
    for (const { slots: passed, element } of this.#edges) {
      const [first, ...rest] = passed;
      const curves = rest.map((slot, index) => {
        const from = left(slot) - gap + LABEL_WIDTH;
        const middle = (from + left(slot)) / 2;
        return `H${from}C${middle},${passed[index].y} ${middle},${slot.y} ${left(slot)},${slot.y}`;
      });
      const [line, flow, label] = element.children;
      const start = left(first) + nodeWidth;
      for (const path of [line, flow]) path.setAttribute("d", `M${start},${first.y}${curves.join("")}`);
      // All that leave a node carry the same rows, so one label does for them.
      furnish(label, { x: start + 8, y: first.y - 9 });
    }
  }
}
