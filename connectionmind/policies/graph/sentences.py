"""What the language model is pretrained on: each user's likes as a sentence, cut into windows and batched."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import UNCAPPED, Kind, Relation
from connectionmind.support.arrays import NONE, as_nodes, slot_of, table_of
from connectionmind.support.compiled import Array, compiled

USERS_AT_ONCE = 20_000
NEGATIVES = 384


class Batch(NamedTuple):
    """Items are graph numbers."""

    inputs: Array
    """[windows, positions]"""
    targets: Array
    """[windows, positions]; NONE after a window's end."""
    negatives: Array
    """The items that every target is told apart from."""
    log_chances: Array
    """[negatives] of each being among them."""
    is_ruled_out: Array
    """[windows, positions, negatives] the target itself, and what the user already has: no answer would offer that."""


@dataclass(frozen=True, eq=False)
class Sentences:
    """One user's likes lie together, oldest first."""

    users: Array
    items: Array
    ahead: int | None
    """A position's target is one of so many items after it. With None their order means nothing, and is shuffled."""

    @classmethod
    def of(cls, graph: Graph, ahead: int | None, most: int, seed: int) -> Sentences:
        """Of a sample of the users, if they have more than `most` likes."""
        users = np.random.default_rng(seed).permutation(graph.of_kind(Kind.USER))
        likes_before = graph.degrees(users).cumsum(dtype=np.int64) - graph.degrees(users)
        users = users[likes_before < most]
        owners, items = [], []
        for start in range(0, len(users), USERS_AT_ONCE):
            row, likes = graph.follow(users[start : start + USERS_AT_ONCE], Relation.INTERACTED)
            # Of two likes at one time, a walk takes the stronger for the later.
            order = np.lexsort((-np.arange(len(row)), likes.time, row))
            owners.append(likes.source[order])
            items.append(likes.target[order])
        return cls(np.concatenate(owners), np.concatenate(items), ahead)

    def changed(self, added: dict[int, Array], removed: dict[int, Array]) -> Sentences:
        """With and without some users' items, for sentences whose order means nothing."""
        keys = np.union1d(self.users.astype(np.int64) << 32 | self.items, _keys(added))
        keys = np.setdiff1d(keys, _keys(removed), assume_unique=True)
        return replace(self, users=as_nodes(keys >> 32), items=as_nodes(keys & 0xFFFFFFFF))

    @property
    def likes_per_item(self) -> float:
        return len(self.items) / max(int(np.count_nonzero(self._likes)), 1)

    @property
    def predictions(self) -> int:
        """In one pass: every like but each user's first."""
        return len(self.items) - len(self._starts)

    def batches(self, window: int, size: int, random: np.random.Generator) -> Iterator[Batch]:
        """Without end. Each has about `size` positions."""
        while True:
            yield from self._epoch(window, size, random)

    @cached_property
    def _starts(self) -> Array:
        return np.flatnonzero(np.diff(self.users, prepend=NONE))

    @cached_property
    def _likes(self) -> Array:
        """By graph number."""
        return np.bincount(self.items)

    def _epoch(self, window: int, size: int, random: np.random.Generator) -> Iterator[Batch]:
        starts = self._starts
        ends = np.append(starts[1:], len(self.items))
        items = self.items
        if self.ahead is None:
            items = items[np.argsort(np.repeat(starts, ends - starts) + random.random(len(items)))]

        # A long sentence is cut at other places in each epoch. Its last item is a target only.
        inputs = ends - starts - 1
        offsets = random.integers(window, size=len(starts)) * (inputs > window)
        counts = -(-(inputs + offsets) // window)
        sentence = np.repeat(np.arange(len(starts)), counts)
        nth = np.arange(len(sentence)) - np.repeat(counts.cumsum() - counts, counts)
        cuts = starts[sentence] + nth * window - offsets[sentence]
        firsts = np.maximum(cuts, starts[sentence])
        lengths = np.minimum(cuts + window, ends[sentence] - 1) - firsts

        # Windows of like length go together, so that little is padding.
        order = np.argsort(lengths + random.random(len(lengths)))
        groups = np.split(order, np.flatnonzero(np.diff(lengths[order].cumsum() // size)) + 1)
        for number in random.permutation(len(groups)):
            rows = groups[number]
            own = sentence[rows]
            yield self._batch(items, starts[own], firsts[rows], lengths[rows], ends[own], random)

    def _batch(
        self,
        items: Array,
        starts: Array,
        firsts: Array,
        lengths: Array,
        ends: Array,
        random: np.random.Generator,
    ) -> Batch:
        """Of windows that begin at `firsts`, in sentences that lie from `starts` to `ends`."""
        positions = np.arange(lengths.max())
        places = firsts[:, None] + np.minimum(positions, lengths[:, None] - 1)
        following = np.minimum(ends[:, None] - 1 - places, self.ahead or 1)
        targets = items[places + 1 + random.integers(following)]
        targets[positions >= lengths[:, None]] = NONE

        negatives, log_chances = self._negatives(random)
        liked_at = _places_in_sentences(items, starts, firsts + lengths, negatives)
        is_ruled_out = (liked_at[:, None, :] <= places[:, :, None]) | (
            negatives == targets[:, :, None]
        )
        return Batch(items[places], targets, negatives, log_chances, is_ruled_out)

    def _negatives(self, random: np.random.Generator) -> tuple[Array, Array]:
        """In proportion to √likes, at even steps through the items, so that the sample varies little."""
        ends = self._sampling_ends
        points = (random.random() + np.arange(NEGATIVES)) * (ends[-1] / NEGATIVES)
        negatives = np.unique(ends.searchsorted(points, "right").clip(max=len(ends) - 1))
        chances = np.minimum(np.sqrt(self._likes[negatives]) * NEGATIVES / ends[-1], 1)
        return as_nodes(negatives), np.log(chances).astype(np.float32)

    @cached_property
    def _sampling_ends(self) -> Array:
        return np.sqrt(self._likes).cumsum()


def _keys(items_by_user: dict[int, Array]) -> Array:
    keys = [user << 32 | items.astype(np.int64) for user, items in items_by_user.items()]
    return np.unique(np.concatenate([np.empty(0, np.int64), *keys]))


@compiled
def _places_in_sentences(items: Array, starts: Array, ends: Array, wanted: Array) -> Array:
    """[spans, wanted] where in `items` each span has each wanted item, or UNCAPPED."""
    columns = table_of(wanted)
    places = np.full((len(starts), len(wanted)), UNCAPPED, np.int32)
    for row in range(len(starts)):
        for place in range(starts[row], ends[row]):
            column = columns[slot_of(columns, items[place]), 1]
            if column != NONE:
                places[row, column] = place
    return places
