// Which view the link names, and the views that are not about one user.

const [NODES_LISTED, EDGES_LISTED] = [40, 20];
const RELATION_HEADINGS = {
  interacted: "Liked by",
  co_item: "Liked by the same people",
  next: "Chosen soon after",
  "next, reversed": "Chosen shortly before",
  nearby: "Nearby",
  semantic: "Described alike",
  tagged: "Tagged",
  uses_tag: "Used by",
  in_category: "Category",
};

async function searchView(state) {
  const offset = numberIn(state, "from");
  const { nodes, total, close } = await askSearch({
    text: state.search,
    limit: NODES_LISTED,
    offset,
  });
  const more = pager(state, "from", NODES_LISTED, offset + NODES_LISTED < total, total);
  return [
    html("h1", {}, `Results for “${state.search}”`),
    html("section", { class: "card" }, nodeList(nodes), didYouMean(close), more),
  ];
}

function nodeList(nodes) {
  if (!nodes.length) return empty("Nothing matches.");
  return html(
    "ul",
    { class: "plain" },
    nodes.map((node) =>
      html(
        "li",
        {},
        nodeLink(node.name, {
          [node.name]: node.title || (typeOf(node.name) === "user" && `User ${idOf(node.name)}`),
        }),
        html("small", {}, about(node)),
      ),
    ),
  );
}

function about(node) {
  const counted = { user: "item", item: "user" }[typeClass(node.name)] ?? "link";
  return [node.detail ?? typeOf(node.name), count(node.degree, counted)].join(" · ");
}

async function nodeView(state) {
  const name = state.node;
  const [model, { node, edges, titles, more }] = await Promise.all([
    ask("model"),
    ask("neighbours", { node: name, limit: EDGES_LISTED, offset: numberIn(state, "from") }),
  ]);
  const cards = [
    ...Map.groupBy(edges, (edge) => edge.relation + (edge.reversed ? ", reversed" : "")),
  ].map(([relation, group]) =>
    card(
      Object.hasOwn(RELATION_HEADINGS, relation) ? RELATION_HEADINGS[relation] : spoken(relation),
      html(
        "ul",
        { class: "plain" },
        group.map((edge) =>
          html("li", {}, nodeLink(edge.target, titles), html("small", {}, detailsOf(edge))),
        ),
      ),
    ),
  );
  return [
    html("h1", {}, node.title || idOf(name)),
    note(
      `${idOf(name)} · ${about(node)}; the strongest ${EDGES_LISTED} of each relation are listed.`,
    ),
    pager(state, "from", EDGES_LISTED, more.length > 0) ?? "",
    cards.length ? html("div", { class: "cards" }, cards) : empty("Nothing is linked to it yet."),
    await patternView(name, state, model),
  ];
}

function errorView(error) {
  if (error.status === 401) {
    const onsubmit = onSubmit((token) => {
      sessionStorage.setItem("token", token.replace(/\p{Cc}/gu, "").trim());
      render();
    });
    const wasWrong = sessionStorage.getItem("token") != null;
    sessionStorage.removeItem("token");
    return card(
      "This service needs its token",
      wasWrong && html("p", { role: "alert" }, "That is not its token."),
      html(
        "form",
        { onsubmit },
        html("input", { type: "password", "aria-label": "Token" }),
        html("button", {}, "Continue"),
      ),
    );
  }
  return html(
    "section",
    { class: "card error", role: "alert" },
    html("h1", {}, error.status === 404 ? "Not found" : "That did not work"),
    html("p", {}, error.message),
    didYouMean(error.suggestions ?? []),
    html("button", { onclick: render }, "Try again"),
    " ",
    html("a", { href: "#" }, "Back to the start"),
  );
}

function viewOf(state) {
  if (state.user) return userView(state);
  if (state.node) return nodeView(state);
  if (state.start) return patternPage(state);
  return state.search ? searchView(state) : homeView();
}

let latestRender = 0;
let shownSubject;
let shownChoice;

async function render() {
  const [view, loading] = [document.getElementById("view"), document.getElementById("loading")];
  const [state, number] = [currentState(), ++latestRender];
  loading.hidden = false;
  view.setAttribute("aria-busy", "true");
  const before = new Map(fieldsOnScreen().map((input) => [input.id, input.value]));
  const content = await viewOf(state).catch(errorView);
  if (number !== latestRender) return;

  // Within one subject the keyboard's place, the lists' scrolling and what was typed meanwhile survive the redraw.
  const subject = JSON.stringify([
    state.user,
    state.node,
    state.search,
    !state.user && !state.node && !!state.start,
  ]);
  const choice = JSON.stringify([state.item, state.match, state.step]);
  const focused = document.activeElement.id;
  const scrolled = [...view.querySelectorAll(".scrolls")].map((list) => list.scrollTop);
  const typedMeanwhile = fieldsOnScreen().filter((input) => input.value !== before.get(input.id));
  view.replaceChildren(...[content].flat());
  if (subject === shownSubject) {
    view
      .querySelectorAll(".scrolls")
      .forEach((list, index) => (list.scrollTop = scrolled[index] ?? 0));
    for (const { id, value } of typedMeanwhile)
      if (document.getElementById(id)) document.getElementById(id).value = value;
    document.getElementById(focused)?.focus({ preventScroll: true });
    if (choice !== shownChoice && (state.item || state.match || state.step))
      showEvidence(view.querySelector(".evidence"));
  } else if (shownSubject) {
    view.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shownSubject = subject;
  shownChoice = choice;
  document.title = `${view.querySelector("h1")?.textContent ?? "Token"} · ConnectionMind`;
  document.getElementById("sign-out").hidden = !sessionStorage.getItem("token");
  loading.hidden = true;
  view.setAttribute("aria-busy", "false");
}

// On a phone it lies below the list. The page is long enough to scroll there only once the paths are drawn.
function showEvidence(evidence) {
  if (!evidence || innerWidth > 900) return;
  evidence.scrollIntoView();
  evidence.addEventListener("drawn", () => evidence.scrollIntoView(), { once: true });
}

document.getElementById("search").addEventListener(
  "submit",
  onSubmit((search) => (location.hash = `#${toQuery({ search })}`)),
);
document
  .getElementById("sign-out")
  .addEventListener("click", () => (sessionStorage.removeItem("token"), render()));
addEventListener("hashchange", render);
render();
