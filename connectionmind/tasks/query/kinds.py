"""What the catalogue's categories say of a query's words: which are telling, and what sort of item each asks for."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.graphs.graph import Graph
from connectionmind.support.compiled import Array
from connectionmind.tasks.query.words import words_of

FEWEST_CATEGORIES = 5
LEAST_SHARE = 0.1
FILLERS = {"a", "an", "the", "and", "of", "in", "for", "with"}


class Kinds:
    """An item's family is the first part of its `category_path`, such as "Food"."""

    def __init__(self, dataset: Dataset, graph: Graph) -> None:
        family = pl.col("category_path").str.split(">").list.first().str.strip_chars()
        rows = graph.nodes.numbered(
            dataset.items.select("item", "category", family=family).drop_nulls(), "item"
        )
        self._family_of = dict(rows["item", "family"].rows())
        self._items: dict[str, Counter[str]] = defaultdict(Counter)
        """For each word of a category's or a family's name, how many such items each family has."""
        categories = Counter[str]()
        for category, name, count in rows.group_by("category", "family").len().rows():
            categories.update(set(words_of(category)))
            for word in {*words_of(category), *words_of(name)}:
                self._items[word][name] += count
        self._general = {word for word, count in categories.items() if count >= FEWEST_CATEGORIES}
        self._general |= {
            words[0] for name in rows["family"].unique() if len(words := words_of(name)) == 1
        }

    def telling(self, words: Sequence[str]) -> list[str]:
        """All but those that only say what sort of thing is meant, as "restaurant" does, unless none would be left."""
        return [
            word for word in words if word not in self._general and word not in FILLERS
        ] or list(words)

    def fit(self, words: Sequence[str], items: Array) -> Array:
        """Which items are of a family that the query's last word stands for. Church Street Station is no church."""
        counts = self._items.get(words[-1]) if words else None
        if not counts:
            return np.ones(len(items), bool)
        families = {name for name, count in counts.items() if count >= LEAST_SHARE * counts.total()}
        return np.array(
            [self._family_of.get(item) in (None, *families) for item in items.tolist()], bool
        )
