"""Which examples may teach and test the graph language model, and which likes it may then be pretrained on.

It has a vector for each item, and so would remember a hidden like that it had read. Its gate would learn to trust it
too far, and validation would agree.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from connectionmind.datasets.schema import Predict
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind
from connectionmind.policies.examples import Example
from connectionmind.policies.graph.sentences import Sentences
from connectionmind.support.compiled import Array
from connectionmind.training.examples import Examples
from connectionmind.training.folds import Fold

MOST_WITHHELD = 0.2
"""Of the likes, beyond those that the first fold or validation hides."""
AHEAD: dict[Predict | None, int | None] = {"next": 1, "later": 20, "rest": 20, "any": None}
"""Of `Sentences`, so that pretraining asks what the labels do."""


class Lessons(NamedTuple):
    training: list[Example]
    validation: list[Example]
    sentences: Sentences
    """They hold no hidden item of those examples."""
    graph: Graph
    """The fold's that spells their items."""


def lessons_of(examples: Examples, predict: Predict | None, most_likes: int, seed: int) -> Lessons:
    if AHEAD[predict] is None:
        return _of_some_users(examples, most_likes, seed)

    # Each fold hides all that the one before it did, so the last of the folds that are used has the sentences.
    folds = examples.folds
    used = sum(_likes(fold) >= (1 - MOST_WITHHELD) * _likes(folds[0]) for fold in folds)
    while used > 1 and not _in_folds(examples.validation, folds[used - 1 : used]):
        used -= 1
    while not (
        _in_folds(examples.training, folds[:used]) and _in_folds(examples.validation, folds[:used])
    ):
        used += 1
    graph = folds[used - 1].graph
    training = _in_folds(examples.training, folds[:used])
    validation = _in_folds(examples.validation, folds[:used])
    return Lessons(
        training, validation, Sentences.of(graph, AHEAD[predict], most_likes, seed), graph
    )


def _of_some_users(examples: Examples, most_likes: int, seed: int) -> Lessons:
    """Together, such folds hide every like. So only some users' examples are used, and the others' likes are read."""
    first = examples.folds[0]
    room = MOST_WITHHELD * _likes(first)
    users = set()
    for user, items in _hidden_by_user(examples.training).items():
        users.add(user)
        room -= len(items)
        if room < 0:
            break
    training = [example for example in examples.training if example.user in users]
    withheld = _hidden_by_user([*training, *examples.validation])
    sentences = Sentences.of(first.graph, None, most_likes, seed).changed(
        added=first.hidden, removed=withheld
    )
    return Lessons(training, examples.validation, sentences, first.graph)


def _likes(fold: Fold) -> float:
    return float(fold.graph.degrees(fold.graph.of_kind(Kind.ITEM)).sum(dtype=np.float64))


def _in_folds(examples: Sequence[Example], folds: Sequence[Fold]) -> list[Example]:
    """A visitor's graph shares its fold's stored edges."""
    stored = {id(fold.graph.stored) for fold in folds}
    return [example for example in examples if id(example.environment.graph.stored) in stored]


def _hidden_by_user(examples: Iterable[Example]) -> dict[int, Array]:
    hidden = defaultdict(list)
    for example in examples:
        hidden[example.user].append(example.hidden)
    return {user: np.unique(np.concatenate(items)) for user, items in hidden.items()}
