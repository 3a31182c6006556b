// One user: their answer and its paths, the two models side by side, and the policy's walk.

const TABS = {
  answer: "Recommendations",
  compare: "Policy and student",
  replay: "Replay the walk",
  viewing: "While viewing",
  query: "For a query",
  plan: "Plan a day",
};

async function userView(state) {
  const tab = Object.hasOwn(TABS, state.tab) ? state.tab : "answer";
  const inContext = { viewing: viewingTab, query: queryTab, plan: planTab }[tab];
  const request = { user: state.user, without: state.off };
  const [profile, content] = await Promise.all([
    ask("neighbours", { node: `user:${state.user}`, limit: 100 }),
    (inContext ?? { answer: answerTab, compare: compareTab, replay: replayTab }[tab])(request, state),
  ]);
  const friends = profile.edges.filter((edge) => edge.relation === "friend");
  const history = profile.edges.filter((edge) => edge.relation === "interacted");
  return html(
    "div",
    { class: inContext ? "user-view in-context" : "user-view" },
    html(
      "div",
      { class: "heading" },
      html("h1", {}, `User ${state.user}`),
      html("nav", { "aria-label": "Views" }, Object.entries(TABS).map(([name, text]) =>
        html("a", { href: linkWith({ tab: name, hop: null, find: null }), "aria-current": name === tab && "page", id: `tab-${name}` }, text))),
      !inContext && state.off.length > 0 &&
        html("p", { class: "what-if" }, `What if: ${state.off.length} switched off; nothing stored has changed. `,
          html("a", { href: linkWith({ off: [] }) }, "Switch all on")),
    ),
    html("div", { class: "content" }, content),
    !inContext && html(
      "aside",
      { "aria-label": "What the model knows" },
      card(`History (${profile.node.degree.toLocaleString("en")})`, switches(history, profile.titles, state, "No history yet.")),
      card(`Friends (${friends.length}${friends.length === 100 ? "+" : ""})`, switches(friends, profile.titles, state, "No friends are recorded.")),
      card("Relations", html("ul", { class: "switches" }, profile.relations.map((relation) =>
        html("li", {}, html("label", {}, switchFor(relation, spoken(relation), state), spoken(relation)))))),
    ),
  );
}

function switches(edges, titles, state, whenEmpty) {
  if (!edges.length) return empty(whenEmpty);
  return html("ul", { class: "switches scrolls" }, edges.map((edge) =>
    html("li", {}, switchFor(edge.target, labelOf(edge.target, titles), state), nodeLink(edge.target, titles),
      html("small", {}, edge.time?.slice(0, 10) ?? detailsOf(edge)))));
}

function switchFor(name, label, state) {
  const onchange = (event) => {
    const others = currentState().off.filter((each) => each !== name);
    location.hash = linkWith({ off: event.target.checked ? others : [...others, name] });
  };
  return html("input", { type: "checkbox", id: `use-${name}`, checked: !state.off.includes(name), "aria-label": `Use ${label}`, onchange });
}

async function answerTab(request, state) {
  const [answer, usual, matches] = await Promise.all([
    ask("recommend", request),
    state.off.length ? ask("recommend", { user: state.user, k: 100 }) : null,
    state.find ? ask("search", { text: state.find, type: "item", limit: 6 }) : null,
  ]);
  const chosen = state.item ?? answer.items[0]?.item;
  const listed = answer.items.find((entry) => entry.item === chosen);
  const other = chosen != null && !listed ? await ask("explain", { ...request, item: chosen }) : null;
  const shown = listed ?? other;
  const drawing = html("div", { id: "drawing" });
  if (shown) mountDrawing(drawing, other ? [other] : answer.items, (other ?? answer).titles, chosen, linkToNode);
  return html(
    "div",
    { class: "answer" },
    html(
      "div",
      {},
      card("Ranked items", routeNote(answer), ranking(answer, chosen, usual && ((entry, rank) => movement(entry, rank, usual)))),
      whyNot(state, matches),
    ),
    shown &&
      html(
        "section",
        { class: "card evidence" },
        html("h2", {}, `${listed ? "Why" : "Why not"} ${shown.title || shown.item}?`),
        html("p", { id: "standing" }, other && `${other.standing} `, (listed || other.paths.length > 0) && `${shown.reason}.`),
        drawing,
        listed?.paths.length > 0 && note("A percentage is that path's share of all the path evidence for the item. Choose a node to go to it."),
      ),
  );
}

function routeNote(answer) {
  const why = answer.fallback ? `, because ${answer.fallback}` : "";
  return note("Answered by the ", html("b", { class: "route" }, answer.route), ["viewing", "query"].includes(answer.route) && " ranker", ` in ${answer.milliseconds.toFixed(1)} ms${why}.`);
}

function ranking(answer, chosen, badge) {
  if (!answer.items.length) return empty("Nothing is left to recommend.");
  return html("ol", { class: "ranking" }, answer.items.map((entry, rank) =>
    html("li", {}, html(
      "a",
      { href: linkWith({ item: entry.item, ...(currentState().tab === "compare" && { tab: null }) }), id: `${answer.route}-${entry.item}`, "aria-current": entry.item === chosen && "true" },
      html("span", { class: "rank" }, `${rank + 1}`),
      html("span", { class: "what" }, html("b", {}, entry.title || entry.item), badge?.(entry, rank), html("span", { class: "reason" }, `${entry.reason}.`)),
      html("small", { title: "Score" }, entry.score.toFixed(2)),
    ))));
}

function movement(entry, rank, usual) {
  const before = usual.items.findIndex((each) => each.item === entry.item);
  if (before === rank) return null;
  const text = before < 0 ? "new" : `${before > rank ? "▲" : "▼"} from ${before + 1}`;
  return html("span", { class: `badge ${before >= 0 && before < rank ? "down" : "up"}` }, text);
}

const whyNot = (state, matches) =>
  card("Why not this item?", itemFinder("An item's title or id", state, matches, (item) => linkWith({ item })));

function itemFinder(label, state, matches, linkTo) {
  return [
    html("form", { onsubmit: onSubmit((find) => (location.hash = linkWith({ find }))) },
      html("input", { id: "find", type: "search", maxlength: 200, value: state.find, "aria-label": label, placeholder: label }),
      html("button", { id: "find-button" }, "Find")),
    matches && (matches.length
      ? html("ul", { class: "plain" }, matches.map((node) =>
        html("li", {}, html("a", { id: `ask-${node.name}`, href: linkTo(idOf(node.name)) }, node.title || idOf(node.name)))))
      : empty("No item matches.")),
  ];
}

async function compareTab(request) {
  // One after the other, so that neither latency includes the other's work.
  const policy = await ask("recommend", { ...request, route: "policy" });
  const student = await ask("recommend", { ...request, route: "student" });
  const side = (heading, answer, other) => card(heading, routeNote(answer), ranking(answer, null, (entry) =>
    !other.items.some((each) => each.item === entry.item) && html("span", { class: "badge up" }, "only here")));
  return html("div", { class: "compare" }, side("Policy", policy, student), side("Student", student, policy));
}

async function replayTab(request, state) {
  const { hops, titles } = await ask("replay", request);
  const current = Math.min(Math.max(Math.trunc(Number(state.hop)) || 1, 1), hops.length);
  const decisions = hops[current - 1].toSorted((a, b) => a.is_item - b.is_item || b.probability - a.probability);
  const row = (decision) => html(
    "tr",
    { class: decision.kept ? "kept" : "dropped" },
    html("td", {}, html("small", {}, `${typeOf(decision.node)} `), nodeLink(decision.node, titles)),
    html("td", {}, decision.source ? [spoken(decision.relation), current > 1 && [" from ", nodeLink(decision.source, titles)]] : "popular, no path"),
    html("td", { class: "chance" }, html("meter", { value: decision.probability, "aria-hidden": "true" }), decision.probability.toFixed(2)),
    html("td", {}, decision.kept ? (decision.is_item ? "shown" : "kept") : "dropped"),
  );
  return card(
    "The policy's walk",
    note("At each hop the policy gives every candidate a probability of yes. The likeliest steps are kept, and only they open the next hop."),
    html("nav", { "aria-label": "Hops" }, hops.map((hop, number) =>
      html("a", { href: linkWith({ hop: number + 1 }), id: `hop-${number + 1}`, "aria-current": number + 1 === current && "step" },
        `Hop ${number + 1}: kept ${hop.filter((decision) => decision.kept).length} of ${hop.length}`))),
    decisions.length
      ? html("table", {}, html("thead", {}, html("tr", {}, ["Offered", "Reached by", "Yes", "Outcome"].map((text) => html("th", {}, text)))),
        html("tbody", {}, decisions.map(row)))
      : empty("Nothing new was within reach at this hop."),
  );
}
