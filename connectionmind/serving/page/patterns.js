// Path patterns from one node.

const MATCHES_SHOWN = 20;

const patternTab = ({ user }, state, model) => patternView(`user:${user}`, state, model);

async function patternView(start, state, model) {
  const limit = Math.min(numberIn(state, "limit") || MATCHES_SHOWN, 200);
  const found = state.pattern && await askForPart("match", { start, pattern: state.pattern, end: state.end, as_of: state.as_of, limit });
  const onsubmit = onSubmit((pattern, fields) => go({ pattern, end: fields.end.value.trim(), as_of: fields.as_of.value, match: null, limit: null }));
  const controls = card("Follow a pattern",
    html("form", { class: "stacked", onsubmit },
      html("input", { id: "pattern", value: state.pattern, required: true, "aria-label": "The pattern", placeholder: "friend > friend > interacted" }),
      html("input", { name: "end", value: state.end, "aria-label": "The end", placeholder: "Ending at, such as tag:jazz (optional)" }),
      html("label", {}, "As of ", html("input", { name: "as_of", type: "date", value: state.as_of })),
      html("button", { id: "pattern-button" }, "Find paths")),
    note(`Relations: ${model.relations.join(", ")}, and gave_tag=TAG. Put ~ before one to go against its direction.`));
  if (!found || found.refusal) return html("div", { class: "answer" }, html("div", {}, controls, found?.refusal));
  const atLeast = found.is_complete ? "" : "at least ";
  const shown = found.matches.find((match) => match.node.name === state.match) ?? found.matches[0];
  const row = ({ node, count: paths }, rank) => html("li", {}, link({ match: node.name }, { id: `match-${node.name}`, "aria-current": node === shown.node && "true" },
    html("span", { class: "rank" }, `${rank + 1}`), html("span", { class: "what" }, html("b", {}, node.title || idOf(node.name))), html("small", {}, count(paths, "path"))));
  const drawing = html("div", { id: "drawing" });
  if (shown) mountDrawing(drawing, [{ item: shown.node.name, paths: shown.paths }], found.titles, shown.node.name, linkToNode);
  return html("div", { class: "answer" },
    html("div", {}, controls, card("Results",
      html("p", { class: "note", id: "counts" }, `Found ${atLeast}${count(found.nodes, "node")} on ${atLeast}${count(found.paths, "path")}.`),
      html("ol", { class: "ranking" }, found.matches.map(row)),
      found.nodes > limit && (limit < 200 ? link({ limit: limit + 2 * MATCHES_SHOWN }, { id: "limit-more" }, "More") : note("Narrow the pattern to see others.")))),
    shown && html("section", { class: "card evidence" }, html("h2", {}, `The strongest paths of ${shown.node.title || idOf(shown.node.name)}`), drawing));
}
