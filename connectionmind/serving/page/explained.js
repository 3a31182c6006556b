// One explanation: its verdict and causes, its evidence, and apart from that any connection that had no part in it.

// `others` are the list's items, whose paths lie behind. `titles` then names their nodes too.
function explained(told, linkTo, others = [], titles = told.titles) {
  const drawn = (id, items, names) => {
    const container = html("div", { id });
    mountDrawing(container, items, names, told.item, linkTo);
    return container;
  };
  const hasEvidence = told.paths.length > 0;
  const { earlier } = told;
  return [
    told.verdict &&
      html(
        "p",
        { id: "verdict" },
        html("b", {}, told.verdict),
        told.standing.slice(told.verdict.length),
      ),
    told.change && html("p", { id: "change" }, told.change),
    (told.is_listed || hasEvidence) && html("p", { id: "reason" }, `${told.reason}.`),
    hasEvidence &&
      drawn("drawing", [told, ...others.filter((entry) => entry.item !== told.item)], titles),
    told.path_shares.length > 0 &&
      html(
        "p",
        { class: "note" },
        "A percentage is that path's share of what all paths add to the item's score.",
      ),
    earlier?.paths.length > 0 &&
      earlier.rank !== told.rank && [
        html("h3", {}, "Its paths then"),
        drawn("earlier", [earlier], earlier.titles),
      ],
    told.unused_paths?.length > 0 && [
      html(
        "h3",
        {},
        "Not used: the graph also joins the two as follows, and the answer does not rest on these paths",
      ),
      drawn("unused", [{ item: told.item, paths: told.unused_paths }], titles),
    ],
  ]
    .flat()
    .filter(Boolean);
}
