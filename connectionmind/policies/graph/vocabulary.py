"""The language model's words, and how an item is spelt in them.

An item's words are the item itself and its descriptions: its labels, and the words of its title.
A word is a name such as "item:52", "tag:jazz" or "word:serum", so that it outlasts the numbering of
any one graph. No user is a word.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from connectionmind.exploration.vectors import ItemVectors
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.privacy import FEWEST_PEOPLE
from connectionmind.graphs.schema import Kind, Relation, fan_out
from connectionmind.support.compiled import Array

FEWEST_USES = 3
"""An item is a word if so many users like it, and a description if so many items have it."""
MOST_DESCRIPTIONS = 32
LABEL_CAPS = fan_out({Kind.ITEM: {Relation.TAGGED: 24, Relation.IN_CATEGORY: 8, Relation.OTHER: 8}})
"""How many of an item's labels are looked at, for each relation."""
TITLE_WORD = r"\w\w+"
ITEMS_AT_ONCE = 8192


class Spelling(NamedTuple):
    """The words of some items. An item's vector = Σ weight · the word's vector."""

    words: Array
    """[items, places] the numbers of the words."""
    weights: Array
    """[items, places], with 0 at an empty place."""

    def vectors(self, word_vectors: Array) -> Array:
        """[items, width], from [words, width]."""
        vectors = np.empty((len(self.words), word_vectors.shape[1]), np.float32)
        for start in range(0, len(vectors), ITEMS_AT_ONCE):
            rows = slice(start, start + ITEMS_AT_ONCE)
            of_words = word_vectors[self.words[rows]]  # [items, places, width]
            vectors[rows] = np.einsum("ip,ipw->iw", self.weights[rows], of_words)
        return vectors


@dataclass(frozen=True, eq=False)
class Vocabulary:
    table: pl.DataFrame
    """Each `word` with its `rarity`, in the order of the model's rows.

    A description's rarity is 1 + log(items / the items that have it). An item's own word has none.
    """

    @classmethod
    def of(cls, graph: Graph, most: int) -> Vocabulary:
        """The most used words. Descriptions take at most half of the room."""
        items = graph.of_kind(Kind.ITEM)

        descriptions = _descriptions(graph, items).group_by("word").agg(uses=pl.len())
        is_personal = pl.col("word").is_in(_personal_tags(graph).implode())
        descriptions = _most_used(descriptions.filter(~is_personal), most // 2)
        rarity = 1 + (len(items) / pl.col("uses")).log().cast(pl.Float32)

        own_words = pl.DataFrame({"word": _names(graph, items), "uses": graph.degrees(items)})
        own_words = _most_used(own_words, most - descriptions.height)

        parts = [descriptions.select("word", rarity=rarity), own_words.select("word")]
        return cls(pl.concat(parts, how="diagonal"))

    def __len__(self) -> int:
        return self.table.height

    def spelling(self, graph: Graph, items: Array) -> Spelling:
        """An item's own word weighs 1. Each of its commonest descriptions weighs

        rarity / √(Σ rarity² over those descriptions)
        """
        numbered = self.table.with_row_index("number")
        place_in_row = pl.int_range(pl.len()).over("row")

        own_words = pl.DataFrame({"row": np.arange(len(items)), "word": _names(graph, items)})
        own_words = own_words.join(numbered, on="word")
        own_words = own_words.select("row", "number", weight=pl.lit(1, pl.Float32))

        descriptions = _descriptions(graph, items).join(numbered, on="word").sort("row", "number")
        descriptions = descriptions.filter(place_in_row < MOST_DESCRIPTIONS)
        norm = pl.col("rarity").pow(2).sum().over("row").sqrt()
        descriptions = descriptions.select("row", "number", weight=pl.col("rarity") / norm)

        cells = pl.concat([own_words, descriptions]).with_columns(place=place_in_row)
        rows = cells["row"].to_numpy()
        places = cells["place"].to_numpy()
        shape = (len(items), places.max(initial=0) + 1)
        spelling = Spelling(np.zeros(shape, np.int32), np.zeros(shape, np.float32))
        spelling.words[rows, places] = cells["number"].to_numpy()
        spelling.weights[rows, places] = cells["weight"].to_numpy()
        return spelling

    def item_vectors(self, graph: Graph, word_vectors: Array) -> ItemVectors:
        """Of the items of a graph as it was built, with a last row of zeros for any other."""
        spelling = self.spelling(graph, graph.of_kind(Kind.ITEM))
        vectors = spelling.vectors(word_vectors)
        return ItemVectors(graph.first_item, np.pad(vectors, ((0, 1), (0, 0))))

    def still_in(self, graph: Graph) -> Vocabulary:
        """Without the items that nobody likes in this graph, or descriptions that no item has."""
        items = graph.of_kind(Kind.ITEM)
        liked_items = items[graph.degrees(items) > 0]
        present = _names(graph, liked_items).append(_descriptions(graph, items)["word"])
        return Vocabulary(self.table.filter(pl.col("word").is_in(present.implode())))

    def carried_over(self, earlier: Vocabulary, word_vectors: Array) -> Array:
        """[words + 1, width] the vectors of these words, from those of an earlier vocabulary.

        A new word gets zeros, and so does the spare last row.
        """
        numbered = earlier.table.select("word").with_row_index("number")
        numbers = self.table.join(numbered, on="word", how="left", maintain_order="left")["number"]
        spare_row = len(earlier)
        rows = np.append(numbers.fill_null(spare_row).to_numpy(), spare_row)
        was_known = rows < spare_row
        return word_vectors[rows] * was_known[:, None]


def _most_used(words: pl.DataFrame, most: int) -> pl.DataFrame:
    common = words.filter(pl.col("uses") >= FEWEST_USES)
    return common.sort("uses", "word", descending=[True, False]).head(most)


def _names(graph: Graph, nodes: Array) -> pl.Series:
    distinct, places = np.unique(nodes, return_inverse=True)
    names = [graph.nodes.names[node] for node in distinct.tolist()]
    return pl.Series("word", names, pl.String).gather(places)


def _descriptions(graph: Graph, items: Array) -> pl.DataFrame:
    """Each label and each word of a title, as a `word` with its item's `row` among the items."""
    return pl.concat([_labels(graph, items), _title_words(graph, items)]).unique()


def _labels(graph: Graph, items: Array) -> pl.DataFrame:
    edges = graph.capped_edges(items, LABEL_CAPS)
    edges = edges.take(graph.kinds[edges.target] > Kind.ITEM)  # neither users nor items
    order = np.argsort(items)
    rows = order[items.searchsorted(edges.source, sorter=order)]
    return pl.DataFrame({"row": rows, "word": _names(graph, edges.target)})


def _title_words(graph: Graph, items: Array) -> pl.DataFrame:
    titles = pl.Series([graph.nodes.titles[item] for item in items.tolist()], dtype=pl.String)
    words = titles.str.to_lowercase().str.extract_all(TITLE_WORD)
    by_item = pl.DataFrame({"row": np.arange(len(items)), "word": words})
    by_item = by_item.filter(pl.col("word").list.len() > 0)
    return by_item.explode("word").with_columns(word="word:" + pl.col("word"))


def _personal_tags(graph: Graph) -> pl.Series:
    """Those that only one person gives. A vector for one would be a parameter of that person."""
    tags = graph.of_kind(Kind.TAG)
    tag_of_edge, _ = graph.follow(tags, Relation.USES_TAG, FEWEST_PEOPLE)
    givers = np.bincount(tag_of_edge, minlength=len(tags))
    return _names(graph, tags[(givers > 0) & (givers < FEWEST_PEOPLE)])
