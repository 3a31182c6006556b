// Evidence paths as an SVG: the user, then one column for each hop, then the items.

const BOX = { width: 122, height: 34 };
const ROW = 42;
const LEAST_SCALE = 0.92;

// `items` have `item`, `paths` and perhaps `path_shares`. `linkTo(name)` makes the nodes links.
function mountDrawing(container, items, titles, chosen, linkTo) {
  let drawnNarrow;
  const paths = items.flatMap((entry) =>
    entry.paths.map((hops, number) => ({ hops, lit: entry.item === chosen, share: entry.path_shares?.[number] })),
  );
  const lit = paths.filter((path) => path.lit);
  new ResizeObserver(() => {
    // Where the wide layout would have to shrink its labels, the paths run downwards.
    const narrow = paths.length > 0 && container.clientWidth < LEAST_SCALE * across(paths).width;
    if (narrow === drawnNarrow || !container.clientWidth) return;
    drawnNarrow = narrow;
    // In the next frame: resizing the container from inside its own observer is an error.
    requestAnimationFrame(() =>
      container.replaceChildren(
        lit.length ? "" : html("p", { class: "empty" }, "No path is cited for this item."),
        (narrow ? lit : paths).length ? draw(narrow ? downwards(lit) : across(paths), titles, linkTo) : "",
      ),
    );
  }).observe(container);
}

// A layout has a size, boxes, and links between boxes with the place of their label.
function across(paths) {
  const last = Math.max(2, ...paths.map((path) => path.hops.length));
  const columns = Array.from({ length: last + 1 }, () => new Map());
  const links = new Map();
  const boxAt = (column, name, lit) => {
    if (!columns[column].has(name)) columns[column].set(name, { name, column, onward: [] });
    const box = columns[column].get(name);
    box.lit ||= lit;
    return box;
  };
  for (const { hops, lit, share } of paths) {
    let from = boxAt(0, hops[0].source, true);
    hops.forEach((hop, number) => {
      const final = number === hops.length - 1;
      const to = boxAt(final ? last : number + 1, hop.target, lit);
      const key = JSON.stringify([from.column, hop.source, hop.relation, hop.reversed, hop.target, final]);
      if (!links.get(key)?.lit) links.set(key, { from, to, hop, lit, final, share: final ? share : undefined });
      from.onward.push(to);
      from = to;
    });
  }
  const gap = last > 2 ? 84 : 150;
  // Second hops get a band of their own below, where the shorter paths do not seem to run through them.
  const band = Math.max(2, columns[1].size, columns[last].size) * ROW + 8;
  // Paths of one hop get a lane of their own on top, for the same reason.
  const lane = paths.some((path) => path.hops.length === 1) ? ROW : 0;
  const height = lane + band + (last > 2 ? columns[2].size * ROW : 0);
  const middle = (box) => box.onward.reduce((sum, to) => sum + to.y, 0) / box.onward.length;
  for (let column = last; column >= 0; column--) {
    const boxes = [...columns[column].values()];
    if (column < last) boxes.sort((a, b) => middle(a) - middle(b));
    boxes.forEach((box, row) => {
      box.x = 2 + BOX.width / 2 + column * (BOX.width + gap);
      box.y = lane + (column === 2 && last > 2 ? band + (row + 0.5) * ROW : ((row + 0.5) * band) / boxes.length);
    });
  }
  const labelled = new Map();
  for (const link of links.values()) {
    const [x1, x2] = [link.from.x + BOX.width / 2, link.to.x - BOX.width / 2];
    const [y1, y2] = [link.from.y, link.to.y];
    if (link.final && link.from.column === 0) {
      const [y, bend] = [lane / 2, 0.4 * gap];
      link.curve = `M${x1},${y1} C${x1 + bend},${y1} ${x1},${y} ${x1 + gap},${y} H${x2 - gap} C${x2},${y} ${x2 - bend},${y2} ${x2},${y2}`;
      link.label = { x: (x1 + x2) / 2, y, anchor: "middle" };
      continue;
    }
    link.curve = `M${x1},${y1} C${x1 + 0.6 * gap},${y1} ${x2 - 0.6 * gap},${y2} ${x2},${y2}`;
    // Labels sit beside the middle box, where the paths have not yet run together.
    const atStart = link.final;
    const side = atStart ? link.from : link.to;
    const earlier = atStart && link.lit ? (labelled.get(side) ?? 0) : 0;
    if (atStart && link.lit) labelled.set(side, earlier + 1);
    link.label = { x: atStart ? x1 + 6 : x2 - 6, y: side.y + 38 * earlier, anchor: atStart ? "start" : "end" };
  }
  const boxes = columns.flatMap((column) => [...column.values()]);
  return { width: (last + 1) * BOX.width + last * gap + 4, height, boxes, links: [...links.values()] };
}

// For a narrow place: only the chosen item's paths, side by side and running down the screen.
function downwards(paths) {
  const [step, lane] = [104, BOX.width + 6];
  const last = Math.max(...paths.map((path) => path.hops.length));
  const width = Math.max(paths.length, 2) * lane;
  const boxAt = (name, x, row) => ({ name, x, y: BOX.height / 2 + 2 + row * step, lit: true });
  const user = boxAt(paths[0].hops[0].source, width / 2, 0);
  const item = boxAt(paths[0].hops.at(-1).target, width / 2, last);
  const [boxes, links] = [[user, item], []];
  paths.forEach(({ hops, share }, number) => {
    const x = ((number + 0.5) * width) / paths.length;
    let from = user;
    hops.forEach((hop, row) => {
      const final = row === hops.length - 1;
      const to = final ? item : boxAt(hop.target, x, row + 1);
      if (!final) boxes.push(to);
      const [y1, y2] = [from.y + BOX.height / 2, to.y - BOX.height / 2];
      const curve = `M${from.x},${y1} C${x},${y1 + 20} ${x},${y2 - 20} ${to.x},${y2}`;
      const label = { x, y: row ? y1 + 26 : y1 + 44, anchor: "middle" };
      links.push({ hop, curve, label, lit: true, share: final ? share : undefined });
      from = to;
    });
  });
  return { width, height: last * step + BOX.height + 4, boxes, links };
}

function draw({ width, height, boxes, links }, titles, linkTo) {
  const lit = links.filter((link) => link.lit);
  const drawing = svg(
    "svg",
    { class: "paths", viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "Evidence paths" },
    [...links.filter((link) => !link.lit), ...lit].map((link) =>
      svg("path", { d: link.curve, class: link.lit ? "edge lit" : "edge", "stroke-width": 1.4 + 6 * (link.share ?? 0.08) }),
    ),
    boxes.map((box) => drawBox(box, titles, linkTo)),
    lit.map(({ hop, label, share }) =>
      svg(
        "text",
        { class: "edge-label", "text-anchor": label.anchor },
        svg("tspan", { x: label.x, y: label.y - 6, class: "relation" }, followed(hop.relation, hop.reversed), share == null ? "" : ` · ${percent(share)}`),
        svg("tspan", { x: label.x, y: label.y + 14 }, detailsOf(hop)),
      ),
    ),
  );
  drawing.style.maxWidth = `${1.15 * width}px`;
  return drawing;
}

// SVG text neither wraps nor clips, so a label is cut to the box by measuring it.
function fitted(letters) {
  const pen = new OffscreenCanvas(1, 1).getContext("2d");
  pen.font = "12px system-ui, sans-serif";
  const cut = (length) => letters.slice(0, length).join("") + (length < letters.length ? "…" : "");
  let length = Math.min(letters.length, 40);
  while (pen.measureText(cut(length)).width > BOX.width - 18) length--;
  return cut(length);
}

function drawBox({ name, x, y, lit }, titles, linkTo) {
  const letters = [...labelOf(name, titles)];
  const left = x - BOX.width / 2;
  return svg(
    linkTo ? "a" : "g",
    { class: `node ${typeClass(name)}${lit ? " lit" : ""}`, href: linkTo?.(name), tabindex: linkTo && !lit ? -1 : null },
    svg("title", {}, `${typeOf(name)} ${letters.join("")}`),
    svg("rect", { x: left, y: y - BOX.height / 2, ...BOX, rx: typeOf(name) === "user" ? 17 : 6 }),
    svg("text", { x: left + 12, y: y - 4, class: "type" }, typeOf(name)),
    svg("text", { x: left + 12, y: y + 10 }, fitted(letters)),
  );
}
