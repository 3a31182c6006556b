"""A walk, round by round."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from connectionmind.answers.listing import ranking
from connectionmind.answers.moves import ranks_by_evidence
from connectionmind.answers.options import Restrictions
from connectionmind.answers.paths import supports_of
from connectionmind.exploration import Frontier, Walk
from connectionmind.graphs.schema import is_reversed
from connectionmind.support.compiled import Array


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
    moved: int | None = None
    """By how many places a language model raised the item from where the ranker alone puts it."""


class Exchange(NamedTuple):
    prompt: str
    reply: str
    fault: str | None
    """What was wrong with the reply, if the student had to choose instead."""


class Replay(list[list[Decision]]):
    """Each round's frontier, and then the leading candidates."""

    route = "policy"
    fallback: str | None = None
    turns: Sequence[Exchange] = ()
    """The very text that a policy which writes its actions read and wrote."""
    leading: Sequence[list[str]] = ()
    """The top items as they stood after each round."""


def replay(walk: Walk, k: int) -> Replay:
    """The leading candidates are the top `k`, and as many again."""
    names, rounds, again = walk.graph.nodes.names, Replay(), Walk(walk.environment, walk.start)
    rounds.turns, rounds.leading = [Exchange(*turn[:3]) for turn in walk.turns], []
    for offered, chosen, logits in walk.rounds:
        rounds.append(_decisions(walk, offered, chosen, logits))
        again.step(chosen)
        rounds.leading.append([names[item] for item in again.items[ranking(again, Restrictions(), k)[0]].tolist()])
    relations = walk.graph.relations
    places, scores = ranking(walk, Restrictions(), 2 * k)
    by_evidence = ranks_by_evidence(walk)
    items = []
    for rank, (paths, _) in enumerate(supports_of(walk, places), 1):
        item = walk.items.item(places[rank - 1])
        decision = Decision(
            node=names[item],
            is_item=True,
            source=names[paths[0][-1].source] if paths else None,
            relation=relations[paths[0][-1].relation] if paths else None,
            probability=round(float(scores[rank - 1]), 6),
            kept=rank <= k,
            moved=by_evidence[item] - rank if by_evidence else None,
        )
        items.append(decision)
    rounds.append(items)
    return rounds


def _decisions(walk: Walk, offered: Frontier, chosen: Array, logits: Array | None) -> list[Decision]:
    names, relations, is_read = walk.graph.nodes.names, walk.graph.relations, np.isin(np.arange(offered.size), chosen)
    odds = is_read * 1.0 if logits is None else np.exp(logits - logits.max(initial=-1e9))
    sources, shares = (
        walk.steps["source"][offered.actions["step"]],
        (odds / max(odds.sum(), 1e-9)).astype(float).round(6).tolist(),
    )
    return [
        Decision(
            node=names[offered.node[action]],
            is_item=False,
            source=names[sources[action]],
            relation=relations[offered.arrival[action]],
            probability=shares[action],
            kept=bool(is_read[action]),
            follow=relations[code],
            reversed=is_reversed(code),
        )
        for action, code in enumerate(offered.relation.tolist())
    ]
