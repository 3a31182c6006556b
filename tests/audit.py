"""A check of paths against the tables, written without the product's graph."""

import math
from collections import defaultdict
from itertools import pairwise

import polars as pl


class Audit:
    def __init__(self, dataset):
        self.true, self.partners = set(), defaultdict(set)
        log = dataset.interactions
        self.met = set(log.select("user", "item").rows())
        disliked = set(log.filter(pl.col("strength") < 0).select("user", "item").rows())
        liked = set(log.filter(pl.col("strength") > 0).select("user", "item").rows()) - disliked
        for user, item in liked:
            self._add(f"user:{user}", "interacted", f"item:{item}")
            self.partners[f"user:{user}"].add(item)
            self.partners[f"item:{item}"].add(user)
        for user, items in log.drop_nulls("time").sort("time").group_by("user").agg("item").rows():
            for a, b in pairwise(items):
                if {(user, a), (user, b)} <= liked:
                    self._add(f"item:{a}", "next", f"item:{b}")
        for user, friend, _ in dataset.friends.rows():
            self._add(f"user:{user}", "friend", f"user:{friend}")
        for item, tag, user, _ in dataset.tags.rows():
            self._add(f"item:{item}", "tagged", f"tag:{tag}")
            self._add(f"user:{user}", "uses_tag", f"tag:{tag}")
        self.places = {}
        for item, _, _, category, latitude, longitude in dataset.items.rows():
            self._add(f"item:{item}", "in_category", f"category:{category}")
            self.places.setdefault(f"item:{item}", (latitude, longitude))
        for source_type, source, relation, target_type, target, *_ in dataset.edges.rows():
            self._add(f"{source_type}:{source}", relation, f"{target_type}:{target}")

    def _add(self, a, relation, b):
        self.true |= {(a, relation, b), (b, relation, a)}

    def holds(self, source, relation, target):
        if relation in ("similar_user", "co_item"):
            return bool(self.partners[source] & self.partners[target])
        if relation == "nearby":
            (north, east), (other_north, other_east) = self.places[source], self.places[target]
            return 111.2 * math.hypot(north - other_north, (east - other_east) * math.cos(math.radians(north))) <= 2
        return (source, relation, target) in self.true

    def check(self, user, item, paths):
        """Asserts that the paths are true, and gives the relations that they use."""
        for path in paths:
            stops = [f"user:{user}", *(hop.target for hop in path)]
            assert [hop.source for hop in path] == stops[:-1] and stops[-1] == f"item:{item}"
            assert len(set(stops)) == len(stops) <= 4
            assert all(self.holds(*hop[:3]) for hop in path), path
        return {hop.relation for path in paths for hop in path}
