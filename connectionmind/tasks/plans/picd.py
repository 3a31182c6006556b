"""Progressive implicit distillation: each epoch, one more block of the rationale becomes reserved tokens."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from datasets import Dataset
from torch import Tensor
from trl import SFTConfig, SFTTrainer

from connectionmind.policies.language_models import pad_right
from connectionmind.policies.trainers import IGNORED, run_trainer
from connectionmind.support.fitting import Checkpoints, Phase
from connectionmind.tasks.plans.language import Language
from connectionmind.tasks.plans.library import ToolLibrary
from connectionmind.tasks.plans.rationales import Trace
from connectionmind.tasks.plans.wording import plan_words, thought_words
from connectionmind.training.plan_settings import PlanSettings, Schedule

PROMPT, THOUGHT, PLAN = range(3)
WARM_UP, POLISH_SHARE = 0.02, 0.2


def compressed_blocks(progress: float, epochs: int, most_blocks: int) -> int:
    """One more each epoch; faster if there would be no epoch left in which all are compressed."""
    epoch = min(int(progress * epochs), epochs - 1)
    return epoch if epochs > most_blocks else math.ceil(most_blocks * (epoch + 1) / epochs)


def rate_schedule(
    schedule: Schedule, block_counts: Sequence[int], epochs: int
) -> Callable[[float], float]:
    """CALR holds the full rate until most rationales are wholly compressed, then a fifth of it decays by cosine."""
    usual = np.percentile(block_counts, 90, method="higher")
    held = sum(
        compressed_blocks((epoch + 0.5) / epochs, epochs, max(block_counts)) <= usual
        for epoch in range(epochs)
    )
    turn = held / epochs

    def cosine(progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2

    def rate(progress: float) -> float:
        if schedule == "calr" and progress >= turn and turn < 1:
            return POLISH_SHARE * cosine((progress - turn) / (1 - turn))
        return min(0.1 + progress / WARM_UP, cosine(progress) if schedule == "cosine" else 1)

    return rate


def two_part_loss(log_probabilities: Tensor, parts: Tensor) -> Tensor:
    """The mean of a mean over the thought and one over the plan, so that a long rationale cannot drown the plan."""
    means = [
        -log_probabilities[parts == part].mean()
        for part in (THOUGHT, PLAN)
        if (parts == part).any()
    ]
    return sum(means[1:], means[0]) / len(means)


class PicdTrainer(SFTTrainer):
    def compute_loss(self, model: Any, inputs: dict[str, Tensor], **unused: Any) -> Tensor:
        tokens, parts = inputs["input_ids"], inputs["parts"]
        scored = model(
            input_ids=tokens,
            labels=tokens.masked_fill(parts == PROMPT, IGNORED),
            fused_lm_head=True,
        )
        return two_part_loss(scored.log_probs, parts[:, 1:])


def train_picd(
    model: Any,
    language: Language,
    library: ToolLibrary,
    traces: Sequence[Trace],
    settings: PlanSettings,
    seed: int,
    deadline: float = math.inf,
) -> None:
    """Also trains the two parents: a rationale that stays written, and none at all."""
    random, blocks = np.random.default_rng(seed), [len(trace.rationale) for trace in traces]
    batch_size = settings.batch_for(len(traces))
    steps = max(settings.epochs * math.ceil(len(traces) / batch_size), settings.fewest_steps)
    phase = Phase(
        "planner",
        Checkpoints(model),
        steps=steps,
        learning_rate=settings.learning_rate,
        seed=seed,
        checks=0,
        deadline=deadline,
        rate=rate_schedule(settings.schedule, blocks, settings.epochs),
    )

    def pieces(trace: Trace, compressed: int) -> list[list[int]]:
        context = {
            name: value
            for name, value in trace.example.context.items()
            if random.random() >= settings.field_dropout
        }
        thought = [] if settings.reasoning == "none" else thought_words(trace.rationale, compressed)
        plan = plan_words(trace.example.plan, library)
        return [
            language.prompt(context),
            language.encode(thought),
            language.encode(plan, to_be_parsed=True),
        ]

    def collate(rows: list[dict[str, int]]) -> dict[str, Tensor]:
        compressed = compressed_blocks(phase.progress, settings.epochs, max(blocks)) * (
            settings.reasoning == "latent"
        )
        batch = [pieces(traces[row["example"]], compressed) for row in rows]
        return {
            "input_ids": pad_right([np.concatenate(each) for each in batch], language.end),
            "parts": pad_right(
                [np.repeat([PROMPT, THOUGHT, PLAN], list(map(len, each))) for each in batch], PROMPT
            ),
        }

    config = {
        "per_device_train_batch_size": batch_size,
        "max_length": None,
        "dataset_kwargs": {"skip_prepare_dataset": True},
    }
    numbers = Dataset.from_dict({"example": range(len(traces))})
    run_trainer(
        PicdTrainer,
        SFTConfig,
        phase,
        language.tokenizer,
        config,
        train_dataset=numbers,
        data_collator=collate,
    )
