"""What a node is called in front of a person."""

import math
import re

import numpy as np

from connectionmind.graphs.graph import Graph
from connectionmind.graphs.name_codes import STAND_IN_ID_LENGTH
from connectionmind.graphs.schema import Relation

DIRECTION_CONTROLS = dict.fromkeys([*range(0x202A, 0x202F), *range(0x2066, 0x206A)])
"""Unicode's marks for the direction of text. An unclosed one would reverse the rest of a reason."""
LONGEST_NAME = 48


def stand_in_title(category: str, own_id: str) -> str:
    return f"{category} #{own_id[-STAND_IN_ID_LENGTH:]}"


def is_stand_in(title: str, own_id: str) -> bool:
    return title.endswith(stand_in_title("", own_id))


def display_name(graph: Graph, node: int) -> str | None:
    """None for a node that has no name fit to show."""
    if not graph.name_codes[node]:
        return None
    return name_of(graph.nodes.names[node], graph.nodes.titles[node])


def name_of(node_name: str, title: str | None) -> str:
    """The title, or else the id in a node's name such as "tag:jazz"."""
    return title or node_name.partition(":")[2]


def is_label(node_name: str) -> bool:
    return node_name.startswith(("tag:", "category:"))


def category_of(graph: Graph, item: int) -> str | None:
    _, edges = graph.follow(np.array([item]), Relation.IN_CATEGORY, 1)
    categories = edges.target.tolist()
    return graph.nodes.label(categories[0]) if categories else None


def coordinates_of(graph: Graph, node: int) -> tuple[float, float]:
    """Its latitude and longitude; NaN without coordinates."""
    x, y, z = graph.places[node].tolist()
    latitude = math.degrees(math.atan2(z, math.hypot(x, y)))
    longitude = math.degrees(math.atan2(y, x))
    return round(latitude, 5), round(longitude, 5)


def quoted(name: str) -> str:
    return f"“{shortened(name)}”"


def shortened(name: str) -> str:
    """Cut where a product's title turns to its details, or else between two words."""
    name = " ".join(name.translate(DIRECTION_CONTROLS).split())
    if len(name) <= LONGEST_NAME:
        return name
    head = name[:LONGEST_NAME]
    # No cut leaves less than half of the room.
    half = LONGEST_NAME // 2
    details = re.search(r",| [-(/|]|:", head[half:])
    if details:
        return head[: half + details.start()]
    kept = head.rpartition(" ")[0] if " " in head[half:] else head[:-1]
    return kept.rstrip(" ,-&") + "…"
