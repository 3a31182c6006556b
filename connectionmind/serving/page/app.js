// Which view the link names, and the views that are not about one user.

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

async function homeView() {
  const [users, items] = await Promise.all(["user", "item"].map((type) => ask("search", { type, limit: 10 })));
  return [
    html("h1", {}, "Ask why"),
    note("Choose a user to see what is recommended to them, and the paths through your data that led there."),
    html("div", { class: "cards" }, card("Most active users", nodeList(users)), card("Most liked items", nodeList(items))),
  ];
}

async function searchView(text) {
  const found = await ask("search", { text, limit: 40 });
  return [html("h1", {}, `Results for “${text}”`), html("section", { class: "card" }, nodeList(found))];
}

function nodeList(nodes) {
  if (!nodes.length) return empty("Nothing matches.");
  const counted = { user: "item", item: "user" };
  return html("ul", { class: "plain" }, nodes.map((node) =>
    html("li", {}, nodeLink(node.name, { [node.name]: node.title }),
      html("small", {}, `${typeOf(node.name)} · ${count(node.degree, counted[typeClass(node.name)] ?? "link")}`))));
}

async function nodeView(name) {
  const { node, edges, titles } = await ask("neighbours", { node: name, limit: 20 });
  const cards = [...Map.groupBy(edges, (edge) => edge.relation + (edge.reversed ? ", reversed" : ""))].map(([relation, group]) =>
    card(Object.hasOwn(RELATION_HEADINGS, relation) ? RELATION_HEADINGS[relation] : spoken(relation),
      html("ul", { class: "plain" }, group.map((edge) => html("li", {}, nodeLink(edge.target, titles), html("small", {}, detailsOf(edge)))))));
  return [
    html("h1", {}, node.title || idOf(name)),
    note(`${typeOf(name)} ${idOf(name)} · ${count(node.degree, typeOf(name) === "item" ? "user" : "link")}; the strongest 20 of each relation are listed.`),
    cards.length ? html("div", { class: "cards" }, cards) : empty("Nothing is linked to it yet."),
  ];
}

function errorView(error) {
  if (error.status === 401) {
    const onsubmit = onSubmit((token) => {
      sessionStorage.setItem("token", token.replace(/[^ -~]/g, "").trim());
      render();
    });
    return card("This service needs its token",
      html("form", { onsubmit }, html("input", { type: "password", "aria-label": "Token" }), html("button", {}, "Continue")));
  }
  return html("section", { class: "card error", role: "alert" },
    html("h1", {}, error.status === 404 ? "Not found" : "That did not work"),
    html("p", {}, error.message),
    html("button", { onclick: render }, "Try again"), " ", html("a", { href: "#" }, "Back to the start"));
}

let latestRender = 0;
let shownSubject;

async function render() {
  const [view, loading] = [document.getElementById("view"), document.getElementById("loading")];
  const [state, number] = [currentState(), ++latestRender];
  loading.hidden = false;
  view.setAttribute("aria-busy", "true");
  const pending = state.user ? userView(state) : state.node ? nodeView(state.node) : state.search ? searchView(state.search) : homeView();
  const content = await pending.catch(errorView);
  if (number !== latestRender) return;

  // Within one subject the keyboard's place and the lists' scrolling survive the redraw.
  const subject = JSON.stringify([state.user, state.node, state.search]);
  const focused = document.activeElement.id;
  const scrolled = [...view.querySelectorAll(".scrolls")].map((list) => list.scrollTop);
  view.replaceChildren(...[content].flat());
  if (subject === shownSubject) {
    view.querySelectorAll(".scrolls").forEach((list, index) => (list.scrollTop = scrolled[index] ?? 0));
    document.getElementById(focused)?.focus({ preventScroll: true });
    // On a phone the drawing lies below the list, out of sight.
    if (/^(policy|student|ask)-/.test(focused) && innerWidth < 900) view.querySelector(".evidence")?.scrollIntoView();
  } else if (shownSubject) {
    view.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shownSubject = subject;
  document.title = `${view.querySelector("h1")?.textContent ?? "Token"} · ConnectionMind`;
  loading.hidden = true;
  view.setAttribute("aria-busy", "false");
}

document.getElementById("search").addEventListener("submit", onSubmit((search) => (location.hash = `#${toQuery({ search })}`)));
addEventListener("hashchange", render);
render();
