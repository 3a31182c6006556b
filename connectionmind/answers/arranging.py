"""Rearranging any ranker's list, with boosts, diversity, pinned items and places for new ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from connectionmind.answers.caps import Caps
from connectionmind.answers.listing import numbers_of, recommendations
from connectionmind.answers.new_items import suited_new_items
from connectionmind.answers.reasons import LONGEST_REASON
from connectionmind.answers.request import Request
from connectionmind.answers.results import Recommendation
from connectionmind.exploration import Walk

POOL_SIZE = 100
"""Boosts and diversity reorder so many items. It does not depend on k, so that pages agree."""
LIKENESS_COST = 4.0
"""At a diversity of 0.5, what an item's log score loses if it is just like an earlier item."""
DEMOTION = 1000
"""It is so large that an item which loses it comes after all that do not."""

Ranked = Callable[[Request, int], list[Recommendation]]
"""Gives a request's best items, by score alone."""


def arranged(request: Request, ranked: Ranked, k: int) -> list[Recommendation]:
    options = request.options
    walk = request.walk
    depth = max(k, POOL_SIZE)
    listed = ranked(request, depth)
    pool = listed[:POOL_SIZE]
    if options.boosts:
        pool = _boosted(request, ranked, pool)
    if options.diversity:
        pool = _varied(walk, pool, options.diversity)
    usual = [*pool, *listed[POOL_SIZE:]]

    restrictions = request.restrictions()
    pinned = {place: _marked(walk, entry, "pinned") for place, entry in _pinned(request).items()}
    new = []
    if options.new_share:
        suited = suited_new_items(walk, restrictions, depth)
        new = [_marked(walk, entry, "new_item") for entry in suited]

    # Pinned items count towards the caps, but no cap keeps them out.
    everything = [*pinned.values(), *new, *usual]
    caps = Caps(restrictions.caps, request.state.attributes, numbers_of(walk, everything))
    taken = {entry.item for entry in pinned.values()}
    for item in numbers_of(walk, list(pinned.values())).tolist():
        caps.take(item)

    def fitting(entries: Sequence[Recommendation]) -> Iterator[Recommendation]:
        """It is lazy, so that an item counts towards the caps only once it gets a place."""
        for entry, item in zip(entries, numbers_of(walk, entries).tolist(), strict=True):
            if entry.item not in taken and caps.take(item):
                taken.add(entry.item)
                yield entry

    return _merged(pinned, fitting(new), fitting(usual), options.new_share, k)


def _merged(
    pinned: dict[int, Recommendation],
    new: Iterator[Recommendation],
    usual: Iterator[Recommendation],
    new_share: float,
    k: int,
) -> list[Recommendation]:
    """Each place goes to its pinned item, or to a new item if one is due, or to a usual one."""
    filled: list[Recommendation] = []
    new_places = 0
    for place in range(1, k + 1):
        entry = pinned.get(place)
        new_places_due = int(round(place * new_share, 9))  # 100 · 0.29 is just under 29 in floats
        if entry is None and new_places < new_places_due:
            new_places += 1
            entry = next(new, None)
        entry = entry or next(usual, None)
        if entry is None:
            # The other items have run out, so those pinned to later places move up.
            rest = [pinned[later] for later in sorted(pinned) if later > place]
            return [*filled, *rest][:k]
        filled.append(entry)
    return filled


def _boosted(request: Request, ranked: Ranked, pool: list[Recommendation]) -> list[Recommendation]:
    """Each score is multiplied by its item's factor. A query's matches stay first."""
    boosted = []
    for entry in [*pool, *_boosted_from_outside(request, ranked, pool)]:
        factor = request.options.boosts.get(entry.item, 1)
        entry = entry.having(score=round(entry.score * factor, 6))
        boosted.append(_marked(request.walk, entry, "boosted") if factor > 1 else entry)
    return sorted(boosted, key=lambda entry: (entry.matches is False, -entry.score))


def _boosted_from_outside(
    request: Request, ranked: Ranked, pool: list[Recommendation]
) -> list[Recommendation]:
    """The boosted items that the pool lacks, with scores on the pool's scale.

    A score is a share among the items that were ranked together. So these are ranked beside one
    item of the pool, the anchor, whose two scores give the ratio between the scales.
    """
    options = request.options
    scored = [entry for entry in pool if entry.score > 0]
    missing = options.boosts.keys() - {entry.item for entry in pool}
    if options.only is not None:
        missing &= set(options.only_ids)
    if not missing or not scored:
        return []

    anchor = scored[-1]
    only_these = replace(options, only=[anchor.item, *sorted(missing)], cap=())
    together = ranked(request.having(options=only_these), len(missing) + 1)
    others = {entry.item: entry for entry in together}
    scale = others.pop(anchor.item, anchor).score
    if not scale:
        return []
    return [entry.having(score=entry.score * anchor.score / scale) for entry in others.values()]


def _varied(walk: Walk, pool: list[Recommendation], diversity: float) -> list[Recommendation]:
    """Maximal marginal relevance: each place goes to the item with the highest

        (1 - diversity) · log score - diversity · LIKENESS_COST · likeness.

    Its likeness is the highest cosine of its ALS factors with an earlier item's. A query's matches
    stay before its suggestions.
    """
    # A posted item has no factors, and borrows those of its stand-in.
    stand_ins = walk.graph.records(numbers_of(walk, pool))["stand_in"]
    factors = walk.environment.factors.of(stand_ins - walk.graph.first_item)  # [pool, factors]
    directions = factors / (np.linalg.norm(factors, axis=1, keepdims=True) + 1e-9)
    cosines = directions @ directions.T  # [pool, pool]

    relevance = (1 - diversity) * np.log([entry.score + 1e-9 for entry in pool])  # [pool]
    comes_last = [entry.matches is False or not entry.score for entry in pool]
    relevance[np.array(comes_last, bool)] -= DEMOTION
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
    only_these = replace(restrictions, only=tuple(items.tolist()), caps={})
    entries = recommendations(walk, only_these, len(items), "pin")
    return {pins[entry.item]: entry.having(score=0.0) for entry in entries}


def _marked(walk: Walk, entry: Recommendation, word: str) -> Recommendation:
    """Begins the reason with why the item has this place. What its paths say follows if it fits."""
    wording = walk.environment.wording
    cause = wording.say(word)
    both = wording.say("two_sentences", first=cause, second=entry.reason)
    if any(entry.shareable) and len(both) <= LONGEST_REASON:
        return entry.having(reason=both)
    return entry.having(reason=cause, named=[])
