// A ranked list with the evidence for one of its items, and the two models side by side.

const ITEMS_FOUND = 6;

async function answerTab(asked, state, model) {
  const [answer, usual, whyNot] = await Promise.all([
    askForPart("recommend", asked),
    asked.without.length ? askForPart("recommend", { ...asked, without: [], k: 100 }) : null,
    whyNotCard(state),
  ]);
  if (answer.refusal) return answer.refusal;
  const chosen = state.item ?? answer.items[0]?.item;
  const badge = usual?.items && ((entry, rank) => movement(entry, rank, usual));
  return html(
    "div",
    { class: "answer" },
    html(
      "div",
      {},
      whyNot,
      card("Ranked items", routeNote(answer), ranking(answer, chosen, badge)),
    ),
    await evidence(answer, chosen, { ...asked, since: state.since }, sinceChooser(state, model)),
  );
}

const whyNotCard = async (state) =>
  card(
    "Why not this item?",
    await itemFinder("An item's title or id", state, (item) => ({ item })),
  );

// `asked` is the request that `answer` came from.
async function evidence(answer, chosen, asked, controls) {
  if (chosen == null) return null;
  const told = await askForPart("explain", { ...asked, item: chosen });
  if (told.refusal) return html("div", {}, told.refusal, controls);
  const failure = html("span", { role: "status", class: "failure" });
  const exported = (format) => async () => {
    try {
      download(
        `why.${format}`,
        await (await request("explain/export", { ...asked, item: chosen, format })).blob(),
      );
      failure.textContent = "";
    } catch (error) {
      failure.textContent = `Nothing was exported. ${error.message}`;
    }
  };
  return html(
    "section",
    { class: "card evidence" },
    html("h2", {}, `${told.is_listed ? "Why" : "Why not"} ${told.title || told.item}?`),
    explained(told, linkToNode, told.is_listed ? answer.items : [], {
      ...answer.titles,
      ...told.titles,
    }),
    controls,
    html(
      "p",
      { class: "note exports" },
      "Export ",
      html("button", { onclick: exported("html") }, "Page"),
      html("button", { onclick: exported("graphml") }, "GraphML"),
      html(
        "button",
        { onclick: () => downloadJson("answer.json", { asked, ...answer }) },
        "The list as JSON",
      ),
      failure,
    ),
  );
}

const downloadJson = (name, value) =>
  download(name, new Blob([JSON.stringify(value, null, 2)], { type: "application/json" }));

function sinceChooser(state, model) {
  if (!model.has_previous && !model.has_dates) return null;
  return form(
    { class: "note when" },
    {},
    "Why did it rise or fall? ",
    model.has_previous &&
      link({ since: "previous" }, { id: "since-previous" }, "Since the previous model"),
    model.has_dates && [
      field("since", state.since === "previous" ? null : state.since, {
        type: "date",
        "aria-label": "Since this day",
      }),
      html("button", { id: "since-button" }, "Compare"),
    ],
    state.since && link({ since: null }, { id: "since-none" }, "Stop comparing"),
  );
}

function routeNote(answer) {
  const why = answer.fallback ? `, because ${answer.fallback}` : "";
  const bad = answer.bad_actions
    ? ` The student chose in place of ${answer.bad_actions} of its ${count(answer.actions, "action")}.`
    : "";
  return [
    note(
      "Answered by the ",
      html("b", { class: "route" }, answer.route),
      !["policy", "student"].includes(answer.route) && " ranker",
      ` in ${answer.milliseconds.toFixed(1)} ms${why}.${bad}`,
    ),
    answer.note && html("p", { role: "alert" }, answer.note),
  ];
}

function ranking(answer, chosen, badge, more = {}) {
  if (!answer.items.length) return empty("Nothing is left to recommend.");
  const details = (entry) =>
    [entry.category, entry.km != null && `${entry.km} km`].filter(Boolean).join(" · ");
  return html(
    "ol",
    { class: "ranking" },
    answer.items.map((entry, rank) =>
      html(
        "li",
        {},
        entry.matches === false &&
          answer.items[rank - 1]?.matches !== false &&
          html("h3", {}, "Suggestions"),
        link(
          { item: entry.item, ...more },
          {
            id: `${more.route ?? answer.route}-${entry.item}`,
            "aria-current": entry.item === chosen && "true",
          },
          html("span", { class: "rank" }, `${rank + 1}`),
          html(
            "span",
            { class: "what" },
            html("b", {}, entry.title || entry.item),
            entry.matches && html("span", { class: "badge" }, "match"),
            badge?.(entry, rank),
            details(entry) && html("small", { class: "details" }, details(entry)),
            html("span", { class: "reason" }, `${entry.reason}.`),
          ),
          html("small", { title: "Score" }, percent(entry.score)),
        ),
      ),
    ),
  );
}

function movement(entry, rank, usual) {
  const before = usual.items.findIndex((each) => each.item === entry.item);
  if (before === rank) return null;
  const text = before < 0 ? "new" : `${before > rank ? "▲" : "▼"} from ${before + 1}`;
  return html("span", { class: `badge ${before >= 0 && before < rank ? "down" : "up"}` }, text);
}

// `changesFor(id)` is what choosing an item does to the state.
async function itemFinder(label, state, changesFor, offersWhyNot) {
  const offset = numberIn(state, "found");
  const found =
    state.find && (await askSearch({ text: state.find, type: "item", limit: ITEMS_FOUND, offset }));
  const row = (node) =>
    html(
      "li",
      {},
      link(changesFor(idOf(node.name)), { id: `ask-${node.name}` }, node.title || idOf(node.name)),
      html("small", {}, about(node)),
      offersWhyNot && link({ item: idOf(node.name) }, { id: `why-not-${node.name}` }, "Why not?"),
    );
  return [
    form(
      {},
      { found: null },
      field("find", state.find, {
        type: "search",
        maxlength: 200,
        "aria-label": label,
        placeholder: label,
      }),
      html("button", { id: "find-button" }, "Find"),
    ),
    found &&
      !found.total &&
      empty(
        found.close.length ? "No item matches. Did you mean one of these?" : "No item matches.",
      ),
    found && html("ul", { class: "plain" }, [...found.nodes, ...found.close].map(row)),
    found && pager(state, "found", ITEMS_FOUND, offset + ITEMS_FOUND < found.total, found.total),
  ];
}

async function compareTab(asked) {
  // One after the other, so that neither latency includes the other's work.
  const policy = await askForPart("recommend", { ...asked, route: "policy" });
  const student = await askForPart("recommend", { ...asked, route: "student" });
  if (policy.refusal || student.refusal) return policy.refusal ?? student.refusal;
  const placeIn = (answer, entry) => answer.items.findIndex((each) => each.item === entry.item);
  const side = (heading, route, answer, other) => {
    const badge = (entry, rank) => {
      const there = placeIn(other, entry);
      if (there < 0) return html("span", { class: "badge only" }, "only here");
      return (
        there !== rank &&
        html(
          "span",
          { class: `badge ${there > rank ? "up" : "down"}` },
          `${there > rank ? "▲" : "▼"} number ${there + 1} there`,
        )
      );
    };
    return card(heading, routeNote(answer), ranking(answer, null, badge, { tab: null, route }));
  };
  const shared = policy.items.filter((entry) => placeIn(student, entry) >= 0);
  const inPlace = policy.items.filter((entry, rank) => placeIn(student, entry) === rank);
  const summary =
    inPlace.length === policy.items.length
      ? "The two lists are the same."
      : `The two lists share ${shared.length} of ${count(policy.items.length, "item")}, and have ${inPlace.length} in the same place.`;
  return [
    html("p", { id: "agreement" }, summary),
    html(
      "div",
      { class: "compare" },
      side("Policy", "policy", policy, student),
      side("Student", "student", student, policy),
    ),
  ];
}
