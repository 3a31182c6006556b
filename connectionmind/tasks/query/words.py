"""Which items hold a query's words, by SQLite's full-text index.

Case, accents and English plurals do not count.
"""

from __future__ import annotations

import re
import sqlite3
import threading
from collections.abc import Iterable, Sequence
from copy import copy

import numpy as np
import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.graphs.folding import folded
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.names import display_name
from connectionmind.graphs.schema import Kind
from connectionmind.support.compiled import Array

MOST_FOUND = 5000
SHORTEST_PLURAL = 4
APOSTROPHE = re.compile("['\u2019]")
WORD = re.compile(r"[^\W_]+")
PLURAL_ENDING = re.compile("(?<=ch|sh|ss|.x)es$|(?<![su])s$")
"""The "es" of "churches" and "boxes", or a last "s" other than that of "glass" or "campus"."""
FINAL_IE = re.compile("ie$")


class WordIndex:
    """The words of each item's title, and of the rest of its text.

    An index that takes posts is shared by all later snapshots of the graph, so it may know items
    that an earlier snapshot lacks.
    """

    def __init__(self, items: Iterable[tuple[int, str | None, str]]) -> None:
        """Takes each item's graph number, title and other text."""
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._lock = threading.Lock()
        self._takes_posts = False
        self._database.execute(
            "CREATE VIRTUAL TABLE items USING fts5(title, rest, tokenize = 'unicode61')"
        )
        for item, title, rest in items:
            self.put(item, title, rest)

    @classmethod
    def of(cls, dataset: Dataset, graph: Graph) -> WordIndex:
        category_and_text = pl.concat_str("category", "text", separator=" ", ignore_nulls=True)
        descriptions = dataset.items.select("item", words=category_and_text)
        tags = dataset.tags.select("item", words="tag").unique(maintain_order=True)
        texts = graph.nodes.numbered(pl.concat([descriptions, tags]), "item")
        rest_of = dict(texts.group_by("item").agg(pl.col("words").str.join(" ")).rows())

        def title_of(item: int) -> str | None:
            # A title that is only a stand-in, made of the category, has no display name.
            return display_name(graph, item) if graph.nodes.titles[item] else None

        items = graph.of_kind(Kind.ITEM).tolist()
        return cls((item, title_of(item), rest_of.get(item, "")) for item in items)

    def for_posts(self) -> WordIndex:
        """An index that posted items may be put into.

        The model's own index is copied and never changed. It is used again when the journal is
        replayed, and a replay can give posted items other numbers.
        """
        if self._takes_posts:
            return self
        copied = copy(self)
        copied._database = sqlite3.connect(":memory:", check_same_thread=False)
        copied._lock = threading.Lock()
        copied._takes_posts = True
        with self._lock:
            self._database.commit()
            self._database.backup(copied._database)
        return copied

    def put(self, item: int, title: str | None, rest: str) -> None:
        title_words = " ".join(words_of(title or ""))
        other_words = " ".join(words_of(rest))
        sql = "INSERT OR REPLACE INTO items (rowid, title, rest) VALUES (?, ?, ?)"
        with self._lock:
            self._database.execute(sql, (item, title_words, other_words))

    def holding(self, words: Sequence[str], in_title: bool = False) -> Array:
        """The items with every one of these words, best first."""
        if not words:
            return np.empty(0, np.int32)
        # The words are quoted, so that nothing typed is read as the index's own syntax.
        expression = " AND ".join(f'"{word}"' for word in words)
        if in_title:
            expression = f"title: ({expression})"

        sql = "SELECT rowid FROM items WHERE items MATCH ? ORDER BY rank LIMIT ?"
        with self._lock:
            rows = self._database.execute(sql, (expression, MOST_FOUND)).fetchall()
        return np.array(rows, np.int32).ravel()


def words_of(text: str) -> list[str]:
    # McDonald's is typed without its apostrophe as often as with it.
    plain = APOSTROPHE.sub("", folded(text))
    return list(map(_without_plural, WORD.findall(plain)))


def _without_plural(word: str) -> str:
    """One form for a word's singular and plural: "movie" and "movies" both become "movy".

    A stemmer would go too far, and take "hospitality" for "hospital".
    """
    if len(word) < SHORTEST_PLURAL:
        return word
    singular = PLURAL_ENDING.sub("", word)
    return FINAL_IE.sub("y", singular)
