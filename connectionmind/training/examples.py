"""Examples from the label folds, and the environments that they are walked in."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice

import numpy as np

from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import DataError
from connectionmind.exploration import Budget, Environment, Ranker, Walk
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

VALIDATION_SHARE = 0.15
"""The share of the users whose examples are kept for validation."""
TUNING_USERS = 800
FEWEST_EXAMPLES = 8
"""Training refuses to go on with fewer."""
EXAMPLES_DESPITE_DEADLINE = 4 * FEWEST_EXAMPLES
"""This many are built and walked even if the time is up."""
ENOUGH_EXAMPLES = 12_000
"""No further fold is made beyond this many, unless each example has a single label."""
MOST_EDGES_HELD = 40_000_000
"""Nor is one made beyond ENOUGH_EXAMPLES if the folds' graphs have this many edges together."""
WALKS_AT_ONCE = 16

# Where few users have likes on both sides of a cutoff, newcomers make up these numbers of examples.
TRAINING_WITH_NEWCOMERS = 6000
VALIDATION_WITH_NEWCOMERS = 100
EXAMPLES_PER_NEWCOMER = 2


@dataclass(frozen=True)
class Examples:
    training: list[Example]
    validation: list[Example]
    """Other users' examples. No model has parameters for a user, so they test it fairly."""
    factor_settings: FactorSettings
    folds: list[Fold]
    """In the order in which they were made."""


def build_examples(
    source: GraphSource, settings: Settings, seed: int, cache: Cache, deadline: float = math.inf
) -> Examples:
    """Makes one fold after another, until there are enough examples or the time is up."""
    dataset = source.dataset
    budget = Budget(settings.budget, settings.depth or 2, settings.width)
    validation_users = _validation_users(dataset, seed)
    tuning_deadline = share_of(deadline, 0.3)
    training: list[Example] = []
    validation: list[Example] = []
    folds: list[Fold] = []
    environments: list[Environment] = []
    factors = None

    def is_out_of_time() -> bool:
        has_enough = len(training) >= EXAMPLES_DESPITE_DEADLINE and bool(validation)
        return has_enough and is_past(deadline)

    predict = resolved(settings.predict, dataset)
    for fold in label_folds(dataset, source.semantic, predict, settings.folds, seed):
        folds.append(fold)
        user_count = len(fold.hidden)
        log.info("Label fold %d: %s users have hidden interactions", len(folds), f"{user_count:,}")
        if factors is None:
            factors = _tuned_factors(fold, validation_users, seed, cache, tuning_deadline)
        environment = source.environment(fold.graph, factors, budget)
        environments.append(environment)

        for user, hidden in track(fold.hidden.items(), "starts", user_count):
            is_for_validation = fold.graph.nodes.own_id(user) in validation_users
            examples = validation if is_for_validation else training
            most = settings.validation_examples if is_for_validation else settings.examples
            if len(examples) < most and len(environment.start(user).actions):
                examples.append(Example(environment, user, hidden))
            if is_out_of_time():
                break
        if is_out_of_time() or len(training) >= _examples_wanted(settings, folds):
            break

    # In a small log, it may be that no validation user had anything hidden.
    if training and not validation:
        user = training[-1].user
        validation = [example for example in training if example.user == user]
        training = [example for example in training if example.user != user]

    missing = min(settings.examples, TRAINING_WITH_NEWCOMERS) - len(training)
    if missing > 0 and not is_out_of_time():
        more = _of_newcomers(folds, environments, lambda user: user not in validation_users, seed)
        training += islice(more, missing)
    missing = min(settings.validation_examples, VALIDATION_WITH_NEWCOMERS) - len(validation)
    if missing > 0:
        more = _of_newcomers(folds, environments, lambda user: user in validation_users, seed)
        validation += islice(more, missing)

    if factors is None or len(training) < FEWEST_EXAMPLES or not validation:
        raise too_little_data(f"{len(training)} training examples")
    random = np.random.default_rng(seed)
    training = [training[place] for place in random.permutation(len(training))]
    validation = [validation[place] for place in random.permutation(len(validation))]
    return Examples(training, validation, factors, folds)


def _validation_users(dataset: Dataset, seed: int) -> set[str]:
    users = dataset.interactions["user"].unique().sort()
    count = max(round(VALIDATION_SHARE * len(users)), 1)
    places = np.random.default_rng(seed).permutation(len(users))[:count]
    return set(users.gather(places))


def _tuned_factors(
    fold: Fold, validation_users: set[str], seed: int, cache: Cache, deadline: float
) -> FactorSettings:
    """ALS is tuned without the validation users, unless the fold has no others."""
    of_training_users = (
        (user, hidden)
        for user, hidden in fold.hidden.items()
        if fold.graph.nodes.own_id(user) not in validation_users
    )
    sample = dict(islice(of_training_users, TUNING_USERS)) or fold.hidden
    tuned = cache.json("tuning", lambda: asdict(tune_factors(fold.graph, sample, seed, deadline)))
    return FactorSettings(**tuned)


def _examples_wanted(settings: Settings, folds: Sequence[Fold]) -> int:
    """Many examples pay only where each has a single label, and every fold takes memory."""
    has_room = sum(len(fold.graph.stored.target) for fold in folds) < MOST_EDGES_HELD
    has_one_label = all(len(items) == 1 for items in folds[0].hidden.values())
    if has_room and has_one_label:
        return settings.examples
    return min(settings.examples, ENOUGH_EXAMPLES)


def _of_newcomers(
    folds: Sequence[Fold],
    environments: Sequence[Environment],
    is_wanted: Callable[[str], bool],
    seed: int,
) -> Iterator[Example]:
    """Examples of users who came only after a fold's cutoff.

    Each is a visitor who is known by about half of their likes or more, and the rest are hidden.
    The likes are shuffled first. In their true order they would teach what follows within one
    sitting, and the labels ask what comes much later.
    """
    random = np.random.default_rng(seed)
    for _ in range(EXAMPLES_PER_NEWCOMER):
        for fold, environment in zip(folds, environments, strict=True):
            graph = fold.graph
            for user, likes in fold.newcomers.items():
                if not is_wanted(graph.nodes.own_id(user)):
                    continue
                items = random.permutation(likes)
                cut = random.integers(len(items) // 2, len(items))
                visited = environment.having(graph=graph.with_visitor(items[:cut].tolist()))
                if len(visited.start(graph.nodes.visitor).actions):
                    yield Example(visited, graph.nodes.visitor, items[cut:])


def too_little_data(found: str) -> DataError:
    return DataError(
        f"too little data to train: hiding part of the log gave {found}, "
        f"and training takes {FEWEST_EXAMPLES}. "
        "It takes users who like several items, and items that several users like"
    )


def walked(
    policy: AnyPolicy,
    examples: Sequence[Example],
    random: np.random.Generator | None = None,
    deadline: float = math.inf,
) -> Iterator[tuple[Example, Walk]]:
    """The policy's finished walks, on as many examples as there is time for, and a few at least."""
    starts = range(0, len(examples), WALKS_AT_ONCE)
    for start in track(starts, "batches of walks", len(starts)):
        if start > EXAMPLES_DESPITE_DEADLINE and is_past(deadline):
            return
        batch = examples[start : start + WALKS_AT_ONCE]
        walks = play(policy, [example.reset() for example in batch], random)
        yield from zip(batch, walks, strict=True)


def scores_of(policy: AnyPolicy, examples: Sequence[Example], deadline: float = math.inf) -> Array:
    """Each example's NDCG@10."""
    walks = walked(policy, examples, deadline=deadline)
    return np.array([example.ndcg(walk) for example, walk in walks])


def changed(examples: Sequence[Example], **changes: Ranker | Budget) -> list[Example]:
    """The examples, with another `ranker` or `budget` in their environments."""
    environments = {example.environment for example in examples}
    copies = {environment: environment.having(**changes) for environment in environments}
    return [replace(example, environment=copies[example.environment]) for example in examples]
