"""A walk, round by round."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from connectionmind.answers.answering import items_for
from connectionmind.answers.listing import ranking
from connectionmind.answers.moves import ranks_by_evidence
from connectionmind.answers.request import Request
from connectionmind.answers.tables import Tabular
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


class Replay(Tabular, list[list[Decision]]):
    """Each round's frontier, and then the leading candidates. Its frame has a row for each decision."""

    _COLUMNS: ClassVar = {
        "round": int,
        "node": str,
        "is_item": bool,
        "source": str,
        "relation": str,
        "probability": float,
        "kept": bool,
        "follow": str,
        "reversed": bool,
        "moved": int,
    }

    route = "policy"
    fallback: str | None = None
    is_served = True
    """Whether the user is given this list: the router's model took the walk, with its own budget and no what-if."""
    turns: Sequence[Exchange] = ()
    """The very text that a policy which writes its actions read and wrote."""
    leading: Sequence[list[str]] = ()
    """The top items as they stood after each round."""

    @property
    def _heading(self) -> str:
        return f"The {self.route}'s walk"

    def _rows(self) -> list[tuple[Any, ...]]:
        return [
            (number, *astuple(decision))
            for number, decisions in enumerate(self, 1)
            for decision in decisions
        ]

    def _labels(self) -> list[str]:
        return [
            f"read {sum(each.kept for each in lists)} of {len(lists)} lists" for lists in self[:-1]
        ]


def replay(request: Request, k: int, by: str) -> Replay:
    """Of a request whose walk has ended. The leading candidates are its list, and as many again."""
    walk = request.walk
    nodes = walk.graph.nodes
    restrictions = request.with_repeats(request.restrictions())
    rounds = Replay()
    rounds.turns = [Exchange(*turn[:3]) for turn in walk.turns]
    rounds.leading = []
    for count, (offered, chosen, logits) in enumerate(walk.rounds, 1):
        rounds.append(_decisions(walk, offered, chosen, logits))
        again = Walk(walk.environment, walk.start)
        for earlier in walk.rounds[:count]:
            again.step(earlier.chosen)
        places = ranking(again, restrictions, k).places
        rounds.leading.append([nodes.names[item] for item in again.items[places].tolist()])

    listed = items_for(request, k, by)
    taken = {entry.item for entry in listed}
    lower = [entry for entry in items_for(request, 2 * k, by) if entry.item not in taken][:k]
    ranks = ranks_by_evidence(walk, restrictions) if request.options.is_by_score else {}
    by_evidence = {nodes.own_id(item): rank for item, rank in ranks.items()}
    items = []
    for rank, entry in enumerate([*listed, *lower], 1):
        last_hop = entry.paths[0][-1] if entry.paths else None
        decision = Decision(
            node=f"item:{entry.item}",
            is_item=True,
            source=last_hop and last_hop.source,
            relation=last_hop and last_hop.relation,
            probability=entry.score,
            kept=request.options.offset < rank <= len(listed),
            moved=by_evidence[entry.item] - rank if entry.item in by_evidence else None,
        )
        items.append(decision)
    rounds.append(items)
    return rounds


def _decisions(
    walk: Walk, offered: Frontier, chosen: Array, logits: Array | None
) -> list[Decision]:
    names, relations, is_read = (
        walk.graph.nodes.names,
        walk.graph.relations,
        np.isin(np.arange(offered.size), chosen),
    )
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
