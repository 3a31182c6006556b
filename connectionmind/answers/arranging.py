"""A list as a product wants it: with boosts, variety, pinned items and slots for new ones, over any ranker's order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from connectionmind.answers.caps import Caps
from connectionmind.answers.listing import recommendations
from connectionmind.answers.new_items import suited_new_items
from connectionmind.answers.reasons import LONGEST_REASON
from connectionmind.answers.request import Request
from connectionmind.answers.results import Recommendation
from connectionmind.exploration import Walk
from connectionmind.support.compiled import Array

POOL = 100
"""Boosts and variety reorder so many of the best items. It does not depend on k, so that pages agree."""
LIKENESS_COST = 4.0
"""In the logarithm of the score: what an item loses for being just like an earlier one, at a diversity of a half."""

Ranked = Callable[[Request, int], list[Recommendation]]


def arranged(request: Request, ranked: Ranked, k: int) -> list[Recommendation]:
    options = request.options
    walk = request.walk
    listed = ranked(request, max(k, POOL))
    pool, rest = listed[:POOL], listed[POOL:]
    if options.boosts:
        pool = _boosted(request, ranked, pool)
    if options.diversity:
        pool = _varied(walk, pool, options.diversity)

    restrictions = request.restrictions()
    pinned = {place: _marked(walk, entry, "pinned") for place, entry in _pinned(request).items()}
    new = []
    if options.new_share:
        new = [
            _marked(walk, entry, "new_item")
            for entry in suited_new_items(walk, restrictions, max(k, POOL))
        ]

    everything = [*pinned.values(), *new, *pool, *rest]
    caps = Caps(restrictions.caps, request.state.attributes, _numbers(walk, everything))
    taken = {entry.item for entry in pinned.values()}
    for item in _numbers(walk, list(pinned.values())).tolist():
        caps.take(item)

    def fitting(entries: Sequence[Recommendation]) -> Iterator[Recommendation]:
        for entry, item in zip(entries, _numbers(walk, entries).tolist(), strict=True):
            if entry.item not in taken and caps.take(item):
                taken.add(entry.item)
                yield entry

    usual_items = fitting([*pool, *rest])
    new_items = fitting(new)
    filled: list[Recommendation] = []
    new_slots = 0
    for place in range(1, k + 1):
        entry = pinned.pop(place, None)
        if entry is None and new_slots < int(round(place * options.new_share, 9)):
            new_slots += 1
            entry = next(new_items, None)
        entry = entry or next(usual_items, None)
        if entry is None:  # the list ends before their places
            return [*filled, *(pinned[later] for later in sorted(pinned))][:k]
        filled.append(entry)
    return filled


def _boosted(request: Request, ranked: Ranked, pool: list[Recommendation]) -> list[Recommendation]:
    """Each score is multiplied by its item's factor."""
    options = request.options
    scored = [entry for entry in pool if entry.score > 0]
    missing = options.boosts.keys() - {entry.item for entry in pool}
    if options.only is not None:
        missing &= set(options.only_ids)
    if missing and scored:
        # A score is a share among those that were ranked, so the others are ranked beside one whose score is known.
        anchor = scored[-1]
        asked = request.having(
            options=replace(options, only=[anchor.item, *sorted(missing)], cap=())
        )
        others = {entry.item: entry for entry in ranked(asked, len(missing) + 1)}
        if scale := others.pop(anchor.item, anchor).score:
            pool = [
                *pool,
                *(
                    entry.having(score=entry.score * anchor.score / scale)
                    for entry in others.values()
                ),
            ]

    def with_factor(entry: Recommendation) -> Recommendation:
        factor = options.boosts.get(entry.item, 1)
        entry = entry.having(score=round(entry.score * factor, 6))
        return _marked(request.walk, entry, "boosted") if factor > 1 else entry

    return sorted(map(with_factor, pool), key=lambda entry: (entry.matches is False, -entry.score))


def _varied(walk: Walk, pool: list[Recommendation], diversity: float) -> list[Recommendation]:
    """Maximal marginal relevance: each place goes to the item with the highest

    (1 - diversity) · log score - diversity · LIKENESS_COST · its highest cosine with an earlier item.

    The cosines are of the items' ALS factors. A query's matches stay before its suggestions.
    """
    stand_ins = walk.graph.records(_numbers(walk, pool))["stand_in"]
    factors = walk.environment.factors.of(stand_ins - walk.graph.first_item)
    directions = factors / (np.linalg.norm(factors, axis=1, keepdims=True) + 1e-9)
    cosines = directions @ directions.T
    relevance = (1 - diversity) * np.log([entry.score + 1e-9 for entry in pool])
    relevance -= 1000 * np.array([entry.matches is False or not entry.score for entry in pool])
    likeness = np.zeros(len(pool))
    order = []
    for _ in pool:
        best = int(np.argmax(relevance - diversity * LIKENESS_COST * likeness))
        order.append(best)
        relevance[best] = -np.inf
        likeness = np.maximum(likeness, cosines[best])
    return [pool[place] for place in order]


def _pinned(request: Request) -> dict[int, Recommendation]:
    """By place. A pin does not override a filter, or anything else that bars an item."""
    walk = request.walk
    pins = request.options.pins
    restrictions = request.restrictions()
    items = np.array(walk.graph.nodes.known("item", list(pins)), np.int32)
    items = items[restrictions.allows(walk.graph, walk.user, items)]
    if not len(items):
        return {}
    entries = recommendations(
        walk, replace(restrictions, only=tuple(items.tolist()), caps={}), len(items), "pin"
    )
    return {pins[entry.item]: entry.having(score=0.0) for entry in entries}


def _marked(walk: Walk, entry: Recommendation, word: str) -> Recommendation:
    """Its reason begins with why it has this place. What its paths say follows, if they say anything."""
    wording = walk.environment.wording
    cause = wording.say(word)
    both = wording.say("two_sentences", first=cause, second=entry.reason)
    if any(entry.shareable) and len(both) <= LONGEST_REASON:
        return entry.having(reason=both)
    return entry.having(reason=cause, named=[])


def _numbers(walk: Walk, entries: Sequence[Recommendation]) -> Array:
    return np.array(walk.graph.nodes.known("item", [entry.item for entry in entries]), np.int32)
