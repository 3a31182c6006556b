"""What a node is called in front of a person. An id that only a database knows is no name."""

import re
import unicodedata

import numpy as np

from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation

STAND_IN_ID_LENGTH = 8
CODE = re.compile(r"[^\s]*[\d_@/][^\s]*")
"""One word with a digit or the like in it, as m.0kprc8, 1174 and ann@example.org are."""
LABEL_CODE = re.compile(r"(?!(19|20)\d\d$)\d+|[\da-f-]{12,}")
"""People give tags such as 80s and 1999."""
LABEL_KINDS = (Kind.TAG.value, Kind.CATEGORY.value)
LONGEST_NAME = 48


def stand_in_title(category: str, own_id: str) -> str:
    return f"{category} #{own_id[-STAND_IN_ID_LENGTH:]}"


def is_stand_in(title: str, own_id: str) -> bool:
    return title.endswith(stand_in_title("", own_id))


def display_name(graph: Graph, node: int) -> str | None:
    title, own_id, kind = graph.nodes.titles[node], graph.nodes.own_id(node), graph.kinds.item(node)
    if title:
        return None if is_stand_in(title, own_id) else title
    return None if (LABEL_CODE if kind in LABEL_KINDS else CODE).fullmatch(own_id) else own_id


def category_of(graph: Graph, item: int) -> str | None:
    categories = graph.follow(np.array([item]), Relation.IN_CATEGORY, 1)[1].target.tolist()
    return graph.nodes.label(categories[0]) if categories else None


def shortened(name: str) -> str:
    """Cut where a product's title turns to its details, or else between two words."""
    name = " ".join(name.split())
    if len(name) <= LONGEST_NAME:
        return name
    head = name[:LONGEST_NAME]
    if details := re.search(r",| [-(/|]|:", head[LONGEST_NAME // 2 :]):
        return head[: LONGEST_NAME // 2 + details.start()]
    return (head.rpartition(" ")[0] if " " in head[LONGEST_NAME // 2 :] else head[:-1]).rstrip(" ,-&") + "…"


def folded(text: str) -> str:
    """As people type it: without case or accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter)).translate(UNDECOMPOSED)


UNDECOMPOSED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "æ": "ae", "œ": "oe", "þ": "th", "\u0131": "i"})
