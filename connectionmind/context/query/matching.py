"""The candidates for one user's query, and their features."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from connectionmind.compiled import Array, relabel, strongest
from connectionmind.context.lists import Candidates
from connectionmind.context.query.index import Index, Term
from connectionmind.evidence.pool import SIGNALS, Pool, Restrictions
from connectionmind.evidence.surveyor import Surveyor
from connectionmind.graphs.graph import ALL_LIKES, Graph
from connectionmind.graphs.schema import Kind, Relation, Stat, fan_out

R = Relation
SEMANTIC = ("cosine", "has_vector", "close_terms", "like_own_choices", "like_an_own_choice")
CROSS_COUNTS = ("query_item", "query_item_share", "label_item", "user_item", "user_category", "own_choices_co_item")
PLAIN = (*SIGNALS, "prior", "prior_rank", "users", "times_chosen", "query_uses", "own_query_uses", "own_queries")
FEATURES = SEMANTIC + CROSS_COUNTS + PLAIN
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
    return Query(text, vector, index.close_terms(graph, text, vector), nearest, index.titled(graph, text))


@dataclass(frozen=True)
class Matching:
    """One user's side of the work, which serves any number of their queries."""

    surveyor: Surveyor
    index: Index
    user: int
    restrictions: Restrictions
    pool: Pool

    def candidates(self, query: Query, k: int = 10) -> Candidates:
        graph, pool, restrictions = self.surveyor.graph, self.pool, self.restrictions
        prior, counted = pool.prior(self.surveyor.blend), self._counted(query)
        favoured = pool.items[strongest(prior, max(FROM_EACH_SOURCE, k))]
        if restrictions.only is None:
            sources = [
                _leading(*counted[name]) for name in ("query_item", "label_item", "close_terms", "own_choices_co_item")
            ]
            # An item that fits both the query and the user may lead neither list.
            fitting = np.flatnonzero(np.isin(pool.items, counted["close_terms"][0]))
            sources += [
                query.titled,
                query.nearest,
                favoured,
                pool.items[fitting[strongest(prior[fitting], FROM_EACH_SOURCE // 2)]],
            ]
            items = relabel(np.concatenate(sources))[0]
        else:
            items = relabel(np.array(restrictions.only, np.int32))[0]
        items = items[graph.has(items) & ~np.isin(items, restrictions.barred(graph, self.user))]

        values: dict[str, Array | float] = {name: np.log1p(_at(items, *source)) for name, source in counted.items()}
        values |= self._semantic(query, items) | self._personal(graph, items, prior, favoured)
        chosen = self.index.times_chosen
        times_chosen = chosen[items.clip(max=len(chosen) - 1)] * (items < len(chosen))
        own = self.index.choices_of(self.user)
        values |= {
            "query_item_share": np.sqrt(_at(items, *counted["query_item"]) / (times_chosen + 2)),
            "users": np.log1p(graph.stats[items, Stat.DEGREE]),
            "times_chosen": np.log1p(times_chosen),
            "query_uses": np.log1p(counted["query_item"][1].sum()),
            "own_query_uses": np.log1p(len(own.get(query.text, ()))),
            "own_queries": np.log1p(len(own)),
        }
        features = np.empty((len(items), len(FEATURES)), np.float32)
        for column, name in enumerate(FEATURES):
            features[:, column] = values[name]
        return Candidates(items, features)

    def _counted(self, query: Query) -> dict[str, tuple[Array, Array]]:
        """Features that only some items have, as items and amounts; an item's amounts add up."""
        graph, index = self.surveyor.graph, self.index

        def labelled(term: Term) -> tuple[Array, Array]:
            edges = graph.stored_edges(np.array(term.nodes, np.int32), LABELLED)
            return edges.target, edges.weight

        close = [
            (*source, term.cosine) for term in query.terms for source in (index.chosen_for(term.text), labelled(term))
        ]
        shared = graph.stored_edges(self._own_choices(query), CO_ITEMS)
        likes = graph.stored_edges(np.array([self.user]), ALL_LIKES)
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
        return np.array(self.index.choices_of(self.user).get(query.text, [])[:OWN_CHOICES_READ], np.int32)

    def _semantic(self, query: Query, items: Array) -> dict[str, Array | float]:
        vectors, own = self.index.vectors_of(items), self.index.vectors_of(self._own_choices(query))
        likeness = vectors @ own.T
        return {
            "cosine": vectors @ query.vector,
            "has_vector": vectors.any(axis=1),
            "like_own_choices": likeness.sum(axis=1) / max(len(own), 1),
            "like_an_own_choice": likeness.max(axis=1, initial=0),
        }

    def _personal(self, graph: Graph, items: Array, prior: Array, favoured: Array) -> dict[str, Array | float]:
        pool = self.pool
        rows = _at(items, pool.items, np.arange(1, len(pool.items) + 1)).astype(int)
        signals = np.pad(pool.signals * pool.scale, ((1, 0), (0, 0)))[rows]
        own = graph.stored_edges(graph.stored_edges(np.array([self.user]), ALL_LIKES).target, CATEGORIES).target
        theirs = graph.stored_edges(items, CATEGORIES)
        categories, places = relabel(theirs.target)
        return {
            **dict(zip(SIGNALS, (np.sign(signals) * np.sqrt(np.abs(signals))).T, strict=True)),
            "prior": np.sqrt(np.pad(prior, (1, 0))[rows].clip(min=0)),
            "prior_rank": _at(items, favoured, 1 / np.log2(2 + np.arange(len(favoured)))),
            "user_category": np.log1p(_at(items, theirs.source, _at(categories, own, np.ones(len(own)))[places])),
        }


def _at(items: Array, keys: Array, amounts: Array) -> Array:
    """The sum of the amounts whose key is each of the distinct `items`."""
    places = relabel(np.concatenate([items, keys]))[1][len(items) :]
    return np.bincount(places, amounts, len(items))[: len(items)]


def _leading(keys: Array, amounts: Array) -> Array:
    distinct, places = relabel(keys)
    return distinct[strongest(np.bincount(places, amounts, len(distinct)), FROM_EACH_SOURCE // 2)]
