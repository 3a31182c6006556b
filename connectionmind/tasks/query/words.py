"""Which items hold a query's words, by SQLite's full-text index. Case, accents and English plurals do not count."""

import re
import sqlite3
import threading
from collections.abc import Iterable, Sequence
from copy import copy

import numpy as np

from connectionmind.graphs.folding import folded
from connectionmind.support.compiled import Array

MOST_FOUND = 5000
SHORTEST_PLURAL = 3


class WordIndex:
    """One that takes posts is shared by all later snapshots, and may know items that an earlier one lacks."""

    def __init__(self, items: Iterable[tuple[int, str | None, str]]) -> None:
        """Takes each item's graph number, title and other text."""
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._lock = threading.Lock()
        self._takes_posts = False
        self._database.execute(
            "CREATE VIRTUAL TABLE items USING fts5(title, rest, tokenize = 'unicode61')"
        )
        for item in items:
            self.put(*item)

    def for_posts(self) -> "WordIndex":
        """The model's own is copied: it outlives a replay of the journal, which numbers posted items anew."""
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
        row = item, " ".join(words_of(title or "")), " ".join(words_of(rest))
        with self._lock:
            self._database.execute(
                "INSERT OR REPLACE INTO items (rowid, title, rest) VALUES (?, ?, ?)", row
            )

    def holding(self, words: Sequence[str], in_title: bool = False) -> Array:
        """The items with every one of these words, best first."""
        # Quoted, so that nothing typed is read as the index's own syntax.
        every = " AND ".join(f'"{word}"' for word in words)
        return self._found(f"title: ({every})" if in_title and every else every, MOST_FOUND)

    def _found(self, expression: str, most: int) -> Array:
        sql = "SELECT rowid FROM items WHERE items MATCH ? ORDER BY rank LIMIT ?"
        with self._lock:
            rows = self._database.execute(sql, (expression, most)).fetchall() if expression else []
        return np.array(rows, np.int32).ravel()


def words_of(text: str) -> list[str]:
    """A stemmer would go too far: it takes "hospitality" for "hospital"."""
    # McDonald's is typed without its apostrophe as often as with it.
    plain = re.sub("['\u2019]", "", folded(text))
    return list(map(_singular, re.findall(r"[^\W_]+", plain)))


def _singular(word: str) -> str:
    """Or whatever else the singular and the plural both come to, as "movie" and "movies" do to "movy"."""
    if len(word) <= SHORTEST_PLURAL:
        return word
    return re.sub("ie$", "y", re.sub("(?<=ch|sh|ss|.x)es$|(?<![su])s$", "", word))
