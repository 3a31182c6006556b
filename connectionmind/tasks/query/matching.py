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
from connectionmind.tasks.lists import Candidates, feature_matrix
from connectionmind.tasks.query.index import Index, Term

R = Relation
SEMANTIC = ("cosine", "has_vector", "close_terms", "like_own_choices", "like_an_own_choice")
CROSS_COUNTS = (
    "query_item",
    "query_item_share",
    "label_item",
    "user_item",
    "user_category",
    "own_choices_co_item",
)
PLAIN = (
    "walk_score",
    "walk_rank",
    "walk_edges",
    "factors",
    "factors_of_chosen",
    "factors_of_own_choices",
    "factors_of_an_own_choice",
    "own_tags",
    "own_latest_tags",
    "trend",
    "users",
    "times_chosen",
    "query_uses",
    "own_query_uses",
    "own_queries",
)
FEATURES = SEMANTIC + CROSS_COUNTS + PLAIN
NO_ITEMS = np.empty(0, np.int32)
FROM_EACH_SOURCE, OWN_CHOICES_READ = 96, 20
LABELLED = fan_out({Kind.TAG: {R.TAGGED: 1000}, Kind.CATEGORY: {R.IN_CATEGORY: 1000}})
CO_ITEMS = fan_out({Kind.ITEM: {R.CO_ITEM: 48}})
CATEGORIES = fan_out({Kind.ITEM: {R.IN_CATEGORY: 1}})


class Query(NamedTuple):
    """A typed query, as far as it is the same for every user."""

    text: str
    vector: Array
    terms: list[Term]
    nearest: Array
    titled: Array


def understand(index: Index, graph: Graph, text: str, vector: Array, k: int = 10) -> Query:
    nearest = index.nearest_items(vector, max(FROM_EACH_SOURCE // 2, 2 * k))[0]
    return Query(
        text, vector, index.close_terms(graph, text, vector), nearest, index.titled(graph, text)
    )


class Matching:
    """One user's side of the work, which serves any number of their queries."""

    def __init__(self, walk: Walk, index: Index, restrictions: Restrictions) -> None:
        """The walk is the student's, and has ended."""
        self.walk, self.index, self.user, self.restrictions = walk, index, walk.user, restrictions
        allowed = np.flatnonzero(restrictions.allows(walk.graph, walk.user, walk.items))
        order = allowed[np.argsort(-walk.scores[allowed], kind="stable")]
        self._ranked, self._scores = walk.items[order], walk.scores[order] - walk.scores[order[:1]]
        self._edges = np.bincount(walk.messages["target"], minlength=len(walk.items))[order]

    def candidates(
        self, query: Query, k: int = 10, more: Array = NO_ITEMS, met: Array = NO_ITEMS
    ) -> Candidates:
        """`more` join those that are found here, and `met` are allowed even if the user already likes them."""
        graph, restrictions, counted = self.walk.graph, self.restrictions, self._counted(query)
        if restrictions.only is None:
            sources = [
                _leading(*counted[name])
                for name in ("query_item", "label_item", "close_terms", "own_choices_co_item")
            ]
            # An item that fits both the query and the user may lead neither list.
            fitting = self._ranked[among(self._ranked, counted["close_terms"][0])][
                : FROM_EACH_SOURCE // 2
            ]
            favoured = self._ranked[: max(FROM_EACH_SOURCE, k)]
            items = relabel(
                np.concatenate([*sources, query.titled, query.nearest, favoured, fitting, more])
            )[0]
        else:
            items = relabel(np.array(restrictions.only, np.int32))[0]
        is_asked_for = among(items, met) & replace(restrictions, repeats=True).allows(
            graph, self.user, items
        )
        items = items[restrictions.allows(graph, self.user, items) | is_asked_for]

        values: dict[str, Array | float] = {
            name: np.log1p(sum_by_key(items, *source)) for name, source in counted.items()
        }
        values |= (
            self._semantic(query, items)
            | self._used_alike(query, items)
            | self._personal(graph, items)
        )
        chosen = self.index.times_chosen
        times_chosen = chosen[items.clip(max=len(chosen) - 1)] * (items < len(chosen))
        own = self.index.choices_of(self.user)
        values |= {
            "query_item_share": np.sqrt(
                sum_by_key(items, *counted["query_item"]) / (times_chosen + 2)
            ),
            "users": np.log1p(graph.degrees(items)),
            "times_chosen": np.log1p(times_chosen),
            "query_uses": np.log1p(counted["query_item"][1].sum()),
            "own_query_uses": np.log1p(len(own.get(query.text, ()))),
            "own_queries": np.log1p(len(own)),
        }
        return Candidates(items, feature_matrix(values, FEATURES, len(items)))

    def _counted(self, query: Query) -> dict[str, tuple[Array, Array]]:
        """Features that only some items have, as items and amounts; an item's amounts add up."""
        graph, index = self.walk.graph, self.index

        def labelled(term: Term) -> tuple[Array, Array]:
            edges = graph.stored_edges(np.array(term.nodes, np.int32), LABELLED)
            return edges.target, edges.weight

        close = [
            (*source, term.cosine)
            for term in query.terms
            for source in (index.chosen_for(term.text), labelled(term))
        ]
        shared = graph.stored_edges(self._own_choices(query), CO_ITEMS)
        likes = graph.likes(self.user)
        return {
            "query_item": close[0][:2],
            "label_item": close[1][:2],
            "close_terms": (
                np.concatenate([items for items, _, _ in close]),
                np.concatenate([counts * max(cosine, 0) ** 6 for _, counts, cosine in close]),
            ),
            "own_choices_co_item": (shared.target, 5 * shared.strength),
            "user_item": (likes.target, likes.strength),
        }

    def _own_choices(self, query: Query) -> Array:
        """What this user chose when they last made this query."""
        return np.array(
            self.index.choices_of(self.user).get(query.text, [])[:OWN_CHOICES_READ], np.int32
        )

    def _semantic(self, query: Query, items: Array) -> dict[str, Array | float]:
        vectors, own = self.index.vectors_of(items), self.index.vectors_of(self._own_choices(query))
        likeness = vectors @ own.T
        return {
            "cosine": vectors @ query.vector,
            "has_vector": vectors.any(axis=1),
            "like_own_choices": likeness.sum(axis=1) / max(len(own), 1),
            "like_an_own_choice": likeness.max(axis=1, initial=0),
        }

    def _used_alike(self, query: Query, items: Array) -> dict[str, Array | float]:
        """Cosines of the items' factors with those of what everyone, and this user, chose for the query."""
        environment = self.walk.environment
        chosen, counts = self.index.chosen_for(query.text)
        vectors, of_chosen, of_own = (
            _unit(
                environment.factors.of(
                    rows_of(environment.graph.compiled, environment.tables, as_nodes(each))
                )
            )
            for each in (items, chosen, self._own_choices(query))
        )
        likeness = vectors @ of_own.T
        return {
            "factors_of_chosen": vectors @ _unit(counts @ of_chosen),
            "factors_of_own_choices": likeness.sum(axis=1) / max(len(of_own), 1),
            "factors_of_an_own_choice": likeness.max(axis=1, initial=0),
        }

    def _personal(self, graph: Graph, items: Array) -> dict[str, Array | float]:
        ranked = self._ranked
        described = built_in_features(self.walk.profile, items)
        own = graph.stored_edges(graph.likes(self.user).target, CATEGORIES).target
        theirs = graph.stored_edges(items, CATEGORIES)
        categories, places = relabel(theirs.target)
        return {
            "own_tags": described[:, OVERLAP + 2 * TAGS],
            "own_latest_tags": described[:, OVERLAP + 2 * TAGS + 1],
            "walk_score": sum_by_key(items, ranked, np.exp(self._scores / 4)),
            "walk_rank": sum_by_key(items, ranked, 1 / np.log2(2 + np.arange(len(ranked)))),
            "walk_edges": np.log1p(sum_by_key(items, ranked, self._edges)),
            "factors": described[:, FACTORS],
            "trend": described[:, POPULARITY + Stat.RECENT],
            "user_category": np.log1p(
                sum_by_key(
                    items, theirs.source, sum_by_key(categories, own, np.ones(len(own)))[places]
                )
            ),
        }


def _unit(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def _leading(keys: Array, amounts: Array) -> Array:
    distinct, places = relabel(keys)
    return distinct[strongest(np.bincount(places, amounts, len(distinct)), FROM_EACH_SOURCE // 2)]
