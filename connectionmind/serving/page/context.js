// One user in a context: viewing an item, typing a query, or planning the rest of their day.

async function viewingTab({ user }, state, model) {
  const isTrained = model.stages.includes("viewing");
  // Looking at an item is no sign of being there, so items like it come first.
  const related = state.mode !== "next" || !isTrained;
  const asked = {
    user,
    viewing: state.viewing,
    related,
    at: related ? null : state.at,
    where: state.where,
  };
  const [chooser, answer] = await Promise.all([
    itemChooser("viewing", "The item on screen", state),
    state.viewing ? askForPart("recommend", asked) : null,
  ]);
  const heading = state.viewing
    ? `Viewing ${labelOf(`item:${state.viewing}`, answer?.titles ?? {})}`
    : "Choose an item to view";
  const modes = html(
    "nav",
    { "aria-label": "What to offer" },
    link(
      { mode: null, item: null },
      { id: "mode-related", "aria-current": related && "true" },
      "More like this",
    ),
    isTrained
      ? link(
          { mode: "next", item: null },
          { id: "mode-next", "aria-current": !related && "true" },
          "Where next",
        )
      : html("a", { class: "untrained" }, "Where next (not trained)"),
  );
  const meaning = !isTrained
    ? howToTrain("viewing")
    : !related &&
      note("What the user would choose after having chosen this, or having been there.");
  return contextAnswer(
    card(
      heading,
      modes,
      meaning,
      chooser,
      !related && timeChooser(state),
      filterChooser(state, model),
    ),
    answer,
    state,
    asked,
  );
}

async function queryTab({ user }, state, model) {
  if (!model.stages.includes("query")) return untrained("query");
  const asked = { user, query: state.query, where: state.where };
  const answer = state.query ? await askForPart("recommend", asked) : null;
  const query = form(
    {},
    { item: null },
    field("query", state.query, {
      type: "search",
      maxlength: 500,
      "aria-label": "The user's query",
      placeholder: "What the user typed",
    }),
    html("button", { id: "query-button" }, "Rank"),
  );
  return contextAnswer(
    card("A typed query", query, filterChooser(state, model)),
    answer,
    state,
    asked,
    await whyNotCard(state),
  );
}

async function planTab({ user }, state, model) {
  if (!model.stages.includes("plans")) return untrained("plans");
  const [chooser, plan] = await Promise.all([
    itemChooser("near", "A venue to start from", state),
    askForPart("plan", { user, at: state.at, near: state.near }),
  ]);
  const controls = card(
    "Where and when",
    chooser,
    timeChooser({ at: state.at ?? plan.at?.slice(0, 16) }),
  );
  if (plan.refusal)
    return html("div", { class: "answer" }, html("div", {}, controls, plan.refusal));
  const venues = plan.steps.map((step) => step.venue);
  // By its number, since a day may come back to a venue.
  const current = Math.min(numberIn(state, "step") || 1, venues.length);
  const shown = venues[current - 1];
  const stop = (step, number) =>
    html(
      "li",
      {},
      link(
        { step: number + 1 },
        { id: `stop-${number + 1}`, "aria-current": number + 1 === current && "true" },
        html("span", { class: "rank" }, `${number + 1}`),
        html(
          "span",
          { class: "what" },
          html("small", {}, `${step.time} · ${step.category}`),
          html("b", {}, step.venue.title || step.venue.item),
          html(
            "span",
            { class: "reason" },
            `${step.km} km from ${number ? "the last stop" : "the start"}. ${step.venue.reason}.`,
          ),
        ),
      ),
    );
  const timeline = card(
    "The rest of the day",
    note(
      "From ",
      nodeLink(`item:${plan.here}`, plan.titles),
      `, at ${plan.at.replace("T", " ").slice(0, 16)}.`,
    ),
    venues.length
      ? html("ol", { class: "ranking timeline" }, plan.steps.map(stop))
      : empty("No venue suits this hour."),
    plan.repair && note(`The model's own plan was mended (${plan.repair}).`),
    html(
      "p",
      { class: "note exports" },
      "Export ",
      html("button", { onclick: () => downloadJson("plan.json", plan) }, "JSON"),
      html("button", { onclick: () => downloadJson("plan.geojson", asGeoJson(plan)) }, "GeoJSON"),
    ),
  );
  return html(
    "div",
    { class: "answer" },
    html("div", {}, controls, timeline),
    shown &&
      html(
        "section",
        { class: "card evidence" },
        html("h2", {}, "The day"),
        dayMap(plan, current),
        html("h2", {}, `Why ${shown.title || shown.item}?`),
        explained({ ...shown, is_listed: true }, linkToNode, venues, plan.titles),
      ),
  );
}

const howToTrain = (stage) =>
  note(
    `This model has no ${stage} stage that can answer. Train it with `,
    html("code", {}, `connectionmind train DATA --out MODEL --with ${stage}`),
    ".",
  );
const untrained = (stage) => html("section", { class: "card", role: "alert" }, howToTrain(stage));

async function contextAnswer(controls, answer, state, asked, whyNot) {
  if (!answer || answer.refusal)
    return html("div", { class: "answer" }, html("div", {}, controls, answer?.refusal));
  const chosen = state.item ?? answer.items[0]?.item;
  const distances =
    asked.query &&
    answer.items.some((entry) => entry.km != null) &&
    note("Distances are from the user's latest place.");
  return html(
    "div",
    { class: "answer" },
    html(
      "div",
      {},
      controls,
      whyNot,
      card("Ranked items", routeNote(answer), distances, ranking(answer, chosen)),
    ),
    await evidence(answer, chosen, asked),
  );
}

const itemChooser = (key, label, state) =>
  itemFinder(
    label,
    state,
    (item) => ({ [key]: item, find: null, found: null, item: null, step: null }),
    key === "viewing" && state.viewing,
  );

const timeChooser = ({ at }) =>
  form(
    { class: "when" },
    { item: null, step: null },
    field("at", at, { type: "datetime-local", "aria-label": "The time" }),
    html("button", { id: "at-button" }, "Set the time"),
  );

const filterChooser = (state, model) =>
  model.filters.length > 0 &&
  form(
    { class: "when" },
    {},
    field("where", state.where, {
      "aria-label": "A filter",
      placeholder: `${model.filters[0]}=…`,
      title: `By ${model.filters.join(", ")}`,
    }),
    html("button", { id: "where-button" }, "Filter"),
  );
