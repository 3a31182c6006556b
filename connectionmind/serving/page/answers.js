// A ranked list with the evidence for one of its items, and the two models side by side.

const ITEMS_FOUND = 6;

async function answerTab(asked, state) {
  const [answer, usual, finder] = await Promise.all([
    askForPart("recommend", asked),
    asked.without.length ? askForPart("recommend", { ...asked, without: [], k: 100 }) : null,
    itemFinder("An item's title or id", state, (item) => ({ item })),
  ]);
  if (answer.refusal) return answer.refusal;
  const chosen = state.item ?? answer.items[0]?.item;
  const badge = usual?.items && ((entry, rank) => movement(entry, rank, usual));
  return html("div", { class: "answer" },
    html("div", {}, card("Ranked items", routeNote(answer), ranking(answer, chosen, badge)), card("Why not this item?", finder)),
    await evidence(answer, chosen, asked));
}

// `asked` is the request that `answer` came from.
async function evidence(answer, chosen, asked) {
  if (chosen == null) return null;
  const listed = answer.items.find((entry) => entry.item === chosen);
  const other = listed ? null : await askForPart("explain", { ...asked, item: chosen });
  if (other?.refusal) return other.refusal;
  const [shown, drawing] = [listed ?? other, html("div", { id: "drawing" })];
  mountDrawing(drawing, other ? [other] : answer.items, (other ?? answer).titles, chosen, linkToNode);
  const exported = (format) => async () =>
    download(`why.${format}`, await (await request("explain/export", { ...asked, item: chosen, format })).blob());
  const asJson = () => download("answer.json", new Blob([JSON.stringify(answer, null, 2)], { type: "application/json" }));
  return html("section", { class: "card evidence" },
    html("h2", {}, `${listed ? "Why" : "Why not"} ${shown.title || shown.item}?`),
    html("p", { id: "standing" }, other && `${other.standing} `, (listed || other.paths.length > 0) && `${shown.reason}.`),
    drawing,
    listed?.path_shares.length > 0 && note("A percentage is that path's share of what all paths add to the item's score. Choose a node to go to it."),
    asked && html("p", { class: "note exports" }, "Export ",
      html("button", { onclick: exported("html") }, "Page"), html("button", { onclick: exported("graphml") }, "GraphML"),
      html("button", { onclick: asJson }, "The list as JSON")));
}

function routeNote(answer) {
  const why = answer.fallback ? `, because ${answer.fallback}` : "";
  const bad = answer.bad_actions ? ` The student chose in place of ${answer.bad_actions} of its ${count(answer.actions, "action")}.` : "";
  return [
    note("Answered by the ", html("b", { class: "route" }, answer.route), !["policy", "student"].includes(answer.route) && " ranker",
      ` in ${answer.milliseconds.toFixed(1)} ms${why}.${bad}`),
    answer.note && html("p", { role: "alert" }, answer.note),
  ];
}

function ranking(answer, chosen, badge, more = {}) {
  if (!answer.items.length) return empty("Nothing is left to recommend.");
  const details = (entry) => [entry.category, entry.km != null && `${entry.km} km`].filter(Boolean).join(" · ");
  return html("ol", { class: "ranking" }, answer.items.map((entry, rank) =>
    html("li", {},
      entry.matches === false && answer.items[rank - 1]?.matches !== false && html("h3", {}, "Suggestions"),
      link({ item: entry.item, ...more }, { id: `${more.route ?? answer.route}-${entry.item}`, "aria-current": entry.item === chosen && "true" },
        html("span", { class: "rank" }, `${rank + 1}`),
        html("span", { class: "what" },
          html("b", {}, entry.title || entry.item), entry.matches && html("span", { class: "badge" }, "match"), badge?.(entry, rank),
          details(entry) && html("small", { class: "details" }, details(entry)),
          html("span", { class: "reason" }, `${entry.reason}.`)),
        html("small", { title: "Score" }, percent(entry.score))))));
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
  const found = state.find && await askSearch({ text: state.find, type: "item", limit: ITEMS_FOUND, offset });
  const row = (node) => html("li", {},
    link(changesFor(idOf(node.name)), { id: `ask-${node.name}` }, node.title || idOf(node.name)), html("small", {}, about(node)),
    offersWhyNot && link({ item: idOf(node.name) }, { id: `why-not-${node.name}` }, "Why not?"));
  return [
    html("form", { onsubmit: onSubmit((find) => go({ find, found: null })) },
      html("input", { id: "find", type: "search", maxlength: 200, value: state.find, "aria-label": label, placeholder: label }),
      html("button", { id: "find-button" }, "Find")),
    found && (found.nodes.length ? html("ul", { class: "plain" }, found.nodes.map(row)) : empty("No item matches.")),
    found && pager(state, "found", ITEMS_FOUND, offset + ITEMS_FOUND < found.total, found.total),
  ];
}

async function compareTab(asked) {
  // One after the other, so that neither latency includes the other's work.
  const policy = await askForPart("recommend", { ...asked, route: "policy" });
  const student = await askForPart("recommend", { ...asked, route: "student" });
  if (policy.refusal || student.refusal) return policy.refusal ?? student.refusal;
  const side = (heading, route, answer, other) => {
    const badge = (entry) => !other.items.some((each) => each.item === entry.item) && html("span", { class: "badge up" }, "only here");
    return card(heading, routeNote(answer), ranking(answer, null, badge, { tab: null, route }));
  };
  return html("div", { class: "compare" }, side("Policy", "policy", policy, student), side("Student", "student", student, policy));
}
