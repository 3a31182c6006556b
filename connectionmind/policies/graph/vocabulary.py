"""The language model's words, and the spelling of an item in them: itself, its labels and its title's words.

A word is a name such as "item:52", "tag:jazz" or "word:serum", so that it outlasts the numbering of any one graph. No
user is a word.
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
"""An item is a word of its own if so many users like it, and a label or a title's word if so many items have it."""
MOST_DESCRIPTIONS = 32
LABELS = fan_out({Kind.ITEM: {Relation.TAGGED: 24, Relation.IN_CATEGORY: 8, Relation.OTHER: 8}})
TITLE_WORD = r"\w\w+"
ITEMS_AT_ONCE = 8192


class Spelling(NamedTuple):
    """Both are [items, places]. An item's vector is the sum of weight · the word's vector; an empty place weighs 0."""

    words: Array
    weights: Array

    def vectors(self, word_vectors: Array) -> Array:
        vectors = np.empty((len(self.words), word_vectors.shape[1]), np.float32)
        for start in range(0, len(vectors), ITEMS_AT_ONCE):
            rows = slice(start, start + ITEMS_AT_ONCE)
            vectors[rows] = np.einsum(
                "ip,ipw->iw", self.weights[rows], word_vectors[self.words[rows]]
            )
        return vectors


@dataclass(frozen=True, eq=False)
class Vocabulary:
    table: pl.DataFrame
    """Each `word`, in the order of the model's rows, with its `rarity` among items. An item's own word has none."""

    @classmethod
    def of(cls, graph: Graph, most: int) -> Vocabulary:
        """The most used words. Labels and the words of titles take at most half of the room."""
        items = graph.of_kind(Kind.ITEM)
        described = _descriptions(graph, items).group_by("word").agg(uses=pl.len())
        described = _most_used(
            described.filter(~pl.col("word").is_in(_personal_tags(graph).implode())), most // 2
        )
        own = pl.DataFrame({"word": _names(graph, items), "uses": graph.degrees(items)})
        rarity = 1 + (len(items) / pl.col("uses")).log().cast(pl.Float32)
        parts = (
            described.select("word", rarity=rarity),
            _most_used(own, most - described.height).select("word"),
        )
        return cls(pl.concat(parts, how="diagonal"))

    def __len__(self) -> int:
        return self.table.height

    def spelling(self, graph: Graph, items: Array) -> Spelling:
        """An item's own word weighs 1. So do its commonest descriptions together, each in proportion to its rarity."""
        numbered = self.table.with_row_index("number")
        own = pl.DataFrame({"row": np.arange(len(items)), "word": _names(graph, items)})
        own = own.join(numbered, on="word").select("row", "number", weight=pl.lit(1, pl.Float32))

        place = pl.int_range(pl.len()).over("row")
        described = _descriptions(graph, items).join(numbered, on="word").sort("row", "number")
        described = described.filter(place < MOST_DESCRIPTIONS)
        weight = pl.col("rarity") / pl.col("rarity").pow(2).sum().over("row").sqrt()
        cells = pl.concat([own, described.select("row", "number", weight=weight)])
        rows, numbers, weights, places = (
            column.to_numpy() for column in cells.with_columns(place=place)
        )

        shape = len(items), places.max(initial=0) + 1
        spelling = Spelling(np.zeros(shape, np.int32), np.zeros(shape, np.float32))
        spelling.words[rows, places] = numbers
        spelling.weights[rows, places] = weights
        return spelling

    def item_vectors(self, graph: Graph, word_vectors: Array) -> ItemVectors:
        """Of a graph as it was built."""
        vectors = self.spelling(graph, graph.of_kind(Kind.ITEM)).vectors(word_vectors)
        return ItemVectors(graph.first_item, np.pad(vectors, ((0, 1), (0, 0))))

    def still_in(self, graph: Graph) -> Vocabulary:
        """Without the words that this graph has lost: items that nobody likes, and labels that no item has."""
        items = graph.of_kind(Kind.ITEM)
        present = _names(graph, items[graph.degrees(items) > 0]).append(
            _descriptions(graph, items)["word"]
        )
        return Vocabulary(self.table.filter(pl.col("word").is_in(present.implode())))

    def carried_over(self, earlier: Vocabulary, word_vectors: Array) -> Array:
        """[words + 1, width] this one's, from an earlier one's. A new word starts at zero, as the last row is."""
        numbered = earlier.table.select("word").with_row_index("number")
        numbers = self.table.join(numbered, on="word", how="left", maintain_order="left")["number"]
        rows = np.append(numbers.fill_null(len(earlier)).to_numpy(), len(earlier))
        return word_vectors[rows] * (rows < len(earlier))[:, None]


def _most_used(words: pl.DataFrame, most: int) -> pl.DataFrame:
    return (
        words.filter(pl.col("uses") >= FEWEST_USES)
        .sort("uses", "word", descending=[True, False])
        .head(most)
    )


def _names(graph: Graph, nodes: Array) -> pl.Series:
    distinct, places = np.unique(nodes, return_inverse=True)
    return pl.Series(
        "word", [graph.nodes.names[node] for node in distinct.tolist()], pl.String
    ).gather(places)


def _descriptions(graph: Graph, items: Array) -> pl.DataFrame:
    """Each label and each word of a title, as a `word` with its item's `row` among the items."""
    labels = graph.stored_edges(items, LABELS)
    labels = labels.take(graph.kinds[labels.target] > Kind.ITEM)
    order = np.argsort(items)
    rows = order[items.searchsorted(labels.source, sorter=order)]
    of_labels = pl.DataFrame({"row": rows, "word": _names(graph, labels.target)})

    titles = pl.Series([graph.nodes.titles[item] for item in items.tolist()], dtype=pl.String)
    in_titles = titles.str.to_lowercase().str.extract_all(TITLE_WORD)
    of_titles = pl.DataFrame({"row": np.arange(len(items)), "word": in_titles}).filter(
        pl.col("word").list.len() > 0
    )
    of_titles = of_titles.explode("word").with_columns(word="word:" + pl.col("word"))
    return pl.concat([of_labels, of_titles]).unique()


def _personal_tags(graph: Graph) -> pl.Series:
    """Those that only one person gives. A vector for one would be a parameter of that person."""
    tags = graph.of_kind(Kind.TAG)
    givers = np.bincount(
        graph.follow(tags, Relation.USES_TAG, FEWEST_PEOPLE)[0], minlength=len(tags)
    )
    return _names(graph, tags[(givers > 0) & (givers < FEWEST_PEOPLE)])
