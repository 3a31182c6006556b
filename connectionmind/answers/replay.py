"""A walk, round by round."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from connectionmind.answers.answering import items_for
from connectionmind.answers.listing import ranking
from connectionmind.answers.moves import ranks_by_evidence
from connectionmind.answers.options import Restrictions
from connectionmind.answers.request import Request
from connectionmind.answers.tables import Row, Tabular
from connectionmind.exploration import Frontier, Walk
from connectionmind.graphs.schema import is_reversed
from connectionmind.support.compiled import Array


@dataclass(frozen=True)
class Decision:
    """A list that a round of a walk offered, or an item that was a candidate for the answer."""

    node: str
    """The node whose list it is, or the item, named like `"item:52"`."""
    is_item: bool
    """Whether it is a candidate for the answer rather than a list."""
    source: str | None
    """The node from which it was reached, or `None` for an item without a path."""
    relation: str | None
    """The relation by which it was reached, or `None` for an item without a path."""
    probability: float
    """A list's probability of being chosen first in its round, or an item's score."""
    kept: bool
    """Whether the list was read, or the item is in the answer."""
    follow: str | None = None
    """The relation of the list."""
    reversed: bool = False
    """Whether that relation is followed against its direction."""
    moved: int | None = None
    """By how many places a language model raised the item from where the ranker alone puts it."""


class Exchange(NamedTuple):
    """One turn of a policy that writes its actions as text."""

    prompt: str
    """What it read."""
    reply: str
    """What it wrote."""
    fault: str | None
    """What was wrong with the reply, if the lists had to be chosen in its place."""


class Replay(Tabular, list[list[Decision]]):
    """A walk, as a list that has a list of `Decision` for each round, and one more for the items.

    That last one has the answer's items, followed by up to `k` that come after them. The frame has
    a row for each decision.
    """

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

    route: str = "policy"
    """Which model took the walk: `"policy"` or `"student"`."""
    fallback: str | None = None
    """Why the student took it in the policy's place, if it did."""
    is_served: bool = True
    """Whether this is the user's usual walk: on their own route and budget, with no what-if."""
    turns: Sequence[Exchange] = ()
    """The very text that the policy read and wrote, if it is one that writes its actions."""
    leading: Sequence[list[str]] = ()
    """The names of the top items as they stood after each round."""

    @property
    def _heading(self) -> str:
        return f"The {self.route}'s walk"

    def _rows(self) -> list[Row]:
        return [
            (number, *astuple(decision))
            for number, decisions in enumerate(self, 1)
            for decision in decisions
        ]

    def _labels(self) -> list[str]:
        labels = []
        for offered in self[:-1]:
            read = sum(decision.kept for decision in offered)
            labels.append(f"read {read} of {len(offered)} lists")
        return labels


def replay(request: Request, k: int, route: str) -> Replay:
    """`request` has a finished walk, which the model named by `route` took."""
    walk = request.walk
    names = walk.graph.nodes.names
    restrictions = request.with_repeats(request.restrictions())
    rounds = Replay()
    rounds.turns = [Exchange(turn.prompt, turn.reply, turn.fault) for turn in walk.turns]
    rounds.leading = []
    for count, (offered, chosen, logits) in enumerate(walk.rounds, 1):
        rounds.append(_list_decisions(walk, offered, chosen, logits))
        # A walk does not keep its earlier rankings, so it is taken again up to this round.
        again = Walk(walk.environment, walk.start)
        for earlier in walk.rounds[:count]:
            again.step(earlier.chosen)
        places = ranking(again, restrictions, k).places
        rounds.leading.append([names[item] for item in again.items[places].tolist()])
    rounds.append(_item_decisions(request, restrictions, k, route))
    return rounds


def _list_decisions(
    walk: Walk, offered: Frontier, chosen: Array, logits: Array | None
) -> list[Decision]:
    names = walk.graph.nodes.names
    relations = walk.graph.relations
    sources = walk.steps["source"][offered.actions["step"]]  # [actions]
    is_read = np.isin(np.arange(offered.size), chosen)  # [actions]

    # The softmax of the logits. A policy that gives none shares it evenly among what it read.
    if logits is None:
        odds = is_read.astype(np.float64)
    else:
        odds = np.exp(logits - logits.max(initial=-1e9))
    probabilities = (odds / max(odds.sum(), 1e-9)).astype(float).round(6).tolist()
    return [
        Decision(
            node=names[offered.node[action]],
            is_item=False,
            source=names[sources[action]],
            relation=relations[offered.arrival[action]],
            probability=probabilities[action],
            kept=bool(is_read[action]),
            follow=relations[code],
            reversed=is_reversed(code),
        )
        for action, code in enumerate(offered.relation.tolist())
    ]


def _item_decisions(
    request: Request, restrictions: Restrictions, k: int, route: str
) -> list[Decision]:
    """The request's list, and the next `k` items."""
    walk = request.walk
    listed = items_for(request, k, route)
    taken = {entry.item for entry in listed}
    lower = [entry for entry in items_for(request, 2 * k, route) if entry.item not in taken][:k]
    ranks = ranks_by_evidence(walk, restrictions) if request.options.is_by_score else {}
    by_evidence = {walk.graph.nodes.own_id(item): rank for item, rank in ranks.items()}

    decisions = []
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
        decisions.append(decision)
    return decisions
