"""What an assistant must know of one graph before it can ask anything, with examples that work on it."""

from typing import Any

from connectionmind.graphs.overview import Link, links, node_counts
from connectionmind.recommender import Recommender
from connectionmind.serving.assistant.replies import known, node_entry

EXAMPLE_NODES = 3
MEANINGS = {
    "interacted": "a user likes an item; its weight is the plays, visits or the like",
    "friend": "two users are friends",
    "tagged": "an item has a tag; its weight is how often it was given, which may be once",
    "uses_tag": "a user has given a tag; its weight is how often",
    "in_category": "an item is in a category",
    "similar_user": "the 50 users with the closest taste",
    "co_item": "the items that share most fans with an item; its weight is at least so many fans",
    "nearby": "two items are within 2 km; its weight is the kilometres",
    "semantic": "two items have close text; its weight is the cosine",
    "next": "users chose the second item soon after the first",
}


def schema_of(model: Recommender, is_operator: bool) -> dict[str, Any]:
    found = links(model.graph)
    types = {}
    for node_type, count in node_counts(model.graph).items():
        examples = model.search("", node_type, EXAMPLE_NODES, end_user=not is_operator)
        types[node_type] = known(count=count, examples=list(map(node_entry, examples)))
    return {
        "view": "operator"
        if is_operator
        else "end_user: only a user whom you name, and their friends, are shown",
        "holds": "only the rows that the model was trained on, and those posted since",
        "node_types": types,
        "relations": list(map(_link_in_words, found)),
        "meanings": {
            name: text
            for name, text in MEANINGS.items()
            if any(link.step == name for link in found)
        },
        "filters": model.filters,
        "has_dates": model.graph.clock is not None,
        "pattern_examples": _pattern_examples(found),
    }


def _link_in_words(link: Link) -> str:
    return f"{link.source} -{link.step}-> {link.target}" + (
        f" ({link.edges} edges)" if link.edges else ""
    )


def _pattern_examples(found: list[Link]) -> list[dict[str, str]]:
    """Those that the graph has the relations for."""
    examples = [
        ("the items with most users", "user:*", "interacted", {"interacted"}),
        (
            "with the order weight, the items with most plays or visits",
            "user:*",
            "interacted",
            {"interacted"},
        ),
        ("the users who have 20 items or more", "item:*", "interacted at least 20", {"interacted"}),
        (
            "the users who like both items",
            "item:ID",
            "interacted and item:OTHER > interacted",
            {"interacted"},
        ),
        ("the items that nobody likes", "item:*", "not interacted", {"interacted"}),
        (
            "what two friends like, and the user not",
            "user:ID",
            "friend > interacted at least 2 and not interacted",
            {"friend"},
        ),
        (
            "the user's items that have a tag",
            "user:ID",
            'interacted and tag:"TAG" > tagged',
            {"tagged"},
        ),
        (
            "the items that the user's friends gave a tag",
            "user:ID",
            'friend > gave_tag="TAG"',
            {"friend", "uses_tag"},
        ),
        (
            "the categories of the user's items",
            "user:ID",
            "interacted > in_category",
            {"in_category"},
        ),
    ]
    steps = {link.step for link in found}
    return [
        {"finds": finds, "start": start, "pattern": pattern}
        for finds, start, pattern, needs in examples
        if needs <= steps
    ]
