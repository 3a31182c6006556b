"""Paths as one plain sentence, which names no user but a friend."""

from collections.abc import Sequence

from connectionmind.graphs.graph import POPULAR_RANKS, Graph
from connectionmind.graphs.paths import Path
from connectionmind.graphs.schema import QUERY, REQUEST_RELATIONS, VIEWING, Kind, Relation, Stat

R = Relation
Shape = tuple[int, ...]
# {0} is the node after the first hop, {1} the one after the second.
CLAUSES: dict[Shape, str] = {
    (R.INTERACTED,): "you have chosen it before",
    (R.FRIEND, R.INTERACTED): "your friend {0} likes it",
    (R.SIMILAR_USER, R.INTERACTED): "people with similar taste like it",
    (R.INTERACTED, R.CO_ITEM): "people who share your liking for {0} like it too",
    (R.INTERACTED, R.NEXT): "people have chosen it soon after {0}, which you like",
    (R.INTERACTED, R.PREVIOUS): "people have chosen it shortly before {0}, which you like",
    (R.INTERACTED, R.NEARBY): "it is near {0}, which you like",
    (R.INTERACTED, R.SEMANTIC): "its description is close to that of {0}, which you like",
    (R.USES_TAG, R.TAGGED): "it has the tag “{0}”, which you use",
    (R.INTERACTED, R.TAGGED, R.TAGGED): "it shares the tag “{1}” with {0}, which you like",
    (R.INTERACTED, R.IN_CATEGORY, R.IN_CATEGORY): "it shares the category “{1}” with {0}, which you like",
    (R.INTERACTED, R.INTERACTED, R.INTERACTED): "people who share your liking for {0} like it too",
    (R.FRIEND, R.FRIEND, R.INTERACTED): "friends of your friend {0} like it",
    (R.SIMILAR_USER, R.FRIEND, R.INTERACTED): "friends of people with similar taste like it",
    (R.USES_TAG, R.USES_TAG, R.INTERACTED): "people who also use the tag “{0}” like it",
    (VIEWING, R.NEXT): "people have chosen it soon after {0}",
    (VIEWING, R.PREVIOUS): "people have chosen it shortly before {0}",
    (VIEWING, R.CO_ITEM): "people who like {0} like it too",
    (VIEWING, R.NEARBY): "it is near {0}",
    (VIEWING, R.SEMANTIC): "its description is close to that of {0}",
    (VIEWING, R.TAGGED, R.TAGGED): "it shares the tag “{1}” with {0}",
    (VIEWING, R.IN_CATEGORY, R.IN_CATEGORY): "it shares the category “{1}” with {0}",
    (QUERY,): "its description fits your search",
    (QUERY, R.TAGGED): "its tag “{0}” fits your search",
    (QUERY, R.IN_CATEGORY): "its category “{0}” fits your search",
}
PLURALS: dict[Shape, str] = {(R.FRIEND, R.INTERACTED): "your friends {0} like it"}
ONWARD: dict[int, str] = {
    shape[1]: clause for shape, clause in CLAUSES.items() if shape[0] == VIEWING and len(shape) == 2
}
"""The last hop of a longer path, from an item that the walk found."""
MOST_CLAUSES = 2
BEST_KNOWN_RANKS = 5


def reason(graph: Graph, item: int, paths: Sequence[Path], has_others: bool = False) -> str:
    """From the `paths` that the user may see. `has_others` says that there are some that they may not."""
    popular = "Popular now" if graph.clock else "Popular with others"
    if not paths and is_popular(graph, item):
        return popular
    if not paths:
        return "Suggested by your history" if has_others else "Nothing in your history stands out for it"
    by_shape: dict[Shape, list[Path]] = {}
    for number, path in enumerate(paths):
        # A second clause about the same item of the user's would only repeat its title.
        if path[0].relation != R.INTERACTED or all(path[0].target != each[0].target for each in paths[:number]):
            by_shape.setdefault(tuple(step.relation for step in path), []).append(path)
    clauses = dict.fromkeys(_clause(graph, shape, alike) for shape, alike in by_shape.items())
    # The best-known items rank high with any evidence at all, and the paths alone would hide that.
    opening = (
        [popular] if paths[0][0].relation not in REQUEST_RELATIONS and is_popular(graph, item, BEST_KNOWN_RANKS) else []
    )
    sentence = ", and ".join([*opening, *clauses][:MOST_CLAUSES])
    return sentence[0].upper() + sentence[1:]


def is_popular(graph: Graph, item: int, ranks: int = POPULAR_RANKS) -> bool:
    return item in graph.best_known[:ranks] and bool(graph.stats[item, Stat.DEGREE] > 1)


def _clause(graph: Graph, shape: Shape, paths: Sequence[Path]) -> str:
    label, path = graph.nodes.label, paths[0]
    if len(paths) > 1 and shape in PLURALS:
        *others, last = (label(each[0].target) for each in paths)
        return PLURALS[shape].format(f"{', '.join(others)} and {last}")
    if shape in CLAUSES:
        return CLAUSES[shape].format(*(label(step.target) for step in path))
    if shape[0] == R.INTERACTED and len(shape) == 3 and graph.kinds[path[1].target] > Kind.ITEM:
        return f"it shares “{label(path[1].target)}” with {label(path[0].target)}, which you like"
    if shape[-1] in ONWARD and len(shape) > 2 and graph.kinds[path[-1].source] == Kind.ITEM:
        return ONWARD[shape[-1]].format(f"{label(path[-1].source)} (another match for you)")
    stops = [
        label(step.target)
        if graph.kinds[step.target] != Kind.USER
        else f"your friend {label(step.target)}"
        if step is path[0] and step.relation == R.FRIEND
        else "other users"
        for step in path[:-1]
    ]
    relations = ", ".join(dict.fromkeys(graph.hop_names[relation].replace("_", " ") for relation in shape))
    return f"it is linked to you{' through ' if stops else ''}{' and '.join(stops)} ({relations})"
