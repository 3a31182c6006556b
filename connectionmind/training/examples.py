"""Labelled scenes from the label folds, and the evidence settings that they share."""

import math
import time
from dataclasses import dataclass
from itertools import islice

import numpy as np

from connectionmind.compiled import Array
from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import DataError
from connectionmind.evidence.factors import Factors, FactorSettings
from connectionmind.evidence.surveyor import Surveyor
from connectionmind.graphs.graph import Graph
from connectionmind.policies.labels import Example
from connectionmind.progress import log, track
from connectionmind.training.folds import label_folds
from connectionmind.training.settings import Settings
from connectionmind.training.tuning import tune_blend, tune_factors

TUNING_USERS = 1200
VALIDATION_SHARE = 0.15
FEWEST_EXAMPLES = 8


@dataclass(frozen=True)
class Examples:
    training: list[Example]
    """Each has a positive within reach."""
    validation: list[Example]
    """Other users, whether or not their positives are within reach."""
    factor_settings: FactorSettings
    blend: Array
    graphs: list[Graph]
    """Of the folds, in order."""


def build_examples(dataset: Dataset, settings: Settings, seed: int, deadline: float = math.inf) -> Examples:
    # The same users validate in every fold. No model has per-user parameters, so unseen users test it fairly.
    users = dataset.interactions["user"].unique().sort()
    count = max(round(VALIDATION_SHARE * len(users)), 1)
    validators = set(users.gather(np.random.default_rng(seed).permutation(len(users))[:count]))
    tuning_deadline = time.monotonic() + (deadline - time.monotonic()) / 5
    training: list[Example] = []
    validation: list[Example] = []
    graphs: list[Graph] = []
    tuned: tuple[FactorSettings, Array] | None = None

    def out_of_time() -> bool:
        return time.monotonic() > deadline and len(training) >= FEWEST_EXAMPLES and bool(validation)

    for number, fold in enumerate(label_folds(dataset, settings.folds, seed), 1):
        log.info("Label fold %d: %s users have hidden interactions", number, f"{len(fold.hidden):,}")
        graph = fold.graph
        graphs.append(graph)
        learners = {user: items for user, items in fold.hidden.items() if graph.nodes.own_id(user) not in validators}
        if tuned is None:
            sample = dict(islice((learners or fold.hidden).items(), TUNING_USERS))
            factor_settings, factors = tune_factors(graph, sample, seed, tuning_deadline)
            tuned = factor_settings, tune_blend(graph, factors, sample, tuning_deadline)
        else:
            factors = Factors.fit(graph, tuned[0], seed)
        surveyor = Surveyor.calibrate(graph, factors, tuned[1], seed)
        for user, hidden in track(fold.hidden.items(), "subgraphs", len(fold.hidden)):
            learns = user in learners
            examples, room = (training, settings.examples) if learns else (validation, settings.validation_examples)
            if len(examples) < room:
                example = Example(graph, surveyor.scene(surveyor.pool(user)), hidden)
                if not learns or example.positive.any():
                    examples.append(example)
            if out_of_time():
                break
        if out_of_time() or len(training) >= settings.examples:
            break
    if tuned is None or len(training) < FEWEST_EXAMPLES or not validation:
        raise DataError(
            f"too little data to train: hiding part of the log gave {len(training)} training and "
            f"{len(validation)} validation examples, and {FEWEST_EXAMPLES} and 1 are the least. "
            "It takes users who like several items, and items that several users like"
        )
    return Examples(training, validation, *tuned, graphs)
