// The front page: what the model holds, how it answers, and where to start.

const TERMS = {
  Walk: "An answer starts at the user, and reads lists of the graph's edges, such as a friend's items. What it reaches is ranked.",
  Budget: "How many lists one walk may read. More find more items, and take longer.",
  Policy: "The language model that chooses the lists and orders the items.",
  Student: "A small network that imitates the policy, and answers sooner.",
};

const termList = (names) =>
  html(
    "dl",
    {},
    names.map((name) => [html("dt", {}, name), html("dd", {}, TERMS[name])]),
  );

async function homeView() {
  const [overview, model, users, items] = await Promise.all([
    ask("overview"),
    ask("model"),
    ...["user", "item"].map((type) => ask("search", { type, limit: 6 })),
  ]);
  const number = (value) => value.toLocaleString("en");
  const nodes = Object.entries(overview.nodes).map(([type, total]) =>
    html("li", {}, spoken(type), html("small", {}, number(total))),
  );
  // Each relation is stored from both ends, and one of them says enough.
  const types = Object.keys(overview.nodes);
  const links = overview.links
    .filter(
      ({ source, step, target, edges }) =>
        edges &&
        !step.startsWith("~") &&
        (types.indexOf(source) <= types.indexOf(target) ||
          !overview.links.some((back) => back.step === step && back.source === target)),
    )
    .map(({ source, step, target, edges }) =>
      html("li", {}, `${source} → ${spoken(step)} → ${target}`, html("small", {}, number(edges))),
    );
  const routing = overview.policy_share
    ? `The most active ${percent(overview.policy_share)} of the users get the policy, and the others the student.`
    : "Every user gets the student, unless you ask for the policy.";
  const question = (text, state) => html("li", {}, html("a", { href: `#${toQuery(state)}` }, text));
  const user = users[0] && idOf(users[0].name);
  return [
    html("h1", {}, "Ask why"),
    note("See what is recommended to a user, and the paths through your data that led there."),
    html(
      "div",
      { class: "cards" },
      card(
        "Where to start",
        html(
          "ul",
          { class: "plain" },
          user && question(`What is recommended to user ${user}, and why?`, { user }),
          user && question("How did the walk find those items?", { user, tab: "replay" }),
          user && question("Do the policy and the student agree?", { user, tab: "compare" }),
          question("Which items have the most users?", { start: "user:*", pattern: "interacted" }),
          question("Which items does nobody like yet?", {
            start: "item:*",
            pattern: "not interacted",
          }),
        ),
      ),
      card(
        "What the model holds",
        note(
          `It was trained on ${overview.trained.slice(0, 10)}.`,
          model.stages.length > 0 && ` Its optional stages are ${model.stages.join(", ")}.`,
        ),
        html("h3", {}, "Nodes"),
        html("ul", { class: "plain" }, nodes),
        html("h3", {}, "Edges"),
        html("ul", { class: "plain" }, links),
      ),
      card(
        "How it answers",
        termList(Object.keys(TERMS)),
        note(`The budget is ${model.budget}. ${routing}`),
      ),
      card("Most active users", nodeList(users)),
      card("Most liked items", nodeList(items)),
    ),
  ];
}
