"""The learning stages, in order: SFT, GRPO and distillation."""

import math
import os
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from connectionmind.compiled import Array
from connectionmind.hardware import best_device
from connectionmind.policies.episode import Episode
from connectionmind.policies.grpo import train_grpo
from connectionmind.policies.labels import Example
from connectionmind.policies.policy import Policy
from connectionmind.policies.rewards import WEIGHTS
from connectionmind.policies.sft import train_sft
from connectionmind.policies.walking import Walker
from connectionmind.progress import Ticker, log
from connectionmind.stages import Checkpoints, Stage, is_past
from connectionmind.students.distillation import BATCH_SIZE, Lesson, distil
from connectionmind.students.inference import Student
from connectionmind.students.network import StudentNetwork
from connectionmind.training.examples import Examples
from connectionmind.training.settings import Settings


def play(walker: Walker, examples: Sequence[Example], deadline: float = math.inf) -> list[Episode]:
    """The policy's episodes on as many of the examples as there is time for."""
    episodes: list[Episode] = []
    ticker = Ticker("policy episodes", len(examples))
    for start in range(0, len(examples), 16):
        if is_past(deadline):
            break
        episodes += walker.episodes([(example.graph, example.scene) for example in examples[start : start + 16]])
        ticker.at(len(episodes))
    return episodes


def policy_scores(walker: Walker, examples: Sequence[Example]) -> Array:
    """Each example's NDCG@10."""
    played = zip(examples, play(walker, examples), strict=True)
    return np.array([example.ndcg(episode.ranked_items()) for example, episode in played])


def student_scores(student: Student, examples: Sequence[Example]) -> Array:
    return np.array([example.ndcg(student.judge(example.scene).ranked_items()) for example in examples])


def policy_checkpoints(policy: Policy, examples: Examples, settings: Settings) -> Checkpoints:
    validation = examples.validation[: settings.policy_validation_examples]
    return Checkpoints(policy.model, lambda: float(policy_scores(policy.walker(), validation).mean()))


def run_sft(
    policy: Policy,
    checkpoints: Checkpoints,
    examples: Examples,
    settings: Settings,
    seed: int,
    deadline: float = math.inf,
) -> None:
    training = examples.training[: settings.sft_examples]
    log.info("SFT on shortest paths: %s examples", f"{len(training):,}")
    per_step = settings.sft_batch_size * settings.sft_accumulation * int(os.environ.get("WORLD_SIZE", "1"))
    steps = _steps(settings.sft_epochs, len(training), per_step, settings)
    stage = Stage(
        "SFT",
        checkpoints,
        steps=steps,
        learning_rate=settings.sft_learning_rate,
        seed=seed,
        checks=settings.sft_checks,
        deadline=deadline,
    )
    train_sft(policy, training, stage, settings.sft_batch_size, settings.sft_accumulation)


def run_grpo(
    policy: Policy,
    checkpoints: Checkpoints,
    examples: Examples,
    settings: Settings,
    seed: int,
    deadline: float = math.inf,
    weights: Mapping[str, float] = WEIGHTS,
) -> None:
    if not settings.grpo_steps or is_past(deadline - checkpoints.seconds_per_check):
        log.info("GRPO is skipped")
        return
    log.info("GRPO with the rule rewards")
    stage = Stage(
        "GRPO",
        checkpoints,
        steps=settings.grpo_steps,
        learning_rate=settings.grpo_learning_rate,
        seed=seed,
        checks=settings.grpo_checks,
        deadline=deadline,
    )
    train_grpo(
        policy,
        examples.training,
        stage,
        group_size=settings.grpo_group_size,
        groups=settings.grpo_groups,
        batch_size=settings.grpo_batch_size,
        weights=weights,
        vllm_options=settings.vllm_options if settings.vllm_rollouts else None,
    )


def run_distillation(
    taught: Sequence[Episode], examples: Examples, settings: Settings, seed: int, deadline: float = math.inf
) -> tuple[Student, Checkpoints]:
    """`taught` holds the teacher's episodes on the first training examples.

    Rows that the teacher was not offered, and examples it had no time for, are learned from their labels.
    """
    log.info("Distilling the student from %s episodes", f"{len(taught):,}")
    lessons = [Lesson(example.scene, example.on_shortest_path.astype(np.float32)) for example in examples.training]
    for lesson, episode in zip(lessons, taught, strict=False):
        np.copyto(lesson.targets, episode.probabilities, where=~np.isnan(episode.probabilities))
    torch.manual_seed(seed)
    network = StudentNetwork().to(best_device())
    checkpoints = Checkpoints(network, lambda: float(student_scores(network.frozen(), examples.validation).mean()))
    steps = _steps(settings.student_epochs, len(lessons), BATCH_SIZE, settings)
    stage = Stage("student", checkpoints, steps=steps, learning_rate=4e-3, seed=seed, checks=2, deadline=deadline)
    distil(network, lessons, stage)
    return network.frozen(), checkpoints


def _steps(epochs: float, examples: int, per_step: int, settings: Settings) -> int:
    return max(math.ceil(epochs * examples / per_step), settings.fewest_steps)
