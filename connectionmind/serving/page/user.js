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
        listed?.paths.length > 0 && note("A percentage is that path's share of what all paths add to the item's score. Choose a node to go to it."),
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
      html("small", { title: "Score" }, percent(entry.score)),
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
  const isLast = current === hops.length;
  const decisions = hops[current - 1].toSorted((a, b) => b.probability - a.probability);
  const cameFrom = ({ source, relation }) =>
    source ? [spoken(relation), source !== `user:${state.user}` && [" from ", nodeLink(source, titles)]] : "popular, no path";
  const row = (decision) => html(
    "tr",
    { class: decision.kept ? "kept" : "dropped" },
    html("td", {}, !isLast && html("small", {}, `${followed(decision.follow, decision.reversed)} of `), nodeLink(decision.node, titles)),
    html("td", {}, cameFrom(decision)),
    html("td", { class: "chance" }, html("meter", { value: decision.probability / decisions[0].probability || 0, "aria-hidden": "true" }), percent(decision.probability)),
    html("td", {}, isLast ? (decision.kept ? "top 10" : "lower") : decision.kept ? "read" : "not read"),
  );
  return card(
    "The policy's walk",
    note("In each round the policy weighs the lists that it could read, and reads the best within its budget. The ranker then scores what they reached."),
    html("nav", { "aria-label": "Rounds" }, hops.map((hop, number) =>
      html("a", { href: linkWith({ hop: number + 1 }), id: `hop-${number + 1}`, "aria-current": number + 1 === current && "step" },
        number + 1 === hops.length ? "Items" : `Round ${number + 1}: read ${hop.filter((decision) => decision.kept).length} of ${hop.length}`))),
    decisions.length
      ? html("table", {}, html("thead", {}, html("tr", {}, [isLast ? "Item" : "List", "Reached by", "Weight", "Outcome"].map((text) => html("th", {}, text)))),
        html("tbody", {}, decisions.map(row)))
      : empty("Nothing was within reach."),
  );
}
