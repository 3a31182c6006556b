// One user in a context: viewing an item, typing a query, or planning the rest of their day.

async function viewingTab({ user }, state) {
  const [chooser, answer] = await Promise.all([
    itemChooser("viewing", "The item on screen", state),
    state.viewing ? askStage("recommend", { user, viewing: state.viewing, at: state.at }) : null,
  ]);
  const heading = state.viewing ? `Viewing ${labelOf(`item:${state.viewing}`, answer?.titles ?? {})}` : "Choose an item to view";
  return contextAnswer(card(heading, chooser, timeChooser(state)), answer, state);
}

async function queryTab({ user }, state) {
  const answer = state.query ? await askStage("recommend", { user, query: state.query }) : null;
  const form = html("form", { onsubmit: onSubmit((query) => (location.hash = linkWith({ query: query.trim(), item: null }))) },
    html("input", { id: "query", type: "search", maxlength: 500, value: state.query, "aria-label": "The user's query", placeholder: "What the user typed" }),
    html("button", { id: "query-button" }, "Rank"));
  return contextAnswer(card("A typed query", form), answer, state);
}

async function planTab({ user }, state) {
  const [chooser, plan] = await Promise.all([
    itemChooser("near", "A venue to start from", state),
    askStage("plan", { user, at: state.at, near: state.near }),
  ]);
  const controls = card("Where and when", chooser, timeChooser({ at: state.at ?? plan.at?.slice(0, 16) }));
  if (plan.refusal) return html("div", { class: "answer" }, html("div", {}, controls, plan.refusal));
  const venues = plan.steps.map((step) => step.venue);
  const shown = venues.find((venue) => venue.item === state.item) ?? venues[0];
  const stop = (step, number) => html("li", {}, html(
    "a",
    { href: linkWith({ item: step.venue.item }), id: `stop-${number + 1}`, "aria-current": step.venue === shown && "true" },
    html("span", { class: "rank" }, `${number + 1}`),
    html("span", { class: "what" },
      html("small", {}, `${step.time} · ${step.category}`),
      html("b", {}, step.venue.title || step.venue.item),
      html("span", { class: "reason" }, `${step.km} km from ${step.origin}. ${step.venue.reason}.`))));
  const timeline = card("The rest of the day",
    note("From ", nodeLink(`item:${plan.here}`, plan.titles), `, at ${plan.at.replace("T", " ").slice(0, 16)}.`),
    html("ol", { class: "ranking timeline" }, plan.steps.map(stop)),
    plan.repair && note(`The model's own plan was mended (${plan.repair}).`));
  return html("div", { class: "answer" }, html("div", {}, controls, timeline), whyCard(venues, shown, plan.titles));
}

// A stage that is not trained, or a request that it refuses, is reported inside its tab.
const askStage = (endpoint, values) => ask(endpoint, values).catch((error) => {
  if (error.status !== 422) throw error;
  return { refusal: html("section", { class: "card", role: "alert" }, note(error.message)) };
});

function contextAnswer(controls, answer, state) {
  if (!answer || answer.refusal) return html("div", { class: "answer" }, html("div", {}, controls, answer?.refusal));
  const shown = answer.items.find((entry) => entry.item === state.item) ?? answer.items[0];
  return html("div", { class: "answer" },
    html("div", {}, controls, card("Ranked items", routeNote(answer), ranking(answer, shown?.item))),
    shown && whyCard(answer.items, shown, answer.titles));
}

function whyCard(entries, shown, titles) {
  const drawing = html("div", { id: "drawing" });
  mountDrawing(drawing, entries, titles, shown.item, linkToNode);
  return html("section", { class: "card evidence" },
    html("h2", {}, `Why ${shown.title || shown.item}?`), html("p", { id: "standing" }, `${shown.reason}.`), drawing);
}

async function itemChooser(key, label, state) {
  const matches = state.find ? await ask("search", { text: state.find, type: "item", limit: 6 }) : null;
  return itemFinder(label, state, matches, (item) => linkWith({ [key]: item, find: null, item: null }));
}

const timeChooser = ({ at }) =>
  html("form", { class: "when", onsubmit: onSubmit((time) => (location.hash = linkWith({ at: time, item: null }))) },
    html("input", { id: "at", type: "datetime-local", value: at, "aria-label": "The time" }),
    html("button", { id: "at-button" }, "Set the time"));
