// Evidence paths as an SVG: the user, then one column for each hop, then the items.

const LEAST_SCALE = 0.92;

// `items` have `item`, `paths` and perhaps `path_shares`; the chosen one has a path. `linkTo(name)` makes the nodes links.
function mountDrawing(container, items, titles, chosen, linkTo) {
  let drawnNarrow;
  const paths = items.flatMap((entry) =>
    entry.paths.map((hops, number) => ({
      hops,
      lit: entry.item === chosen,
      share: entry.path_shares?.[number],
    })),
  );
  const lit = paths.filter((path) => path.lit);
  new ResizeObserver(() => {
    // Where the wide layout would have to shrink its labels, the paths run downwards.
    const narrow = container.clientWidth < LEAST_SCALE * across(paths).width;
    if (narrow === drawnNarrow || !container.clientWidth) return;
    drawnNarrow = narrow;
    // In the next frame: resizing the container from inside its own observer is an error.
    requestAnimationFrame(() => {
      container.replaceChildren(draw(narrow ? downwards(lit) : across(paths), titles, linkTo));
      container.dispatchEvent(new Event("drawn", { bubbles: true }));
    });
  }).observe(container);
}

function draw({ width, height, boxes, links }, titles, linkTo) {
  const lit = links.filter((link) => link.lit);
  const drawing = svg(
    "svg",
    {
      class: "paths",
      viewBox: `0 0 ${width} ${height}`,
      role: "group",
      "aria-label": "Evidence paths",
    },
    [...links.filter((link) => !link.lit), ...lit].map((link) =>
      svg("path", {
        d: link.curve,
        class: link.lit ? "edge lit" : "edge",
        "stroke-width": 1.4 + 6 * (link.share ?? 0.08),
      }),
    ),
    boxes.map((box) => drawBox(box, titles, linkTo)),
    lit.map(({ hop, label, share }) =>
      svg(
        "text",
        { class: "edge-label", "text-anchor": label.anchor },
        svg(
          "tspan",
          { x: label.x, y: label.y - 6, class: "relation" },
          followed(hop.relation, hop.reversed),
          share == null ? "" : ` · ${percent(share)}`,
        ),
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
    {
      class: `node ${typeClass(name)}${lit ? " lit" : ""}`,
      href: linkTo?.(name),
      tabindex: linkTo && !lit ? -1 : null,
    },
    svg("title", {}, `${typeOf(name)} ${letters.join("")}`),
    svg("rect", { x: left, y: y - BOX.height / 2, ...BOX, rx: typeOf(name) === "user" ? 17 : 6 }),
    svg("text", { x: left + 12, y: y - 4, class: "type" }, typeOf(name)),
    svg("text", { x: left + 12, y: y + 10 }, fitted(letters)),
  );
}
