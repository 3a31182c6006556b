"""Whether a path is true, judged by the tables alone.

This shares no code with the graph, so that it can catch the graph's faults.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from connectionmind.answers.hops import Hop
from connectionmind.datasets.dataset import Dataset

NEXT_WITHIN = 5
"""A `next` hop is true if a user met its target within this many interactions after its source."""
NEARBY_KILOMETRES = 2
KILOMETRES_PER_DEGREE = 111.2

Link = tuple[str, str, str]
"""A source, a relation and a target, by name."""


class Audit:
    def __init__(self, dataset: Dataset, with_encoder: bool = False) -> None:
        """A `semantic` hop needs a shared word, unless the model has an encoder.

        No table can check an encoder, so with one any two described items may be linked.
        """
        self._with_encoder = with_encoder
        self.recorded: set[Link] = set()
        """The links that hold both ways, each in both of its directions."""
        self.directed: set[Link] = set()
        self._partners = defaultdict[str, set[str]](set)
        """Each user's liked items, and each item's users."""
        self._words = defaultdict[str, set[str]](set)
        self._coordinates: dict[str, tuple[float, float]] = {}
        described = (*dataset.items["item"], *dataset.tags["item"])
        self._described = {f"item:{item}" for item in described}

        self._read_interactions(dataset.interactions)
        self._read_items(dataset.items)
        self._read_tags(dataset.tags)
        for user, friend in dataset.friends.select("user", "friend").rows():
            self._add(f"user:{user}", "friend", f"user:{friend}")
        for source_type, source, relation, target_type, target, *_ in dataset.edges.rows():
            self.directed.add((f"{source_type}:{source}", relation, f"{target_type}:{target}"))

    def is_true(
        self,
        user: str,
        item: str,
        path: Sequence[Hop],
        viewing: str | None = None,
        searched: bool = False,
    ) -> bool:
        """Whether the path leads from the user to the item, with no gap, loop or unsupported hop.

        Its first hop may be the request's own: to the viewed item, or to what a search matched.
        """
        first = path[0]
        opens_with_view = first.relation == "viewing" and first.target == f"item:{viewing}"
        opens_with_query = first.relation == "query" and searched
        from_tables = path[1:] if opens_with_view or opens_with_query else path

        stops = [f"user:{user}", *(hop.target for hop in path)]
        has_gap = [hop.source for hop in path] != stops[:-1]
        has_loop = len(set(stops)) < len(stops)
        if has_gap or has_loop or stops[-1] != f"item:{item}":
            return False
        return all(
            self.supports(hop.source, hop.relation, hop.target, hop.reversed) for hop in from_tables
        )

    def supports(self, source: str, relation: str, target: str, is_reversed: bool = False) -> bool:
        if is_reversed:
            return (target, relation, source) in self.directed
        if relation in ("similar_user", "co_item"):
            return bool(self._partners[source] & self._partners[target])
        if relation == "semantic":
            has_shared_word = bool(self._words[source] & self._words[target])
            return has_shared_word or (self._with_encoder and {source, target} <= self._described)
        if relation == "nearby" and source in self._coordinates and target in self._coordinates:
            distance = _kilometres(self._coordinates[source], self._coordinates[target])
            return distance <= NEARBY_KILOMETRES
        link = (source, relation, target)
        return link in self.recorded or link in self.directed

    def _read_interactions(self, log: pl.DataFrame) -> None:
        totals = log.group_by("user", "item").agg(pl.col("strength").sum())
        liked = set(totals.filter(pl.col("strength") > 0).select("user", "item").rows())
        for user, item in liked:
            self._add(f"user:{user}", "interacted", f"item:{item}")
            self._partners[f"user:{user}"].add(item)
            self._partners[f"item:{item}"].add(user)

        in_order = log.drop_nulls("time").sort("time", maintain_order=True)
        for user, items in in_order.group_by("user").agg("item").rows():
            for place, after in enumerate(items):
                for before in items[max(place - NEXT_WITHIN, 0) : place]:
                    if (user, before) in liked and (user, after) in liked:
                        self.directed.add((f"item:{before}", "next", f"item:{after}"))

    def _read_items(self, items: pl.DataFrame) -> None:
        rows = items.select("item", "title", "text", "category", "latitude", "longitude").rows()
        for item, title, text, category, latitude, longitude in rows:
            description = " ".join(filter(None, [title, text, category]))
            self._words[f"item:{item}"].update(re.findall(r"\w\w+", description.lower()))
            if category is not None:
                self._add(f"item:{item}", "in_category", f"category:{category}")
            if latitude is not None and longitude is not None:
                self._coordinates.setdefault(f"item:{item}", (latitude, longitude))

    def _read_tags(self, tags: pl.DataFrame) -> None:
        for item, tag, user in tags.select("item", "tag", "user").rows():
            self._add(f"item:{item}", "tagged", f"tag:{tag}")
            if user is not None:
                self._add(f"user:{user}", "uses_tag", f"tag:{tag}")
                self.directed.add((f"user:{user}", "gave_tag", f"item:{item}"))

    def _add(self, source: str, relation: str, target: str) -> None:
        self.recorded |= {(source, relation, target), (target, relation, source)}


def _kilometres(here: tuple[float, float], there: tuple[float, float]) -> float:
    """As on a flat map, which is close enough over short distances."""
    latitude, longitude = here
    other_latitude, other_longitude = there
    degrees_north = latitude - other_latitude
    degrees_east = (longitude - other_longitude + 180) % 360 - 180  # the short way round
    narrowing = math.cos(math.radians(latitude))
    return KILOMETRES_PER_DEGREE * math.hypot(degrees_north, degrees_east * narrowing)
