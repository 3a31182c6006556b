"""Which examples teach and test the graph language model, and which likes it is pretrained on.

The two must not overlap. The model has a vector for each item, and so would remember a hidden like
that it had read. Its gate would learn to trust it too far, and validation would agree.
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
"""The share of the likes that pretraining may lose, beyond the first fold's and validation's."""
ITEMS_AHEAD: dict[Predict | None, int | None] = {"next": 1, "later": 20, "rest": 20, "any": None}
"""How far ahead pretraining's targets may lie, so that it asks what the labels ask."""


class Lessons(NamedTuple):
    training: list[Example]
    validation: list[Example]
    sentences: Sentences
    """They hold no hidden item of those examples."""
    graph: Graph
    """The graph of the fold that they come from, which gives their items' words."""


def lessons_of(examples: Examples, predict: Predict | None, most_likes: int, seed: int) -> Lessons:
    ahead = ITEMS_AHEAD[predict]
    if ahead is None:
        return _of_some_users(examples, most_likes, seed)

    # Each fold hides all that the one before it did, so the last fold used gives the sentences.
    folds = _first_folds(examples)
    graph = folds[-1].graph
    training = _in_folds(examples.training, folds)
    validation = _in_folds(examples.validation, folds)
    return Lessons(training, validation, Sentences.of(graph, ahead, most_likes, seed), graph)


def _first_folds(examples: Examples) -> list[Fold]:
    """Those that withhold few enough likes, and more if these lack either kind of example."""
    folds = examples.folds
    fewest_likes = (1 - MOST_WITHHELD) * _likes(folds[0])
    count = sum(_likes(fold) >= fewest_likes for fold in folds)

    # A last fold without validation examples is not worth the likes that it withholds.
    while count > 1 and not _in_folds(examples.validation, folds[count - 1 : count]):
        count -= 1

    def has_both_kinds(used: list[Fold]) -> bool:
        return bool(_in_folds(examples.training, used) and _in_folds(examples.validation, used))

    while not has_both_kinds(folds[:count]):
        count += 1
    return folds[:count]


def _of_some_users(examples: Examples, most_likes: int, seed: int) -> Lessons:
    """For folds that hide random likes, and so between them hide every like.

    Only some users' examples are used, and pretraining reads all the likes but their hidden ones.
    """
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
    sentences = Sentences.of(first.graph, None, most_likes, seed)
    sentences = sentences.changed(added=first.hidden, removed=withheld)
    return Lessons(training, examples.validation, sentences, first.graph)


def _likes(fold: Fold) -> float:
    items = fold.graph.of_kind(Kind.ITEM)
    return float(fold.graph.degrees(items).sum(dtype=np.float64))


def _in_folds(examples: Sequence[Example], folds: Sequence[Fold]) -> list[Example]:
    """A fold is known by its stored edges, which a visitor's graph shares."""
    stored = {id(fold.graph.stored) for fold in folds}
    return [example for example in examples if id(example.environment.graph.stored) in stored]


def _hidden_by_user(examples: Iterable[Example]) -> dict[int, Array]:
    hidden = defaultdict(list)
    for example in examples:
        hidden[example.user].append(example.hidden)
    return {user: np.unique(np.concatenate(items)) for user, items in hidden.items()}
