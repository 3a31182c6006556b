"""The trained query stage."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

from connectionmind.answers.options import Restrictions
from connectionmind.datasets.dataset import Dataset
from connectionmind.exploration import Walk
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation, fan_out
from connectionmind.support.arrays import among, relabel, strongest, sum_by_key
from connectionmind.support.compiled import Array
from connectionmind.tasks.lists import CandidateLists, scores_of
from connectionmind.tasks.query.candidates import (
    FEATURES,
    LABEL_TO_ITEMS,
    CandidateFinder,
    Query,
    understand,
)
from connectionmind.tasks.query.category_words import CategoryWords
from connectionmind.tasks.query.encoder import Encoder
from connectionmind.tasks.query.fits import Fit, QueryMatches, scores_by_level
from connectionmind.tasks.query.index import Index, Term, choices_in, commonest_terms
from connectionmind.tasks.query.ranker import QueryRanker
from connectionmind.tasks.query.semantic import LEAST_COSINE, NEIGHBOURS_PER_ITEM
from connectionmind.tasks.query.texts import TAGS_IN_TEXT, item_text, normalised, query_log
from connectionmind.tasks.query.words import WordIndex, words_of

ITEM_TO_LABELS = fan_out({Kind.ITEM: {Relation.TAGGED: TAGS_IN_TEXT, Relation.IN_CATEGORY: 1}})
MATCHES_RANKED = 200
FAVOURITES = 3
STRICT_SYNONYM_COSINE = 0.9
"""What a synonym needs where the query's own words have found a label or a term already."""


@dataclass(frozen=True)
class Search:
    encoder: Encoder
    index: Index
    words: WordIndex
    category_words: CategoryWords
    ranker: QueryRanker
    matching_cosine: float
    """The median cosine of a query with the items that users chose for it."""
    synonym_cosine: float
    """A term can match only above this cosine. At most one pair of terms in 100 is so close."""

    def understand(self, graph: Graph, text: str, k: int) -> Query:
        text = normalised(text)
        vector = self.encoder.encode([text], "query")[0]
        return understand(self.index, graph, text, vector, k)

    def matched_terms(self, query: Query) -> list[Term]:
        """The query itself, the close terms that hold its telling words, and a true synonym."""
        itself, *others = query.terms
        words = words_of(query.text)
        telling = set(self.category_words.telling(words))
        with_telling_words = [
            term
            for term in others
            if term.cosine > self.synonym_cosine and telling <= set(words_of(term.text))
        ]
        matched = [itself, *with_telling_words]

        least_cosine = self.synonym_cosine
        if itself.nodes or with_telling_words:
            least_cosine = max(least_cosine, STRICT_SYNONYM_COSINE)
        # Only the closest term can be a synonym, and only if it shares no word with the query.
        # "German restaurant" is close to "Russian restaurant" merely by the word in common.
        if others:
            closest = others[0]
            if closest.cosine > least_cosine and set(words).isdisjoint(words_of(closest.text)):
                matched.append(closest)
        return matched

    def matches(self, walk: Walk, query: Query) -> QueryMatches:
        """By words and by vectors. The ranker has no say, so its training cannot spoil them."""
        graph = walk.graph
        words = words_of(query.text)
        labels_with_every_word = []
        for term in query.terms:
            if set(words) <= set(words_of(term.text)):
                labels_with_every_word += term.nodes

        named = query.titled
        is_a_label = bool(query.terms[0].nodes)
        if not is_a_label:
            named = np.append(named, self._holding(graph, words, in_title=True))
        # The words of a label ask for a kind of item, unless an item of that name is better known
        # than the label. So "madonna" is a name, and "gym" is not.
        label_degree = graph.degrees(labels_with_every_word).max(initial=0)
        named = named[graph.degrees(named) >= label_degree]

        # Whoever names one stadium has not asked for the others.
        is_only_a_name = len(named) > 0 and not labels_with_every_word
        terms = [] if is_only_a_name else self.matched_terms(query)
        labels = np.array([node for term in terms for node in term.nodes], np.int32)
        by_label = graph.capped_edges(labels, LABEL_TO_ITEMS).target

        by_words = self._holding(graph, self.category_words.telling(words))
        by_words = by_words[self.category_words.in_family(words, by_words)]
        chosen, _ = self.index.chosen_for(query.text)
        items, _ = relabel(np.concatenate([named, by_label, chosen, by_words]).astype(np.int32))
        return QueryMatches(items, _fits_of_matches(walk, items, named))

    def _holding(self, graph: Graph, words: list[str], in_title: bool = False) -> Array:
        items = self.words.holding(words, in_title)
        # The word index may know items that were posted after this snapshot.
        return items[items < len(graph.nodes)]

    def ranked(
        self,
        walk: Walk,
        restrictions: Restrictions,
        query: Query,
        matches: QueryMatches,
        related: Array,
        k: int,
    ) -> tuple[Array, Array, list[int]]:
        """The best `k` items, each one's probability among all that were ranked, and its `Fit`.

        `related` are the leading items of a walk from the matches.
        """
        leading_matches = _leading_matches(walk, restrictions, matches, max(MATCHES_RANKED, k))
        by_filters = restrictions.candidates(walk.graph, walk.user)
        more = np.concatenate([leading_matches, related, by_filters]).astype(np.int32)
        finder = CandidateFinder(walk, self.index, restrictions)
        candidates = finder.candidates(query, k, more, matches.items)
        items = candidates.items
        features = dict(zip(FEATURES, candidates.features.T, strict=True))

        fits = sum_by_key(items, matches.items, matches.fits).astype(int)
        is_like_chosen = features["like_an_own_choice"] > self.matching_cosine
        fits[(fits == Fit.NONE) & is_like_chosen] = Fit.LIKE_CHOSEN
        is_near = (features["cosine"] >= LEAST_COSINE) | among(items, related)
        fits[(fits == Fit.NONE) & is_near] = Fit.NEAR

        padded_scores = scores_of(self.ranker, CandidateLists.of([candidates]))
        ranker_scores = padded_scores[0, : len(items)].double().numpy()
        scores = scores_by_level(ranker_scores, fits, features, among(items, query.titled))
        best = restrictions.best(items, scores, k)
        probabilities = torch.from_numpy(scores).softmax(dim=0).numpy()
        return items[best], probabilities[best], fits[best].tolist()

    def with_items(
        self, graph: Graph, texts: dict[int, str | None]
    ) -> tuple[Search, list[tuple[Array, Array]]]:
        """The stage with these posted items, and each one's semantic neighbours and cosines."""
        titles = [graph.nodes.titles[item] for item in texts]
        words = self.words.for_posts()
        whole_texts = []
        for (item, text), title in zip(texts.items(), titles, strict=True):
            label_nodes = graph.capped_edges(np.array([item]), ITEM_TO_LABELS).target
            labels = [graph.nodes.own_id(node) for node in label_nodes[::-1].tolist()]
            whole_texts.append(item_text(title, labels, text))
            words.put(item, title, item_text(None, labels, text))
        vectors = self.encoder.encode(whole_texts, "item")
        index = self.index.with_items(np.fromiter(texts, np.int32), titles, vectors)

        neighbours = []
        for item, vector in zip(texts, vectors, strict=True):
            items, cosines = index.nearest_items(vector, NEIGHBOURS_PER_ITEM + 1)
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
        vectors = safetensors.numpy.load_file(folder / "vectors.safetensors")
        ranker = QueryRanker(facts["injection"])
        ranker.load_state_dict(safetensors.torch.load_file(folder / "ranker.safetensors"))

        _, log = query_log(dataset)
        choices = choices_in(log, graph)
        # A deleted user's searches and tags are gone from the tables, and must go from here too.
        still_used = np.isin(facts["terms"], commonest_terms(graph, choices))
        terms = [term for term, is_used in zip(facts["terms"], still_used, strict=True) if is_used]
        index = Index(graph, choices, vectors["items"], terms, vectors["terms"][still_used])

        matching_cosine, synonym_cosine = facts["cosines"]
        return cls(
            encoder=Encoder.load(folder / "encoder"),
            index=index,
            words=WordIndex.of(dataset, graph),
            category_words=CategoryWords(dataset, graph),
            ranker=ranker.eval(),
            matching_cosine=matching_cosine,
            synonym_cosine=synonym_cosine,
        )


def _fits_of_matches(walk: Walk, items: Array, named: Array) -> Array:
    likes = walk.graph.likes(walk.user)
    visits = sum_by_key(items, likes.target, likes.weight)
    favourites = strongest(visits, min(FAVOURITES, int(np.count_nonzero(visits))))

    fits = np.full(len(items), Fit.TEXT.value)
    fits[visits > 0] = Fit.KNOWN
    fits[favourites] = Fit.FAVOURITE
    fits[among(items, named)] = Fit.NAME
    return fits


def _leading_matches(
    walk: Walk, restrictions: Restrictions, matches: QueryMatches, count: int
) -> Array:
    """Names and favourites, then what the user has or their walk reached, then the best known."""
    graph = walk.graph
    level = np.maximum(matches.fits, Fit.TEXT)
    is_personal = among(matches.items, np.append(walk.items, walk.start.seen))
    # The last key sorts first.
    order = np.lexsort((-graph.degrees(matches.items), ~is_personal, -level))
    is_allowed = replace(restrictions, repeats=True).allows(graph, walk.user, matches.items)
    return matches.items[order[is_allowed[order]]][:count]
