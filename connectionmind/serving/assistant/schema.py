"""What an assistant must know of a graph before it can ask, with examples that work on it."""

from typing import Any, NamedTuple

from connectionmind.graphs.overview import Link, links, node_counts
from connectionmind.recommender import Recommender
from connectionmind.serving.assistant.replies import node_entry, non_empty

EXAMPLE_NODES = 3
END_USER_VIEW = "end_user: only a user whom you name, and their friends, are shown"
RELATION_MEANINGS = {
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


class PatternExample(NamedTuple):
    finds: str
    start: str
    pattern: str
    needs: set[str]
    """It is shown only for a graph that has these relations."""


PATTERN_EXAMPLES = (
    PatternExample(
        finds="the items with most users",
        start="user:*",
        pattern="interacted",
        needs={"interacted"},
    ),
    PatternExample(
        finds="with the order weight, the items with most plays or visits",
        start="user:*",
        pattern="interacted",
        needs={"interacted"},
    ),
    PatternExample(
        finds="the users who have 20 items or more",
        start="item:*",
        pattern="interacted at least 20",
        needs={"interacted"},
    ),
    PatternExample(
        finds="the users who like both items",
        start="item:ID",
        pattern="interacted and item:OTHER > interacted",
        needs={"interacted"},
    ),
    PatternExample(
        finds="the items that nobody likes",
        start="item:*",
        pattern="not interacted",
        needs={"interacted"},
    ),
    PatternExample(
        finds="what two friends like, and the user not",
        start="user:ID",
        pattern="friend > interacted at least 2 and not interacted",
        needs={"friend"},
    ),
    PatternExample(
        finds="the user's items that have a tag",
        start="user:ID",
        pattern='interacted and tag:"TAG" > tagged',
        needs={"tagged"},
    ),
    PatternExample(
        finds="the items that the user's friends gave a tag",
        start="user:ID",
        pattern='friend > gave_tag="TAG"',
        needs={"friend", "uses_tag"},
    ),
    PatternExample(
        finds="the categories of the user's items",
        start="user:ID",
        pattern="interacted > in_category",
        needs={"in_category"},
    ),
)


def schema_of(model: Recommender, is_operator: bool) -> dict[str, Any]:
    graph_links = links(model.graph)
    types = {}
    for node_type, count in node_counts(model.graph).items():
        examples = model.search("", node_type, EXAMPLE_NODES, end_user=not is_operator)
        types[node_type] = non_empty(count=count, examples=[node_entry(node) for node in examples])

    relations = {link.step for link in graph_links}
    pattern_examples = [
        {"finds": example.finds, "start": example.start, "pattern": example.pattern}
        for example in PATTERN_EXAMPLES
        if example.needs <= relations
    ]
    return {
        "view": "operator" if is_operator else END_USER_VIEW,
        "holds": "only the rows that the model was trained on, and those posted since",
        "node_types": types,
        "relations": [_link_in_words(link) for link in graph_links],
        "meanings": {name: text for name, text in RELATION_MEANINGS.items() if name in relations},
        "filters": model.filters,
        "has_dates": model.graph.clock is not None,
        "pattern_examples": pattern_examples,
    }


def _link_in_words(link: Link) -> str:
    count = f" ({link.edges} edges)" if link.edges else ""
    return f"{link.source} -{link.step}-> {link.target}{count}"
