// One user: their tabs, and the switches that ask "what if?".

const TABS = {
  answer: "Recommendations",
  compare: "Policy and student",
  replay: "Replay the walk",
  pattern: "Path patterns",
  viewing: "While viewing",
  query: "For a query",
  plan: "Plan a day",
};
const ONE_LIST = ["answer", "compare", "replay"];
const STAGES = { query: "query", plan: "plans" };
const LISTED = 100;

async function userView(state) {
  const tab = Object.hasOwn(TABS, state.tab) ? state.tab : "answer";
  const inContext = { viewing: viewingTab, query: queryTab, plan: planTab, pattern: patternTab }[
    tab
  ];
  const node = `user:${state.user}`;
  const pageOf = (key) => ask("neighbours", { node, limit: LISTED, offset: numberIn(state, key) });
  const [model, profile, withFriends, offNodes] = await Promise.all([
    ask("model"),
    pageOf("history"),
    pageOf("friends"),
    state.off.length ? ask("nodes", { name: state.off }) : [],
  ]);
  // A shared link may name a friend who has since been deleted.
  const off = state.off.filter(
    (name) => model.relations.includes(name) || offNodes.some((each) => each.name === name),
  );
  const asked = {
    user: state.user,
    without: off,
    budget: state.budget,
    route: state.route,
    where: state.where,
  };
  const content = await (
    inContext ?? { answer: answerTab, compare: compareTab, replay: replayTab }[tab]
  )(asked, state, model);
  const tabLink = ([name, text]) => {
    const isUntrained = name in STAGES && !model.stages.includes(STAGES[name]);
    // The first three tabs are views of one list. Each of the others has its own filter, time and chosen item.
    const isSameList = name === tab || [name, tab].every((each) => ONE_LIST.includes(each));
    return link(
      {
        tab: name,
        hop: null,
        play: null,
        find: null,
        found: null,
        ...(!isSameList && { item: null, where: null, at: null, since: null }),
      },
      {
        "aria-current": name === tab && "page",
        id: `tab-${name}`,
        class: isUntrained && "untrained",
      },
      text,
      isUntrained && " (not trained)",
    );
  };
  const listing = (page, relation, key, whenEmpty) => [
    switches(
      page.edges.filter((edge) => edge.relation === relation),
      page.titles,
      state,
      whenEmpty,
    ),
    pager(state, key, LISTED, page.more.includes(relation)),
  ];
  return html(
    "div",
    { class: inContext ? "user-view in-context" : "user-view" },
    html(
      "div",
      { class: "heading" },
      html("h1", {}, profile.node.title || `User ${state.user}`),
      html("nav", { "aria-label": "Views" }, Object.entries(TABS).map(tabLink)),
      !inContext && walkControls(state, model, tab),
      !inContext && state.off.length > 0 && whatIf(state, off, offNodes),
    ),
    !inContext &&
      html(
        "details",
        { class: "aside", open: innerWidth > 1100 || state.off.length > 0 },
        html("summary", {}, "What if…"),
        html(
          "aside",
          { "aria-label": "What the model knows" },
          card(
            `History (${profile.node.degree.toLocaleString("en")})`,
            listing(profile, "interacted", "history", "No history yet."),
          ),
          card("Friends", listing(withFriends, "friend", "friends", "No friends are recorded.")),
          card(
            "Relations",
            html(
              "ul",
              { class: "switches" },
              model.relations.map((relation) =>
                html(
                  "li",
                  {},
                  html("label", {}, switchFor(relation, spoken(relation), state), spoken(relation)),
                ),
              ),
            ),
          ),
        ),
      ),
    html("div", { class: "content" }, content),
  );
}

function walkControls(state, model, tab) {
  const budget = numberIn(state, "budget") || model.budget;
  const shown = html("output", {}, budget);
  const routes = { "": "As routed", policy: "Policy", student: "Student" };
  return html(
    "div",
    { class: "controls" },
    html(
      "label",
      {},
      "Budget ",
      html("input", {
        id: "budget",
        type: "range",
        min: 1,
        max: Math.min(Math.max(4 * model.budget, budget), 512),
        value: budget,
        oninput: (event) => (shown.value = event.target.value),
        onchange: (event) => go({ budget: event.target.value, hop: null }),
      }),
      shown,
    ),
    tab !== "compare" &&
      html(
        "label",
        {},
        "Model ",
        html(
          "select",
          { id: "route", onchange: (event) => go({ route: event.target.value, hop: null }) },
          Object.entries(routes).map(([value, text]) =>
            html("option", { value, selected: value === (state.route ?? "") }, text),
          ),
        ),
      ),
    filterChooser(state, model),
    html(
      "details",
      { class: "terms" },
      html("summary", {}, "What are these?"),
      termList(Object.keys(TERMS)),
    ),
  );
}

function whatIf(state, off, offNodes) {
  const titles = Object.fromEntries(offNodes.map((node) => [node.name, node.title]));
  const named = (name) =>
    !(name in titles) ? spoken(name) : titles[name] || `${typeOf(name)} ${idOf(name)}`;
  const gone = state.off.length - off.length;
  return html(
    "p",
    { class: "what-if" },
    off.length > 0 &&
      `What if these were off: ${off.map(named).join(", ")}. Nothing stored has changed. `,
    gone > 0 && `This link also names ${count(gone, "thing")} that the model no longer has. `,
    link({ off: [] }, {}, "Switch all on"),
  );
}

function switches(edges, titles, state, whenEmpty) {
  if (!edges.length) return empty(whenEmpty);
  return html(
    "ul",
    { class: "switches scrolls" },
    edges.map((edge) =>
      html(
        "li",
        {},
        switchFor(edge.target, labelOf(edge.target, titles), state),
        nodeLink(edge.target, titles),
        html("small", {}, edge.time?.slice(0, 10) ?? detailsOf(edge)),
      ),
    ),
  );
}

function switchFor(name, label, state) {
  const onchange = (event) => {
    const others = currentState().off.filter((each) => each !== name);
    go({ off: event.target.checked ? others : [...others, name] });
  };
  return html("input", {
    type: "checkbox",
    id: `use-${name}`,
    checked: !state.off.includes(name),
    "aria-label": `Use ${label}`,
    onchange,
  });
}
