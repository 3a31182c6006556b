"""Every stage, from tables to a trained model."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import OptionError
from connectionmind.evidence.factors import Factors
from connectionmind.evidence.pool import SIGNALS
from connectionmind.evidence.scene import Role
from connectionmind.evidence.surveyor import Surveyor
from connectionmind.graphs.building import build_graph
from connectionmind.hardware import describe_hardware
from connectionmind.model import OPTIONAL_STAGES, Model
from connectionmind.policies.policy import Policy
from connectionmind.progress import log
from connectionmind.router import activity_ranks
from connectionmind.training.examples import Examples
from connectionmind.training.models import play, policy_checkpoints, run_distillation, run_grpo, run_sft
from connectionmind.training.settings import Settings
from connectionmind.training.workshop import Workshop, fingerprint

# With a time limit, the share of what is left that each stage may take.
TIME_SHARES = {"examples": 0.35, "graph": 1.0, "sft": 0.5, "grpo": 0.25, "teacher": 0.35, "student": 0.85}


class Timetable:
    def __init__(self, minutes: float | None, optional_stages: int = 0) -> None:
        """Each optional stage gets as much time as all the others together."""
        if minutes is not None and not minutes > 0:
            raise OptionError(f"minutes must be above zero, not {minutes}")
        self._share = math.inf if minutes is None else 60 * minutes / (1 + optional_stages)
        self._end = time.monotonic() + self._share
        self.seconds: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[float]:
        """Gives the stage's deadline, and records how long it took."""
        started = time.monotonic()
        self._end += self._share if name in OPTIONAL_STAGES else 0
        yield started + TIME_SHARES.get(name, 1) * (self._end - started)
        self.seconds[name] = round(time.monotonic() - started, 1)


def new_policy(name: str, settings: Settings, seed: int) -> Policy:
    if name == "compact":
        if settings.vllm_rollouts:
            raise OptionError("vllm_rollouts needs a pretrained policy; name one with --policy")
        return Policy.compact(seed, settings.budget)
    policy = Policy.pretrained(name, settings.budget, settings.titles)
    policy.add_lora(settings.lora_rank, seed)
    return policy


def survey_all(dataset: Dataset, examples: Examples, seed: int) -> Surveyor:
    log.info("Building the graph of all the data")
    graph = build_graph(dataset)
    return Surveyor.calibrate(graph, Factors.fit(graph, examples.factor_settings, seed), examples.blend, seed)


def train_all(
    dataset: Dataset,
    policy: str,
    settings: Settings,
    seed: int,
    minutes: float | None,
    stages: Collection[str],
    work: Path | None,
) -> Model:
    """The model with the optional `stages`. Finished stages are kept under `work`."""
    if unknown := set(stages) - set(OPTIONAL_STAGES):
        raise OptionError(f"the optional stages are {', '.join(OPTIONAL_STAGES)}, not {min(unknown)!r}")
    wanted = [name for name in OPTIONAL_STAGES if name in stages]
    timetable = Timetable(minutes, len(wanted))
    if wanted:
        from connectionmind.training import optional

        optional.check_stages(wanted, dataset)
    workshop = Workshop(work and work / fingerprint(dataset, policy, settings, seed, minutes))
    model = train_model(dataset, policy, settings, seed, timetable, workshop)
    for name in wanted:
        with timetable.stage(name) as deadline:
            optional.add_stage(model, name, settings, seed, deadline, workshop)
    return model


def train_model(
    dataset: Dataset, policy_name: str, settings: Settings, seed: int, timetable: Timetable, workshop: Workshop
) -> Model:
    log.info("Training on %s", dataset.summary())
    policy = new_policy(policy_name, settings, seed)
    with timetable.stage("examples") as deadline:
        examples = workshop.examples(dataset, settings, seed, deadline)
    with timetable.stage("graph"):
        surveyor = survey_all(dataset, examples, seed)
    checkpoints = policy_checkpoints(policy, examples, settings)
    for name, run in (("sft", run_sft), ("grpo", run_grpo)):
        with timetable.stage(name) as deadline:
            workshop.policy_stage(
                name, checkpoints, partial(run, policy, checkpoints, examples, settings, seed, deadline)
            )
    policy.merge_lora()
    with timetable.stage("teacher") as deadline:
        taught = play(policy.walker(), examples.training[: settings.teacher_examples], deadline)
    with timetable.stage("student") as deadline:
        student, student_checkpoints = run_distillation(taught, examples, settings, seed, deadline)
    report: dict[str, Any] = {
        "data": dataset.summary(),
        "policy": policy_name,
        "seed": seed,
        "hardware": describe_hardware(),
        "settings": settings.of_plain_training() | {"budget": asdict(policy.budget)},
        "tuned": asdict(examples.factor_settings)
        | {"blend": dict(zip(SIGNALS, examples.blend.round(3).tolist(), strict=True))},
        "examples": {"training": len(examples.training), "validation": len(examples.validation), "taught": len(taught)},
        "validation_ndcg@10": {
            "fixed-weight sum": float(np.mean([e.ndcg(e.scene.rows(Role.ITEM)) for e in examples.validation])),
            **checkpoints.scores,
            **student_checkpoints.scores,
        },
        "kept": {"policy": checkpoints.kept, "student": student_checkpoints.kept},
        "seconds": timetable.seconds,
    }
    return Model(surveyor, student, activity_ranks(surveyor.graph), report, policy, dataset)
