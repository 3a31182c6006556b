"""Examples from the label folds, and the environments that they are walked in."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from connectionmind.errors import DataError
from connectionmind.exploration import Budget, Environment, Walk
from connectionmind.exploration.factors import FactorSettings
from connectionmind.policies import AnyPolicy, play
from connectionmind.policies.examples import Example
from connectionmind.support.cache import Cache
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import is_past, share_of
from connectionmind.support.progress import log, track
from connectionmind.training.folds import Fold, label_folds, resolved
from connectionmind.training.graph_source import GraphSource
from connectionmind.training.settings import Settings
from connectionmind.training.tuning import tune_factors

TUNING_USERS, VALIDATION_SHARE, FEWEST_EXAMPLES, WALKS_AT_ONCE = 800, 0.15, 8, 16
ENOUGH_EXAMPLES, MOST_EDGES_HELD = 12_000, 40_000_000
WITH_NEWCOMERS, CUTS_OF_A_NEWCOMER = 6000, 2
FEWEST_VALIDATED = 100
"""Newcomers stand in for users who span a cutoff only up to this many validation examples."""


@dataclass(frozen=True)
class Examples:
    training: list[Example]
    validation: list[Example]
    """Of other users. No model has parameters for a user, so they test it fairly."""
    factor_settings: FactorSettings
    folds: list[Fold]
    """In the order in which they were made."""


def build_examples(
    source: GraphSource, settings: Settings, seed: int, cache: Cache, deadline: float = math.inf
) -> Examples:
    dataset, budget = source.dataset, Budget(settings.budget, settings.depth or 2, settings.width)
    users = dataset.interactions["user"].unique().sort()
    count = max(round(VALIDATION_SHARE * len(users)), 1)
    validators = set(users.gather(np.random.default_rng(seed).permutation(len(users))[:count]))
    training: list[Example] = []
    validation: list[Example] = []
    environments: list[tuple[Fold, Environment]] = []
    factors, tuning_deadline = None, share_of(deadline, 0.3)

    def tuned(fold: Fold) -> FactorSettings:
        learners = (
            pair
            for pair in fold.hidden.items()
            if fold.graph.nodes.own_id(pair[0]) not in validators
        )
        sample = dict(islice(learners, TUNING_USERS)) or fold.hidden
        return FactorSettings(
            **cache.json(
                "tuning", lambda: asdict(tune_factors(fold.graph, sample, seed, tuning_deadline))
            )
        )

    def out_of_time() -> bool:
        return len(training) >= 4 * FEWEST_EXAMPLES and bool(validation) and is_past(deadline)

    folds = label_folds(
        dataset, source.semantic, resolved(settings.predict, dataset), settings.folds, seed
    )
    for number, fold in enumerate(folds, 1):
        log.info(
            "Label fold %d: %s users have hidden interactions", number, f"{len(fold.hidden):,}"
        )
        factors = factors or tuned(fold)
        environment = source.environment(fold.graph, factors, budget)
        environments.append((fold, environment))
        for user, hidden in track(fold.hidden.items(), "starts", len(fold.hidden)):
            validates = fold.graph.nodes.own_id(user) in validators
            examples, room = (
                (validation, settings.validation_examples)
                if validates
                else (training, settings.examples)
            )
            if len(examples) < room and len(environment.start(user).actions):
                examples.append(Example(environment, user, hidden))
            if out_of_time():
                break
        if out_of_time() or len(training) >= _wanted(settings, [fold for fold, _ in environments]):
            break
    if (
        training and not validation
    ):  # in a small log, none of those who were drawn may have had anything hidden
        user = training[-1].user
        validation = [example for example in training if example.user == user]
        training = [example for example in training if example.user != user]

    if (room := min(settings.examples, WITH_NEWCOMERS) - len(training)) > 0 and not out_of_time():
        training += islice(
            _of_newcomers(environments, lambda user: user not in validators, seed), room
        )
    if (room := min(FEWEST_VALIDATED, settings.validation_examples) - len(validation)) > 0:
        validation += islice(
            _of_newcomers(environments, lambda user: user in validators, seed), room
        )
    if factors is None or len(training) < FEWEST_EXAMPLES or not validation:
        raise too_little_data(f"{len(training)} training examples")
    random = np.random.default_rng(seed)
    shuffled = (
        [examples[n] for n in random.permutation(len(examples))]
        for examples in (training, validation)
    )
    return Examples(next(shuffled), next(shuffled), factors, [fold for fold, _ in environments])


def _wanted(settings: Settings, folds: Sequence[Fold]) -> int:
    """With fewer examples, another fold is made. Many pay only where each has one label, and a fold takes memory."""
    has_room = sum(len(fold.graph.stored.target) for fold in folds) < MOST_EDGES_HELD
    has_one_label = all(len(items) == 1 for items in folds[0].hidden.values())
    return (
        settings.examples if has_room and has_one_label else min(settings.examples, ENOUGH_EXAMPLES)
    )


def _of_newcomers(
    environments: Sequence[tuple[Fold, Environment]], is_wanted: Callable[[str], bool], seed: int
) -> Iterator[Example]:
    """For a log in which few users span a cutoff. One who came after it is a visitor with most of their likes.

    Those are drawn at random: in their true order they would teach what follows within one sitting, and not much later.
    """
    random = np.random.default_rng(seed)
    for _ in range(CUTS_OF_A_NEWCOMER):
        for fold, environment in environments:
            graph = fold.graph
            for user, likes in fold.newcomers.items():
                if is_wanted(graph.nodes.own_id(user)):
                    items = random.permutation(likes)
                    cut = random.integers(len(items) // 2, len(items))
                    visited = environment.having(graph=graph.with_visitor(items[:cut].tolist()))
                    if len(visited.start(graph.nodes.visitor).actions):
                        yield Example(visited, graph.nodes.visitor, items[cut:])


def too_little_data(found: str) -> DataError:
    return DataError(
        f"too little data to train: hiding part of the log gave {found}, and training takes {FEWEST_EXAMPLES}. "
        "It takes users who like several items, and items that several users like"
    )


def walked(
    policy: AnyPolicy,
    examples: Sequence[Example],
    random: np.random.Generator | None = None,
    deadline: float = math.inf,
) -> Iterator[tuple[Example, Walk]]:
    """The policy's finished walks, on as many of the examples as there is time for, and on a few at least."""
    for start in track(
        range(0, len(examples), WALKS_AT_ONCE),
        "batches of walks",
        math.ceil(len(examples) / WALKS_AT_ONCE),
    ):
        if start > 4 * FEWEST_EXAMPLES and is_past(deadline):
            return
        batch = examples[start : start + WALKS_AT_ONCE]
        yield from zip(
            batch, play(policy, [example.reset() for example in batch], random), strict=True
        )


def scores_of(policy: AnyPolicy, examples: Sequence[Example], deadline: float = math.inf) -> Array:
    """Each example's NDCG@10."""
    return np.array(
        [example.ndcg(walk) for example, walk in walked(policy, examples, deadline=deadline)]
    )


def changed(examples: Sequence[Example], **changes: Any) -> list[Example]:
    """The examples, with another `ranker` or `budget` in their environments."""
    environments = {
        each: each.having(**changes) for each in {example.environment for example in examples}
    }
    return [replace(example, environment=environments[example.environment]) for example in examples]
