"""The trained query stage."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import safetensors.numpy
import safetensors.torch
import torch

from connectionmind.answers.options import Restrictions
from connectionmind.datasets.dataset import Dataset
from connectionmind.exploration import Walk
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.names import display_name
from connectionmind.graphs.schema import Kind, Relation, fan_out
from connectionmind.support.arrays import among, relabel, strongest, sum_by_key
from connectionmind.support.compiled import Array
from connectionmind.tasks.lists import CandidateLists, scores_of
from connectionmind.tasks.query.encoder import Encoder
from connectionmind.tasks.query.index import Index, Term, commonest_terms, numbered
from connectionmind.tasks.query.kinds import Kinds
from connectionmind.tasks.query.matching import FEATURES, LABELLED, Matching, Query, understand
from connectionmind.tasks.query.ranker import QueryRanker
from connectionmind.tasks.query.semantic import LEAST_COSINE, PER_ITEM
from connectionmind.tasks.query.texts import LABELS_IN_TEXT, item_text, normalised, query_log
from connectionmind.tasks.query.words import WordIndex, words_of

LABELS = fan_out({Kind.ITEM: {Relation.TAGGED: LABELS_IN_TEXT, Relation.IN_CATEGORY: 1}})
MATCHES_RANKED = 200
FAVOURITES = 3
CLOSEST_SPELLING = 0.9
"""A label that shares no word with a query which is itself a label needs this cosine; below it, it is a sibling."""


class Fit(IntEnum):
    """How an item fits a query. Only from MET up is it a match."""

    NONE = 0
    NEAR = 1
    LIKE_CHOSEN = 2
    """It is like what this user chose for the query before, which is all that a word such as "favourites" means."""
    MET = 3
    """A match that the user has already."""
    TEXT = 4
    FAVOURITE = 5
    """One of the few of those that they go to most."""
    NAME = 6


class Matches(NamedTuple):
    items: Array
    fits: Array


def word_index(dataset: Dataset, graph: Graph) -> WordIndex:
    texts = pl.concat(
        [
            dataset.items.select(
                "item", words=pl.concat_str("category", "text", separator=" ", ignore_nulls=True)
            ),
            dataset.tags.select("item", words="tag").unique(maintain_order=True),
        ]
    )
    rest = dict(
        graph.nodes.numbered(texts, "item")
        .group_by("item")
        .agg(pl.col("words").str.join(" "))
        .rows()
    )

    def title_of(item: int) -> str | None:
        """A stand-in made of the category is no name."""
        return graph.nodes.titles[item] and display_name(graph, item)

    return WordIndex(
        (item, title_of(item), rest.get(item, "")) for item in graph.of_kind(Kind.ITEM).tolist()
    )


@dataclass(frozen=True)
class Search:
    encoder: Encoder
    index: Index
    words: WordIndex
    kinds: Kinds
    ranker: QueryRanker
    matching_cosine: float
    """The median cosine of a query with the items that users chose for it."""
    synonym_cosine: float
    """Above this a tag or category counts as matching: only one pair of terms in a hundred is so close."""

    def matched_terms(self, query: Query) -> list[Term]:
        """The query itself, the labels that hold its telling words, and a true synonym.

        "German restaurant" is close to "Russian restaurant" by the word that they share, and is only its sibling.
        """
        itself, *others = query.terms
        words = words_of(query.text)
        telling = set(self.kinds.telling(words))
        holding = [
            term
            for term in others
            if term.cosine > self.synonym_cosine and telling <= set(words_of(term.text))
        ]
        least = max(self.synonym_cosine, CLOSEST_SPELLING if itself.nodes or holding else 0)
        synonyms = [
            term
            for term in others[:1]
            if term.cosine > least and set(words).isdisjoint(words_of(term.text))
        ]
        return [itself, *holding, *synonyms]

    def understand(self, graph: Graph, text: str, k: int) -> Query:
        text = normalised(text)
        return understand(self.index, graph, text, self.encoder.encode([text], "query")[0], k)

    def matches(self, walk: Walk, query: Query) -> Matches:
        """By words and by vectors. The ranker has no say in it, so it holds however briefly that was trained."""
        graph = walk.graph
        terms = self.matched_terms(query)
        words = words_of(query.text)

        def holding(wanted: list[str], in_title: bool = False) -> Array:
            items = self.words.holding(wanted, in_title)
            return items[items < len(graph.nodes)]

        kinds = [
            node
            for term in query.terms
            if set(words) <= set(words_of(term.text))
            for node in term.nodes
        ]
        named = (
            query.titled
            if terms[0].nodes
            else np.append(query.titled, holding(words, in_title=True))
        )
        # Words of a tag or a category ask for a kind of item, unless a namesake is better known: "madonna", not "gym".
        named = named[graph.degrees(named) >= graph.degrees(kinds).max(initial=0)]
        # Whoever names one stadium has not asked for the others.
        is_a_name = len(named) > 0 and not kinds
        labels = np.array(
            [node for term in terms if not is_a_name for node in term.nodes], np.int32
        )
        labelled = graph.stored_edges(labels, LABELLED).target
        worded = holding(self.kinds.telling(words))
        worded = worded[self.kinds.fit(words, worded)]
        chosen = self.index.chosen_for(query.text)[0]
        items = relabel(np.concatenate([named, labelled, chosen, worded]).astype(np.int32))[0]

        fits = np.full(len(items), Fit.TEXT.value)
        likes = graph.likes(walk.user)
        visits = sum_by_key(items, likes.target, likes.weight)
        fits[visits > 0] = Fit.MET
        fits[strongest(visits, min(FAVOURITES, int(np.count_nonzero(visits))))] = Fit.FAVOURITE
        return Matches(items, np.where(among(items, named), Fit.NAME.value, fits))

    def ranked(
        self,
        walk: Walk,
        restrictions: Restrictions,
        query: Query,
        matches: Matches,
        kin: Array,
        k: int,
    ) -> tuple[Array, Array, list[int]]:
        """The best `k` items, matches first; each one's probability among those that were ranked; and how it fits."""
        graph = walk.graph
        is_open = replace(restrictions, repeats=True).allows(graph, walk.user, matches.items)
        # Of a great many matches: those that the user's walk reached or that they know, and then the best known.
        is_theirs = among(matches.items, np.append(walk.items, walk.start.seen))
        order = np.lexsort(
            (-graph.degrees(matches.items), ~is_theirs, -np.maximum(matches.fits, Fit.TEXT))
        )
        leading = matches.items[order[is_open[order]]][: max(MATCHES_RANKED, k)]
        more = np.concatenate([leading, kin, restrictions.candidates(graph, walk.user)]).astype(
            np.int32
        )
        candidates = Matching(walk, self.index, restrictions).candidates(
            query, k, more, matches.items
        )
        items, values = candidates.items, dict(zip(FEATURES, candidates.features.T, strict=True))
        scores = (
            scores_of(self.ranker, CandidateLists.of([candidates]))[0, : len(items)]
            .double()
            .numpy()
        )
        fits = sum_by_key(items, *matches).astype(int)
        fits[(fits == Fit.NONE) & (values["like_an_own_choice"] > self.matching_cosine)] = (
            Fit.LIKE_CHOSEN
        )
        fits[(fits == Fit.NONE) & ((values["cosine"] >= LEAST_COSINE) | among(items, kin))] = (
            Fit.NEAR
        )
        # Whoever types a name mostly means the best-known thing of that name, or their own: the stadium, and not
        # its shop. The ranker would not do, for it has learned to pass over what the user already has.
        by_name = (
            values["users"] + values["user_item"] + values["walk_rank"] + among(items, query.titled)
        )
        scores = np.where(np.isin(fits, [Fit.MET, Fit.FAVOURITE, Fit.NAME]), by_name, scores)
        # What has nothing to do with the query comes in the order of the user's plain list.
        scores = np.where(fits == Fit.NONE, np.log(values["walk_rank"] + 1e-3), scores)
        # Each level is raised just above the one below it, so that the scores fall down the list.
        levels = np.where(fits == Fit.LIKE_CHOSEN, Fit.NEAR, fits)
        for level in np.unique(levels)[1:]:
            is_above = levels >= level
            scores = scores + is_above * max(
                scores[~is_above].max() - scores[is_above].min() + 1e-3, 0
            )
        best = restrictions.best(items, scores, k)
        return (
            items[best],
            torch.from_numpy(scores).softmax(dim=0).numpy()[best],
            fits[best].tolist(),
        )

    def with_items(
        self, graph: Graph, texts: dict[int, str | None]
    ) -> tuple[Search, list[tuple[Array, Array]]]:
        """The stage with these posted items, and each one's semantic neighbours and their cosines."""
        titles = [graph.nodes.titles[item] for item in texts]
        words = self.words.for_posts()
        whole_texts = []
        for (item, text), title in zip(texts.items(), titles, strict=True):
            labels = list(
                map(
                    graph.nodes.own_id,
                    graph.stored_edges(np.array([item]), LABELS).target[::-1].tolist(),
                )
            )
            whole_texts.append(item_text(title, labels, text))
            words.put(item, title, item_text(None, labels, text))
        vectors = self.encoder.encode(whole_texts, "item")
        index = self.index.with_items(np.fromiter(texts, np.int32), titles, vectors)

        neighbours = []
        for item, vector in zip(texts, vectors, strict=True):
            items, cosines = index.nearest_items(vector, PER_ITEM + 1)
            is_close = (items != item) & graph.has(items) & (cosines >= LEAST_COSINE)
            neighbours.append((items[is_close], cosines[is_close]))
        return replace(self, index=index, words=words), neighbours

    def write_part(self, folder: Path) -> None:
        self.encoder.save(folder / "encoder")
        safetensors.torch.save_file(self.ranker.state_dict(), folder / "ranker.safetensors")
        vectors = {"items": self.index.vectors, "terms": self.index.term_vectors}
        safetensors.numpy.save_file(vectors, folder / "vectors.safetensors")
        facts = {
            "injection": self.ranker.injection,
            "cosines": [self.matching_cosine, self.synonym_cosine],
            "terms": self.index.terms,
        }
        (folder / "search.json").write_text(json.dumps(facts), encoding="utf-8")

    @classmethod
    def read_part(cls, folder: Path, dataset: Dataset, graph: Graph) -> Search:
        facts = json.loads((folder / "search.json").read_text(encoding="utf-8"))
        vectors, ranker = (
            safetensors.numpy.load_file(folder / "vectors.safetensors"),
            QueryRanker(facts["injection"]),
        )
        ranker.load_state_dict(safetensors.torch.load_file(folder / "ranker.safetensors"))
        choices = numbered(query_log(dataset)[1], graph)
        # A deleted user's own searches and tags are gone from the tables, and must go from here too.
        is_left = np.isin(facts["terms"], commonest_terms(graph, choices))
        terms = [term for term, is_kept in zip(facts["terms"], is_left, strict=True) if is_kept]
        index = Index(graph, choices, vectors["items"], terms, vectors["terms"][is_left])
        return cls(
            Encoder.load(folder / "encoder"),
            index,
            word_index(dataset, graph),
            Kinds(dataset, graph),
            ranker.eval(),
            *facts["cosines"],
        )
