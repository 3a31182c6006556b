"""The candidates for one user's query, and their features."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from connectionmind.answers.options import Restrictions
from connectionmind.exploration import Walk
from connectionmind.exploration.features import FACTORS, OVERLAP, POPULARITY, built_in_features
from connectionmind.exploration.profile import rows_of
from connectionmind.exploration.terms import TAGS
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation, Stat, fan_out
from connectionmind.support.arrays import among, as_nodes, relabel, strongest, sum_by_key
from connectionmind.support.compiled import Array
from connectionmind.tasks.lists import Candidates, FeatureValues, feature_matrix
from connectionmind.tasks.query.index import Index, Term

# A user's "own choices" are the items that they chose when they made the same query before.
SEMANTIC_FEATURES = (
    "cosine",  # of the item's vector with the query's
    "has_vector",
    "close_terms",  # query_item and label_item over the close terms, weighted by their closeness
    "like_own_choices",  # the mean cosine with the own choices
    "like_an_own_choice",  # the highest of those cosines
)
CROSS_COUNTS = (
    "query_item",  # the users who chose the item for this query
    "query_item_share",  # those, as a share of all the item's choices
    "label_item",  # the item's edges to the labels that are spelled as the query
    "user_item",  # how much the user likes the item
    "user_category",  # the user's items in its category
    "own_choices_co_item",  # its `co_item` edges from the own choices
)
PLAIN_FEATURES = (
    "walk_score",
    "walk_rank",
    "walk_edges",  # the edges that the user's walk read into the item
    "factors",  # how well its ALS factors fit the user's
    "factors_of_chosen",
    "factors_of_own_choices",
    "factors_of_an_own_choice",
    "own_tags",  # the overlap of its tags with those of the user's items
    "own_latest_tags",
    "trend",
    "users",
    "times_chosen",  # for any query
    "query_uses",  # everyone's choices for this query
    "own_query_uses",  # the user's choices for it
    "own_queries",  # the user's distinct queries
)
FEATURES = SEMANTIC_FEATURES + CROSS_COUNTS + PLAIN_FEATURES

SOURCES = ("query_item", "label_item", "close_terms", "own_choices_co_item")
"""The counts whose leading items become candidates."""
FROM_EACH_SOURCE = 48
FROM_THE_WALK = 96
OWN_CHOICES_READ = 20
CLOSENESS_POWER = 6
"""A close term counts by its cosine to this power, so that only the closest count for much."""

NO_ITEMS = np.empty(0, np.int32)
LABEL_TO_ITEMS = fan_out(
    {Kind.TAG: {Relation.TAGGED: 1000}, Kind.CATEGORY: {Relation.IN_CATEGORY: 1000}}
)
ITEM_TO_CO_ITEMS = fan_out({Kind.ITEM: {Relation.CO_ITEM: 48}})
ITEM_TO_CATEGORY = fan_out({Kind.ITEM: {Relation.IN_CATEGORY: 1}})

SparseCounts = dict[str, tuple[Array, Array]]
"""Features that only some items have, each as items and amounts. An item's amounts add up."""


class Query(NamedTuple):
    """A typed query, as far as it is the same for every user."""

    text: str
    vector: Array
    terms: list[Term]
    """The query itself, and then the terms that are closest to it."""
    nearest: Array
    """The items whose vectors are closest to it."""
    titled: Array
    """The items whose title it is."""


def understand(index: Index, graph: Graph, text: str, vector: Array, k: int = 10) -> Query:
    nearest, _ = index.nearest_items(vector, max(FROM_EACH_SOURCE, 2 * k))
    terms = index.close_terms(graph, text, vector)
    return Query(text, vector, terms, nearest, index.titled(graph, text))


class CandidateFinder:
    """One user's side of the work, which serves any number of their queries."""

    def __init__(self, walk: Walk, index: Index, restrictions: Restrictions) -> None:
        """The walk is the student's, and has ended."""
        self.walk = walk
        self.index = index
        self.user = walk.user
        self.restrictions = restrictions
        self._likes = walk.graph.likes(walk.user)
        self._choices = index.choices_of(walk.user)

        allowed = np.flatnonzero(restrictions.allows(walk.graph, walk.user, walk.items))
        best_first = allowed[np.argsort(-walk.scores[allowed], kind="stable")]
        edge_counts = np.bincount(walk.messages["target"], minlength=len(walk.items))
        self._walk_items = walk.items[best_first]
        self._walk_scores = walk.scores[best_first] - walk.scores[best_first[:1]]  # the best is 0
        self._walk_edges = edge_counts[best_first]

    def candidates(
        self, query: Query, k: int = 10, more: Array = NO_ITEMS, matches: Array = NO_ITEMS
    ) -> Candidates:
        """`more` join those that are found here. `matches` are allowed even if they are not new."""
        own_choices = np.array(self._choices.get(query.text, [])[:OWN_CHOICES_READ], np.int32)
        counts = self._sparse_counts(query, own_choices)
        items = self._items(query, counts, k, more, matches)
        values = (
            self._count_features(query, counts, items)
            | self._vector_features(query, own_choices, items)
            | self._factor_features(query, own_choices, items)
            | self._user_features(items)
        )
        return Candidates(items, feature_matrix(values, FEATURES, len(items)))

    def _sparse_counts(self, query: Query, own_choices: Array) -> SparseCounts:
        graph = self.walk.graph
        chosen = [self.index.chosen_for(term.text) for term in query.terms]
        label_edges = [
            graph.capped_edges(np.array(term.nodes, np.int32), LABEL_TO_ITEMS)
            for term in query.terms
        ]

        close_items = []
        close_amounts = []
        for term, (items, users), edges in zip(query.terms, chosen, label_edges, strict=True):
            closeness = max(term.cosine, 0) ** CLOSENESS_POWER
            close_items += [items, edges.target]
            close_amounts += [users * closeness, edges.weight * closeness]

        co_items = graph.capped_edges(own_choices, ITEM_TO_CO_ITEMS)
        return {
            # The first term is the query itself.
            "query_item": chosen[0],
            "label_item": (label_edges[0].target, label_edges[0].weight),
            "close_terms": (np.concatenate(close_items), np.concatenate(close_amounts)),
            "own_choices_co_item": (co_items.target, 5 * co_items.strength),
            "user_item": (self._likes.target, self._likes.strength),
        }

    def _items(
        self, query: Query, counts: SparseCounts, k: int, more: Array, matches: Array
    ) -> Array:
        restrictions = self.restrictions
        if restrictions.only is None:
            by_counts = [_leading(*counts[name]) for name in SOURCES]
            by_walk = self._walk_items[: max(FROM_THE_WALK, k)]
            # An item that fits both the query and the user may lead neither list.
            fits_the_query = among(self._walk_items, counts["close_terms"][0])
            by_both = self._walk_items[fits_the_query][:FROM_EACH_SOURCE]
            found = [*by_counts, query.titled, query.nearest, by_walk, by_both, more]
            items, _ = relabel(np.concatenate(found))
        else:
            items, _ = relabel(np.array(restrictions.only, np.int32))

        graph = self.walk.graph
        is_allowed = restrictions.allows(graph, self.user, items)
        is_allowed_as_repeat = replace(restrictions, repeats=True).allows(graph, self.user, items)
        return items[is_allowed | (among(items, matches) & is_allowed_as_repeat)]

    def _count_features(self, query: Query, counts: SparseCounts, items: Array) -> FeatureValues:
        totals = {name: sum_by_key(items, *sparse) for name, sparse in counts.items()}
        values: FeatureValues = {name: np.log1p(total) for name, total in totals.items()}

        # An item that was posted after training lies beyond this array, and was never chosen.
        by_node = self.index.times_chosen
        times_chosen = by_node[items.clip(max=len(by_node) - 1)] * (items < len(by_node))
        _, users_per_item = counts["query_item"]
        return values | {
            "query_item_share": np.sqrt(totals["query_item"] / (times_chosen + 2)),
            "users": np.log1p(self.walk.graph.degrees(items)),
            "times_chosen": np.log1p(times_chosen),
            "query_uses": np.log1p(users_per_item.sum()),
            "own_query_uses": np.log1p(len(self._choices.get(query.text, ()))),
            "own_queries": np.log1p(len(self._choices)),
        }

    def _vector_features(self, query: Query, own_choices: Array, items: Array) -> FeatureValues:
        vectors = self.index.vectors_of(items)  # [items, width]
        own_cosines = vectors @ self.index.vectors_of(own_choices).T  # [items, own choices]
        return {
            "cosine": vectors @ query.vector,
            "has_vector": vectors.any(axis=1),
            "like_own_choices": own_cosines.sum(axis=1) / max(len(own_choices), 1),
            "like_an_own_choice": own_cosines.max(axis=1, initial=0),
        }

    def _factor_features(self, query: Query, own_choices: Array, items: Array) -> FeatureValues:
        """Cosines of the items' ALS factors with those of what was chosen for the query."""
        chosen, users = self.index.chosen_for(query.text)
        factors = self._unit_factors(items)  # [items, factors]
        mean_of_chosen = _unit(users @ self._unit_factors(chosen))  # [factors]
        own_cosines = factors @ self._unit_factors(own_choices).T  # [items, own choices]
        return {
            "factors_of_chosen": factors @ mean_of_chosen,
            "factors_of_own_choices": own_cosines.sum(axis=1) / max(len(own_choices), 1),
            "factors_of_an_own_choice": own_cosines.max(axis=1, initial=0),
        }

    def _unit_factors(self, items: Array) -> Array:
        environment = self.walk.environment
        rows = rows_of(environment.graph.compiled, environment.tables, as_nodes(items))
        return _unit(environment.factors.of(rows))

    def _user_features(self, items: Array) -> FeatureValues:
        """Those that do not depend on the query."""
        graph = self.walk.graph
        own_categories = graph.capped_edges(self._likes.target, ITEM_TO_CATEGORY).target
        to_category = graph.capped_edges(items, ITEM_TO_CATEGORY)
        categories, places = relabel(to_category.target)
        likes_per_category = sum_by_key(categories, own_categories, np.ones(len(own_categories)))
        likes_in_category = sum_by_key(items, to_category.source, likes_per_category[places])

        built_in = built_in_features(self.walk.profile, items)  # [items, the walk's features]
        # Each family of terms has two columns of overlap.
        tag_overlap_column = OVERLAP + 2 * TAGS
        reached = self._walk_items
        rank_discounts = 1 / np.log2(2 + np.arange(len(reached)))  # as in DCG
        return {
            "own_tags": built_in[:, tag_overlap_column],
            "own_latest_tags": built_in[:, tag_overlap_column + 1],
            "walk_score": sum_by_key(items, reached, np.exp(self._walk_scores / 4)),
            "walk_rank": sum_by_key(items, reached, rank_discounts),
            "walk_edges": np.log1p(sum_by_key(items, reached, self._walk_edges)),
            "factors": built_in[:, FACTORS],
            "trend": built_in[:, POPULARITY + Stat.RECENT],
            "user_category": np.log1p(likes_in_category),
        }


def _unit(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def _leading(items: Array, amounts: Array) -> Array:
    """The distinct items whose amounts add up to most."""
    distinct, places = relabel(items)
    totals = np.bincount(places, amounts, len(distinct))
    return distinct[strongest(totals, FROM_EACH_SOURCE)]
