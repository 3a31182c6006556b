"""Whether a path is true, by the tables alone. Shares no code with the graph, so that it can catch its faults."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from connectionmind.answers.results import Hop
from connectionmind.datasets.dataset import Dataset

NEXT_WITHIN = 5


class Audit:
    def __init__(self, dataset: Dataset, with_encoder: bool = False) -> None:
        """A `semantic` hop needs a shared word, unless the model has an encoder, which no table can check."""
        self._with_encoder, self._words = with_encoder, defaultdict[str, set[str]](set)
        for item, *texts in dataset.items.select("item", "title", "text", "category").rows():
            self._words[f"item:{item}"].update(
                re.findall(r"\w\w+", " ".join(filter(None, texts)).lower())
            )
        self.recorded: set[tuple[str, str, str]] = set()
        self.directed: set[tuple[str, str, str]] = set()
        self._partners: dict[str, set[str]] = defaultdict(set)
        self._places: dict[str, tuple[float, float]] = {}
        self._described = {
            f"item:{item}" for item in (*dataset.items["item"], *dataset.tags["item"])
        }
        log = dataset.interactions
        totals = log.group_by("user", "item").agg(pl.col("strength").sum())
        liked = set(totals.filter(pl.col("strength") > 0).select("user", "item").rows())
        for user, item in liked:
            self._add(f"user:{user}", "interacted", f"item:{item}")
            self._partners[f"user:{user}"].add(item)
            self._partners[f"item:{item}"].add(user)
        for user, items in (
            log.drop_nulls("time")
            .sort("time", maintain_order=True)
            .group_by("user")
            .agg("item")
            .rows()
        ):
            for place, after in enumerate(items):
                for before in items[max(place - NEXT_WITHIN, 0) : place]:
                    if {(user, before), (user, after)} <= liked:
                        self.directed.add((f"item:{before}", "next", f"item:{after}"))
        for user, friend in dataset.friends.select("user", "friend").rows():
            self._add(f"user:{user}", "friend", f"user:{friend}")
        for item, tag, user in dataset.tags.select("item", "tag", "user").rows():
            self._add(f"item:{item}", "tagged", f"tag:{tag}")
            if user is not None:
                self._add(f"user:{user}", "uses_tag", f"tag:{tag}")
                self.directed.add((f"user:{user}", "gave_tag", f"item:{item}"))
        for item, category, north, east in dataset.items.select(
            "item", "category", "latitude", "longitude"
        ).rows():
            if category is not None:
                self._add(f"item:{item}", "in_category", f"category:{category}")
            if north is not None and east is not None:
                self._places.setdefault(f"item:{item}", (north, east))
        for source_type, source, relation, target_type, target, *_ in dataset.edges.rows():
            self.directed.add((f"{source_type}:{source}", relation, f"{target_type}:{target}"))

    def supports(self, source: str, relation: str, target: str, is_reversed: bool = False) -> bool:
        if is_reversed:
            return (target, relation, source) in self.directed
        if relation in ("similar_user", "co_item"):
            return bool(self._partners[source] & self._partners[target])
        if relation == "semantic":
            has_shared_word = bool(self._words[source] & self._words[target])
            return has_shared_word or (self._with_encoder and {source, target} <= self._described)
        if relation == "nearby" and source in self._places and target in self._places:
            (north, east), (other_north, other_east) = self._places[source], self._places[target]
            degrees_east = (east - other_east + 180) % 360 - 180
            return (
                111.2
                * math.hypot(north - other_north, degrees_east * math.cos(math.radians(north)))
                <= 2
            )
        return (source, relation, target) in self.recorded or (
            source,
            relation,
            target,
        ) in self.directed

    def is_true(
        self,
        user: str,
        item: str,
        path: Sequence[Hop],
        viewing: str | None = None,
        searched: bool = False,
    ) -> bool:
        """The path leads from the user to the item without a gap or a loop, and the tables support every hop.

        Its first hop may be the request's own: to the item that is being viewed, or to what a search matched.
        """
        relation, target = path[0].relation, path[0].target
        requested = (relation, target) == ("viewing", f"item:{viewing}") or (
            relation == "query" and searched
        )
        stops = [f"user:{user}", *(hop.target for hop in path)]
        joined = [hop.source for hop in path] == stops[:-1] and stops[-1] == f"item:{item}"
        return (
            joined
            and len(set(stops)) == len(stops)
            and all(self.supports(*hop[:3], hop.reversed) for hop in path[requested:])
        )

    def _add(self, a: str, relation: str, b: str) -> None:
        self.recorded |= {(a, relation, b), (b, relation, a)}
