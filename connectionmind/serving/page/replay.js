// A walk, round by round.

const SECONDS_PER_ROUND = 2;

async function replayTab(asked, state) {
  const walk = await askForPart("replay", { ...asked, route: asked.route ?? "auto" });
  if (walk.refusal) return walk.refusal;
  const { hops, titles } = walk;
  const current = Math.min(numberIn(state, "hop") || 1, hops.length);
  const isLast = current === hops.length;
  if (state.play && !isLast) {
    const address = location.hash;
    // Each round takes the place of the last in the browser's history, or Back would only start it again.
    const next = `#${toQuery({ ...state, hop: current + 1, play: current + 1 < hops.length ? 1 : null })}`;
    setTimeout(() => location.hash === address && location.replace(next), 1000 * SECONDS_PER_ROUND);
  }
  const decisions = hops[current - 1].toSorted((a, b) => b.probability - a.probability);
  const cameFrom = ({ source, relation }) =>
    source
      ? [spoken(relation), source !== `user:${state.user}` && [" from ", nodeLink(source, titles)]]
      : "popular, no path";
  const outcome = ({ kept }) =>
    !isLast
      ? kept
        ? "read"
        : "not read"
      : !kept
        ? "lower"
        : walk.is_served
          ? "shown"
          : "top 10, not shown";
  const hasMoves = decisions.some(({ moved }) => moved != null);
  const move = ({ moved }) =>
    moved ? `${moved > 0 ? "up" : "down"} ${Math.abs(moved)}` : "not moved";
  const row = (decision) =>
    html(
      "tr",
      { class: decision.kept ? "kept" : "dropped" },
      html(
        "td",
        {},
        nodeLink(decision.node, titles),
        !isLast && html("small", {}, ` → ${followed(decision.follow, decision.reversed)}`),
      ),
      html("td", {}, cameFrom(decision)),
      html(
        "td",
        { class: "chance" },
        html("meter", {
          value: decision.probability / decisions[0].probability || 0,
          "aria-hidden": "true",
        }),
        percent(decision.probability),
      ),
      hasMoves && html("td", { class: "move" }, move(decision)),
      html("td", {}, outcome(decision)),
    );
  const roundLink = (hop, number) =>
    link(
      { hop: number + 1, play: null },
      { id: `hop-${number + 1}`, "aria-current": number + 1 === current && "step" },
      number + 1 === hops.length
        ? "Items"
        : `Round ${number + 1}: read ${hop.filter((decision) => decision.kept).length} of ${hop.length}`,
    );
  const [leading, before, turn] = [
    walk.leading[current - 1],
    walk.leading[current - 2],
    walk.turns[current - 1],
  ];
  return card(
    `The ${walk.route}'s walk`,
    note(
      "In each round it weighs the lists that it could read, and reads the best within its budget. The ranker then scores what they reached. ",
      hasMoves &&
        "“Moved” says how many places the language model moved each item from where that evidence alone puts it. ",
      walk.fallback && `The student stood in, because ${walk.fallback}. `,
      !walk.is_served &&
        "This is not the list that the user sees, which has the router's model, its own budget and no what-if.",
    ),
    html(
      "nav",
      { "aria-label": "Rounds" },
      link({ hop: 1, play: 1 }, { id: "play" }, "▶ Play"),
      hops.map(roundLink),
    ),
    turn &&
      html(
        "div",
        { class: "turn" },
        html("h3", {}, "The prompt"),
        html("pre", {}, turn.prompt),
        html("h3", {}, "The reply"),
        html("pre", {}, turn.reply),
        turn.fault && note(`The reply was not used: ${turn.fault}.`),
      ),
    leading && [
      html("h3", {}, "Leading after this round"),
      html(
        "ol",
        { class: "leading" },
        leading.map((name) =>
          html(
            "li",
            {},
            nodeLink(name, titles),
            before && !before.includes(name) && html("span", { class: "badge" }, "new"),
          ),
        ),
      ),
    ],
    decisions.length
      ? html(
          "table",
          {},
          html(
            "thead",
            {},
            html(
              "tr",
              {},
              [
                isLast ? "Item" : "List",
                "Reached by",
                "Weight",
                ...(hasMoves ? ["Moved"] : []),
                "Outcome",
              ].map((text) => html("th", {}, text)),
            ),
          ),
          html("tbody", {}, decisions.map(row)),
        )
      : empty("Nothing was within reach."),
  );
}
