"""What the catalogue's categories say about the words of a query.

A word is *general* if it only says what sort of thing is meant, as "restaurant" does. Other
words are *telling*. An item's *family* is the first part of its `category_path`, such as "Food".
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.graphs.graph import Graph
from connectionmind.support.compiled import Array
from connectionmind.tasks.query.words import words_of

CATEGORIES_OF_A_GENERAL_WORD = 5
"""A word is general if it is in the names of this many categories, or is a family's whole name."""
LEAST_FAMILY_SHARE = 0.1
"""A word stands for each family that has this share of the items in categories with that word."""
STOP_WORDS = {"a", "an", "the", "and", "of", "in", "for", "with"}


class CategoryWords:
    def __init__(self, dataset: Dataset, graph: Graph) -> None:
        first_part = pl.col("category_path").str.split(">").list.first().str.strip_chars()
        rows = dataset.items.select("item", "category", family=first_part).drop_nulls()
        rows = graph.nodes.numbered(rows, "item")
        self._family_of = dict(rows["item", "family"].rows())

        self._items_by_family: dict[str, Counter[str]] = defaultdict(Counter)
        """For each word of a category's or a family's name, how many such items each family has."""
        categories_with = Counter[str]()
        for category, family, item_count in rows.group_by("category", "family").len().rows():
            words = set(words_of(category))
            categories_with.update(words)
            for word in words.union(words_of(family)):
                self._items_by_family[word][family] += item_count

        self._general = {
            word for word, count in categories_with.items() if count >= CATEGORIES_OF_A_GENERAL_WORD
        }
        for family in rows["family"].unique():
            family_words = words_of(family)
            if len(family_words) == 1:
                self._general.add(family_words[0])

    def telling(self, words: Sequence[str]) -> list[str]:
        """The telling words; or all of them, if none is telling."""
        telling = [word for word in words if word not in self._general and word not in STOP_WORDS]
        return telling or list(words)

    def in_family(self, words: Sequence[str], items: Array) -> Array:
        """Which items have no family, or one that the query's last word stands for.

        This is how Church Street Station is known to be no church.
        """
        counts = self._items_by_family.get(words[-1]) if words else None
        if not counts:
            return np.ones(len(items), bool)
        least = LEAST_FAMILY_SHARE * counts.total()
        families = {family for family, count in counts.items() if count >= least}
        accepted = {None, *families}
        return np.array([self._family_of.get(item) in accepted for item in items.tolist()], bool)
