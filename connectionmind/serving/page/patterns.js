// Path patterns from one node, or from every node of a type.

const MATCHES_SHOWN = 20;

const patternTab = ({ user }, state, model) => patternView(`user:${user}`, state, model);

const patternPage = async (state) => [
  html("h1", {}, "Path patterns"),
  await patternView(state.start, state, await ask("model")),
];

async function patternView(usualStart, state, model) {
  const start = state.start ?? usualStart;
  const limit = Math.min(numberIn(state, "limit") || MATCHES_SHOWN, 200);
  const found =
    state.pattern &&
    (await askForPart("match", {
      start,
      pattern: state.pattern,
      end: state.end,
      as_of: state.as_of,
      limit,
    }));
  const controls = card(
    "Follow a pattern",
    form(
      { class: "stacked" },
      { match: null, limit: null },
      html(
        "label",
        {},
        "From ",
        field("start", start, { required: true, "aria-label": "The start" }),
      ),
      field("pattern", state.pattern, {
        required: true,
        "aria-label": "The pattern",
        placeholder: "friend > interacted and not interacted",
      }),
      field("end", state.end, {
        "aria-label": "The end",
        placeholder: "Ending at, such as tag:jazz (optional)",
      }),
      model.has_dates && html("label", {}, "As of ", field("as_of", state.as_of, { type: "date" })),
      html("button", { id: "pattern-button" }, "Find paths"),
    ),
    note(
      `Relations: ${model.relations.join(", ")}, and gave_tag=TAG. Put ~ before one to go against its direction.`,
    ),
    note(
      "Join parts with “and” or “and not”. A part may begin at a node, as in “tag:rock > tagged”, and may end in “at least 2”. “user:*” starts from every user.",
    ),
  );
  if (!found || found.refusal)
    return html("div", { class: "answer" }, html("div", {}, controls, found?.refusal));
  const atLeast = found.is_complete ? "" : "at least ";
  const shown = found.matches.find((match) => match.node.name === state.match) ?? found.matches[0];
  const row = ({ node, count: paths }, rank) =>
    html(
      "li",
      {},
      link(
        { match: node.name },
        { id: `match-${node.name}`, "aria-current": node === shown.node && "true" },
        html("span", { class: "rank" }, `${rank + 1}`),
        html("span", { class: "what" }, html("b", {}, node.title || idOf(node.name))),
        html("small", {}, count(paths, "path")),
      ),
    );
  const drawing = html("div", { id: "drawing" });
  const isDrawn = shown?.paths.length > 0;
  if (isDrawn)
    mountDrawing(
      drawing,
      [{ item: shown.node.name, paths: shown.paths }],
      found.titles,
      shown.node.name,
      linkToNode,
    );
  return html(
    "div",
    { class: "answer" },
    html(
      "div",
      {},
      controls,
      card(
        "Results",
        html(
          "p",
          { class: "note", id: "counts" },
          `Found ${atLeast}${count(found.nodes, "node")} on ${atLeast}${count(found.paths, "path")}.`,
        ),
        found.note && html("p", { role: "alert" }, found.note),
        html("ol", { class: "ranking" }, found.matches.map(row)),
        found.nodes > limit &&
          (limit < 200
            ? link({ limit: limit + 2 * MATCHES_SHOWN }, { id: "limit-more" }, "More")
            : note("Narrow the pattern to see others.")),
      ),
    ),
    isDrawn &&
      html(
        "section",
        { class: "card evidence" },
        html("h2", {}, `The strongest paths of ${shown.node.title || idOf(shown.node.name)}`),
        drawing,
      ),
  );
}
