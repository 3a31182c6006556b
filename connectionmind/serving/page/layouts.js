// Where the boxes and links of some paths go. Each node has one box, however many paths pass it.
// A layout has a size, boxes, and links between boxes with the place of their label.

const BOX = { width: 122, height: 34 };
const ROW = 42;

const namesOn = (hops) => [hops[0].source, ...hops.map((hop) => hop.target)];
const keyOf = (hop) => JSON.stringify([hop.source, hop.relation, hop.reversed, hop.target]);

// Each node lies after all that lead to it. Where two paths pass two nodes in either order, one hop runs backwards.
function depthsOf(paths) {
  const hops = paths.flatMap((path) => path.hops);
  const depths = new Map();
  const depthOf = (name, later) => {
    if (!depths.has(name)) {
      const sources = hops
        .filter((hop) => hop.target === name && !later.includes(hop.source))
        .map((hop) => hop.source);
      depths.set(
        name,
        Math.max(0, ...sources.map((source) => depthOf(source, [...later, name]) + 1)),
      );
    }
    return depths.get(name);
  };
  paths.flatMap((path) => namesOn(path.hops).toReversed()).forEach((name) => depthOf(name, []));
  return depths;
}

// The chosen item's paths from left to right, and behind them those of the other items that fit the same columns.
function across(paths) {
  const lit = paths.filter((path) => path.lit);
  const columnOf = depthsOf(lit);
  const last = Math.max(2, ...columnOf.values(), ...paths.map((path) => path.hops.length));
  const passed = new Set(lit.flatMap((path) => path.hops.map((hop) => hop.source)));
  for (const name of columnOf.keys()) if (!passed.has(name)) columnOf.set(name, last);
  // Items first: a path through one of them is left out, and not the item.
  const ends = new Set(
    paths.map((path) => path.hops.at(-1).target).filter((name) => !columnOf.has(name)),
  );
  const drawn = paths.filter(({ hops, lit }) => {
    if (lit) return true;
    const wanted = namesOn(hops).map((name, place) => [name, place === hops.length ? last : place]);
    const fits = wanted.every(
      ([name, column]) => (columnOf.get(name) ?? (ends.has(name) ? last : column)) === column,
    );
    if (fits) wanted.forEach(([name, column]) => columnOf.set(name, column));
    return fits;
  });

  const boxes = new Map();
  const links = new Map();
  const boxOf = (name, lit) => {
    if (!boxes.has(name)) boxes.set(name, { name, column: columnOf.get(name), onward: [] });
    const box = boxes.get(name);
    box.lit ||= lit;
    return box;
  };
  for (const { hops, lit, share } of drawn) {
    for (const hop of hops) {
      const from = boxOf(hop.source, lit);
      const to = boxOf(hop.target, lit);
      const final = hop === hops.at(-1);
      if (!links.get(keyOf(hop))?.lit)
        links.set(keyOf(hop), { from, to, hop, lit, final, share: final ? share : undefined });
      if (to.column > from.column) from.onward.push(to);
    }
  }

  const columns = Array.from({ length: last + 1 }, (_, column) =>
    [...boxes.values()].filter((box) => box.column === column),
  );
  const gap = last > 2 ? 84 : 150;
  // Paths of one hop get a lane of their own on top, and each column of later hops a band of its own below.
  // There the shorter paths do not seem to run through them.
  const lane = drawn.some((path) => path.hops.length === 1) ? ROW : 0;
  const band = Math.max(2, columns[0].length, columns[1].length, columns[last].length) * ROW + 8;
  const topOf = (column) => lane + band + ROW * columns.slice(2, column).flat().length;
  const middle = (box) => box.onward.reduce((sum, to) => sum + to.y, 0) / box.onward.length || 0;
  for (let column = last; column >= 0; column--) {
    if (column < last) columns[column].sort((a, b) => middle(a) - middle(b));
    columns[column].forEach((box, row) => {
      box.x = 2 + BOX.width / 2 + column * (BOX.width + gap);
      box.y =
        column > 1 && column < last
          ? topOf(column) + (row + 0.5) * ROW
          : lane + ((row + 0.5) * band) / columns[column].length;
    });
  }

  const labelled = new Map();
  for (const link of links.values()) {
    const [x1, x2] = [link.from.x + BOX.width / 2, link.to.x - BOX.width / 2];
    const [y1, y2] = [link.from.y, link.to.y];
    if (link.final && link.from.column === 0 && link.to.column === last) {
      const [y, bend] = [lane / 2, 0.4 * gap];
      link.curve = `M${x1},${y1} C${x1 + bend},${y1} ${x1},${y} ${x1 + gap},${y} H${x2 - gap} C${x2},${y} ${x2 - bend},${y2} ${x2},${y2}`;
      link.label = { x: (x1 + x2) / 2, y, anchor: "middle" };
      continue;
    }
    link.curve = `M${x1},${y1} C${x1 + 0.6 * gap},${y1} ${x2 - 0.6 * gap},${y2} ${x2},${y2}`;
    // Labels sit beside the middle box, where the paths have not yet run together.
    const side = link.final ? link.from : link.to;
    const place = `${link.final} ${side.name}`;
    const earlier = link.lit ? (labelled.get(place) ?? 0) : 0;
    if (link.lit) labelled.set(place, earlier + 1);
    link.label = {
      x: link.final ? x1 + 6 : x2 - 6,
      y: side.y + 38 * earlier,
      anchor: link.final ? "start" : "end",
    };
  }
  const lowestLabel = Math.max(
    0,
    ...[...links.values()].filter((link) => link.lit).map((link) => link.label.y + 20),
  );
  const height = Math.max(topOf(last), lowestLabel);
  return {
    width: (last + 1) * BOX.width + last * gap + 4,
    height,
    boxes: columns.flat(),
    links: [...links.values()],
  };
}

// For a narrow place: only the chosen item's paths, each in its lane and running down the screen.
function downwards(paths) {
  const [step, lane] = [104, BOX.width + 6];
  const depths = depthsOf(paths);
  const width = Math.max(paths.length, 2) * lane;
  const middleOf = (number) => ((number + 0.5) * width) / paths.length;
  const boxes = new Map(
    [...depths].map(([name, depth]) => {
      const passing = paths.flatMap((path, number) =>
        namesOn(path.hops).includes(name) ? [number] : [],
      );
      const x = passing.length === paths.length ? width / 2 : middleOf(passing[0]);
      return [name, { name, x, y: BOX.height / 2 + 2 + depth * step, lit: true }];
    }),
  );
  const links = new Map();
  paths.forEach(({ hops, share }, number) => {
    for (const hop of hops.filter((each) => !links.has(keyOf(each)))) {
      const [from, to] = [boxes.get(hop.source), boxes.get(hop.target)];
      const isOnAll = paths.every((path) => path.hops.some((each) => keyOf(each) === keyOf(hop)));
      const x = isOnAll ? width / 2 : middleOf(number);
      const [y1, y2] = [from.y + BOX.height / 2, to.y - BOX.height / 2];
      const curve = `M${from.x},${y1} C${x},${y1 + 20} ${x},${y2 - 20} ${to.x},${y2}`;
      const label = { x, y: from.x === x ? y1 + 26 : y1 + 44, anchor: "middle" };
      links.set(keyOf(hop), {
        hop,
        curve,
        label,
        lit: true,
        share: hop === hops.at(-1) ? share : undefined,
      });
    }
  });
  const height = Math.max(...depths.values()) * step + BOX.height + 4;
  return {
    width,
    height,
    boxes: [...boxes.values()].sort((a, b) => a.y - b.y),
    links: [...links.values()],
  };
}
