// Places an acyclic graph in columns, from left to right. An edge that skips a column gets a slot there, a bend,
// so it never runs under a node.

const NODE_HEIGHT = 58;
const ROW_GAP = 18;
const SWEEPS = 6;

const heightOf = (slot) => (slot.node ? NODE_HEIGHT : 0) + ROW_GAP;
const mean = (numbers) => numbers.reduce((sum, each) => sum + each, 0) / numbers.length;

/** As early as its inputs allow, and then, if it feeds others, as late as they allow. */
function columnsOf(nodes) {
  const column = new Map();
  for (const node of nodes) column.set(node.id, Math.max(-1, ...node.inputs.map((id) => column.get(id))) + 1);
  for (const node of [...nodes].reverse()) {
    const fed = nodes.filter((other) => other.inputs.includes(node.id));
    if (fed.length) column.set(node.id, Math.min(...fed.map((other) => column.get(other.id))) - 1);
  }
  return column;
}

/** Moves each slot level with its neighbours on one side. Slots that would overlap move as one block. */
function align(column, side) {
  for (const slot of column) if (slot[side].length) slot.y = mean(slot[side].map((other) => other.y));
  column.sort((a, b) => a.y - b.y);
  const blocks = [];
  let above = 0;
  for (const slot of column) {
    slot.stacked = above + heightOf(slot) / 2;
    above += heightOf(slot);
    blocks.push([slot]);
    while (blocks.length > 1 && shiftOf(blocks.at(-2)) > shiftOf(blocks.at(-1))) blocks.at(-2).push(...blocks.pop());
  }
  for (const block of blocks) {
    const shift = shiftOf(block);
    for (const slot of block) slot.y = slot.stacked + shift;
  }
}

const shiftOf = (block) => mean(block.map((slot) => slot.y - slot.stacked));

/** `nodes` have an `id` and `inputs`, and each comes after its inputs. An edge is the slots that it passes. */
function layOut(nodes) {
  const columnOf = columnsOf(nodes);
  const columns = [];
  const addSlot = (column, node) => {
    const slot = { node, column, y: 0, before: [], after: [] };
    (columns[column] ??= []).push(slot);
    return slot;
  };
  const slots = new Map(nodes.map((node) => [node.id, addSlot(columnOf.get(node.id), node)]));
  const bends = new Map(); // The edges from one node share theirs.
  const edges = nodes.flatMap((node) =>
    [...new Set(node.inputs)].map((input) => {
      const path = [slots.get(input)];
      for (let column = path[0].column + 1; column < columnOf.get(node.id); column++) {
        const key = `${column} ${input}`;
        if (!bends.has(key)) bends.set(key, addSlot(column));
        path.push(bends.get(key));
      }
      path.push(slots.get(node.id));
      path.slice(1).forEach((slot, index) => {
        slot.before.push(path[index]);
        path[index].after.push(slot);
      });
      return path;
    }),
  );
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    for (const column of [...columns].reverse()) align(column, "after");
    for (const column of columns) align(column, "before");
  }
  const all = columns.flat();
  const top = Math.min(...all.map((slot) => slot.y - heightOf(slot) / 2)) - ROW_GAP / 2;
  for (const slot of all) slot.y = Math.round(slot.y - top);
  const height = Math.max(0, ...all.map((slot) => slot.y + heightOf(slot) / 2)) + ROW_GAP / 2;
  return { slots: [...slots.values()], edges, columns: columns.length, height };
}
