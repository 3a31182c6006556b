"""What the language model is pretrained on: each user's likes as a sentence, cut into windows."""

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
"""How many items are sampled for a batch's softmax. One that comes up twice is kept once."""


class Batch(NamedTuple):
    """Some windows, in which items are graph numbers."""

    inputs: Array
    """[windows, positions]"""
    targets: Array
    """[windows, positions] the item to predict at each position; NONE after a window's end."""
    negatives: Array
    """[negatives] the items that every target is told apart from."""
    log_chances: Array
    """[negatives] the log of the chance that each had of being sampled."""
    is_ruled_out: Array
    """[windows, positions, negatives] those that are no wrong answer there.

    They are the target itself, and what the user already has, which is never recommended.
    """


class _Windows(NamedTuple):
    """Parts of sentences. Each field is [windows], and a place counts among all the likes."""

    firsts: Array
    """The place of its first input."""
    lengths: Array
    sentence_starts: Array
    sentence_ends: Array

    def take(self, rows: Array) -> _Windows:
        return _Windows(*(field[rows] for field in self))


@dataclass(frozen=True, eq=False)
class Sentences:
    """All the likes in a row. One user's lie together, oldest first."""

    users: Array
    """[likes]"""
    items: Array
    """[likes]"""
    ahead: int | None
    """A position's target is one of so many items after it.

    With None the order means nothing: each epoch shuffles it, and the target is the next item.
    """

    @classmethod
    def of(cls, graph: Graph, ahead: int | None, most: int, seed: int) -> Sentences:
        """Of a sample of the users, if together they have more than `most` likes."""
        users = np.random.default_rng(seed).permutation(graph.of_kind(Kind.USER))
        like_counts = graph.degrees(users)
        likes_before = like_counts.cumsum(dtype=np.int64) - like_counts
        users = users[likes_before < most]

        owners = []
        items = []
        for start in range(0, len(users), USERS_AT_ONCE):
            rows, likes = graph.follow(users[start : start + USERS_AT_ONCE], Relation.INTERACTED)
            # By user and then by time. Of two likes at one time the stronger is last, as in a walk.
            weakest_first = -np.arange(len(rows))
            order = np.lexsort((weakest_first, likes.time, rows))
            owners.append(likes.source[order])
            items.append(likes.target[order])
        return cls(np.concatenate(owners), np.concatenate(items), ahead)

    def changed(self, added: dict[int, Array], removed: dict[int, Array]) -> Sentences:
        """With and without some users' items, for sentences whose order means nothing."""
        keys = (self.users.astype(np.int64) << 32) | self.items
        keys = np.union1d(keys, _pair_keys(added))
        keys = np.setdiff1d(keys, _pair_keys(removed), assume_unique=True)
        return replace(self, users=as_nodes(keys >> 32), items=as_nodes(keys & 0xFFFFFFFF))

    @property
    def likes_per_item(self) -> float:
        liked_items = int(np.count_nonzero(self._like_counts))
        return len(self.items) / max(liked_items, 1)

    @property
    def predictions(self) -> int:
        """In one epoch: every like but each user's first."""
        return len(self.items) - len(self._starts)

    def batches(self, window: int, size: int, random: np.random.Generator) -> Iterator[Batch]:
        """Without end. Each has about `size` positions, in windows of at most `window`."""
        while True:
            yield from self._epoch(window, size, random)

    @cached_property
    def _starts(self) -> Array:
        """[sentences] the place of each one's first like."""
        return np.flatnonzero(np.diff(self.users, prepend=NONE))

    @cached_property
    def _like_counts(self) -> Array:
        """By graph number."""
        return np.bincount(self.items)

    def _epoch(self, window: int, size: int, random: np.random.Generator) -> Iterator[Batch]:
        starts = self._starts
        ends = np.append(starts[1:], len(self.items))
        items = self.items
        if self.ahead is None:
            # A key below 1 shuffles the likes within each sentence, and keeps the sentences apart.
            keys = np.repeat(starts, ends - starts) + random.random(len(items))
            items = items[np.argsort(keys)]
        windows = _cut_into_windows(starts, ends, window, random)

        # Windows of like length go together, so that little is padding.
        lengths = windows.lengths
        shortest_first = np.argsort(lengths + random.random(len(lengths)))
        batch_numbers = lengths[shortest_first].cumsum() // size
        groups = np.split(shortest_first, np.flatnonzero(np.diff(batch_numbers)) + 1)
        for number in random.permutation(len(groups)):
            yield self._batch(items, windows.take(groups[number]), random)

    def _batch(self, items: Array, windows: _Windows, random: np.random.Generator) -> Batch:
        positions = np.arange(windows.lengths.max())
        lengths = windows.lengths[:, None]
        # [windows, positions]. A short window is padded by repeating its last input.
        places = windows.firsts[:, None] + np.minimum(positions, lengths - 1)

        likes_after = windows.sentence_ends[:, None] - 1 - places
        possible_targets = np.minimum(likes_after, self.ahead or 1)
        targets = items[places + 1 + random.integers(possible_targets)]
        targets[positions >= lengths] = NONE

        negatives, log_chances = self._negatives(random)
        window_ends = windows.firsts + windows.lengths
        liked_at = _places_in_spans(items, windows.sentence_starts, window_ends, negatives)
        is_liked_already = liked_at[:, None, :] <= places[:, :, None]
        is_target = negatives == targets[:, :, None]
        return Batch(items[places], targets, negatives, log_chances, is_liked_already | is_target)

    def _negatives(self, random: np.random.Generator) -> tuple[Array, Array]:
        """Items in proportion to √likes, and the log of the chance that each had.

        This is systematic sampling. The items lie along a line, each as long as its weight, and
        points at even steps pick them. Such a sample varies less than independent draws.
        """
        ends = self._sampling_ends
        total_weight = ends[-1]
        points = (random.random() + np.arange(NEGATIVES)) * (total_weight / NEGATIVES)
        picked = ends.searchsorted(points, "right").clip(max=len(ends) - 1)
        negatives = np.unique(picked)
        weights = np.sqrt(self._like_counts[negatives])
        chances = np.minimum(weights * NEGATIVES / total_weight, 1)
        return as_nodes(negatives), np.log(chances).astype(np.float32)

    @cached_property
    def _sampling_ends(self) -> Array:
        return np.sqrt(self._like_counts).cumsum()


def _cut_into_windows(
    starts: Array, ends: Array, window: int, random: np.random.Generator
) -> _Windows:
    """A long sentence's first window is shortened at random, so that each epoch cuts elsewhere."""
    # Each of these is [sentences].
    input_counts = ends - starts - 1  # the last like is only a target
    shifts = random.integers(window, size=len(starts))
    shifts[input_counts <= window] = 0
    window_counts = (input_counts + shifts + window - 1) // window
    windows_before = window_counts.cumsum() - window_counts

    # Each of these is [windows].
    sentence = np.repeat(np.arange(len(starts)), window_counts)
    number_in_sentence = np.arange(len(sentence)) - windows_before[sentence]
    cuts = starts[sentence] + number_in_sentence * window - shifts[sentence]
    firsts = np.maximum(cuts, starts[sentence])
    window_ends = np.minimum(cuts + window, ends[sentence] - 1)
    return _Windows(firsts, window_ends - firsts, starts[sentence], ends[sentence])


def _pair_keys(items_by_user: dict[int, Array]) -> Array:
    """One int64 for each distinct pair, with the user in its high half and the item in its low."""
    keys = [(user << 32) | items.astype(np.int64) for user, items in items_by_user.items()]
    return np.unique(np.concatenate([np.empty(0, np.int64), *keys]))


@compiled
def _places_in_spans(items: Array, starts: Array, ends: Array, wanted: Array) -> Array:
    """[spans, wanted] where in `items` each span has each wanted item, or UNCAPPED if nowhere."""
    columns = table_of(wanted)
    places = np.full((len(starts), len(wanted)), UNCAPPED, np.int32)
    for row in range(len(starts)):
        for place in range(starts[row], ends[row]):
            column = columns[slot_of(columns, items[place]), 1]
            if column != NONE:
                places[row, column] = place
    return places
