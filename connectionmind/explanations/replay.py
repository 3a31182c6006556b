"""A policy's walk, round by round."""

from dataclasses import dataclass

import numpy as np

from connectionmind.explanations.citing import supports_of
from connectionmind.explanations.listing import ranking
from connectionmind.exploration import Walk
from connectionmind.graphs.schema import is_reversed
from connectionmind.options import Restrictions


@dataclass(frozen=True)
class Decision:
    node: str
    is_item: bool
    """A candidate for the answer, as opposed to a node whose list could be read."""
    source: str | None
    """The node from which it was reached; None for a popular item without a path."""
    relation: str | None
    """By which it was reached."""
    probability: float
    """Of the list being chosen first in its round, or of the item among all the candidates."""
    kept: bool
    """A list that was read, or an item that made the top k."""
    follow: str | None = None
    """The relation of the list."""
    reversed: bool = False
    """Whether that relation is followed against its record."""


def replay(walk: Walk, k: int) -> list[list[Decision]]:
    """Each round's frontier, and then the leading candidates: the top `k`, and as many again."""
    names, relations, rounds = walk.graph.nodes.names, walk.graph.relations, []
    for offered, chosen, logits in walk.rounds:
        assert logits is not None
        odds = np.exp(logits - logits.max(initial=-1e9))
        sources, shares = walk.edges.source[offered.way], (odds / max(odds.sum(), 1e-9)).astype(float).round(6).tolist()
        rounds.append(
            [
                Decision(
                    names[node],
                    False,
                    names[sources[line]],
                    relations[offered.arrival[line]],
                    shares[line],
                    line in chosen,
                    relations[code],
                    is_reversed(code),
                )
                for line, (node, code) in enumerate(zip(offered.node.tolist(), offered.relation.tolist(), strict=True))
            ]
        )
    places, scores = ranking(walk, Restrictions(), 2 * k)
    items = []
    for rank, (paths, _) in enumerate(supports_of(walk, places)):
        source, relation = (names[paths[0][-1].source], relations[paths[0][-1].relation]) if paths else (None, None)
        items.append(
            Decision(names[walk.items[places[rank]]], True, source, relation, round(float(scores[rank]), 6), rank < k)
        )
    return [*rounds, items]
