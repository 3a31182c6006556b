"""PICD, or progressive implicit distillation of a chain of thought.

The model first learns to write a rationale before its plan. With each epoch one more block of the
rationale is compressed into reserved tokens, until it reasons in those alone.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from datasets import Dataset
from torch import Tensor
from transformers import PreTrainedModel
from trl import SFTConfig, SFTTrainer

from connectionmind.policies.language_models import pad_right
from connectionmind.policies.trainers import IGNORED, run_trainer
from connectionmind.support.fitting import Checkpoints, Phase
from connectionmind.tasks.plans.language import Language
from connectionmind.tasks.plans.library import ToolLibrary
from connectionmind.tasks.plans.rationales import Trace
from connectionmind.tasks.plans.wording import plan_words, thought_words
from connectionmind.training.plan_settings import PlanSettings, Schedule

# The part of a sequence to which a token belongs.
PROMPT, THOUGHT, PLAN = range(3)
WARM_UP_SHARE = 0.02
"""The learning rate rises from a tenth to its full value within this share of the training."""
POLISH_RATE = 0.2
"""The share of the full learning rate at which CALR's decay begins."""


def compressed_blocks(progress: float, epochs: int, most_blocks: int) -> int:
    """How many leading blocks are compressed, at a progress between 0 and 1."""
    epoch = min(int(progress * epochs), epochs - 1)
    if epochs > most_blocks:
        return epoch
    # With few epochs it goes faster, so that the last epoch has every block compressed.
    return math.ceil(most_blocks * (epoch + 1) / epochs)


def rate_schedule(
    schedule: Schedule, block_counts: Sequence[int], epochs: int
) -> Callable[[float], float]:
    """The share of the full learning rate, as a function of the training's progress.

    CALR, the compression-aware learning rate, holds the full rate until nine rationales in ten are
    wholly compressed. It then drops to a fifth, and decays by cosine.
    """
    usual_blocks = np.percentile(block_counts, 90, method="higher")
    most_blocks = max(block_counts)
    full_rate_epochs = 0
    for epoch in range(epochs):
        middle = (epoch + 0.5) / epochs
        if compressed_blocks(middle, epochs, most_blocks) <= usual_blocks:
            full_rate_epochs += 1
    decay_starts = full_rate_epochs / epochs

    def rate(progress: float) -> float:
        if schedule == "calr" and progress >= decay_starts and decay_starts < 1:
            decay_progress = (progress - decay_starts) / (1 - decay_starts)
            return POLISH_RATE * _cosine_decay(decay_progress)
        warming_up = 0.1 + progress / WARM_UP_SHARE
        ceiling = _cosine_decay(progress) if schedule == "cosine" else 1
        return min(warming_up, ceiling)

    return rate


def _cosine_decay(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def two_part_loss(log_probabilities: Tensor, parts: Tensor) -> Tensor:
    """L = (mean of -log p over the thought + mean of -log p over the plan) / 2.

    Both arguments are [batch, tokens]. With a single mean, a long rationale would drown the plan.
    """
    plan_loss = -log_probabilities[parts == PLAN].mean()
    is_thought = parts == THOUGHT
    if not is_thought.any():
        return plan_loss
    thought_loss = -log_probabilities[is_thought].mean()
    return (thought_loss + plan_loss) / 2


class PicdTrainer(SFTTrainer):
    def compute_loss(
        self, model: PreTrainedModel, inputs: dict[str, Tensor], **unused: object
    ) -> Tensor:
        tokens = inputs["input_ids"]  # [batch, length]
        parts = inputs["parts"]  # [batch, length]
        labels = tokens.masked_fill(parts == PROMPT, IGNORED)
        scored = model(input_ids=tokens, labels=labels, fused_lm_head=True)
        # Nothing predicts the first token, so the log-probabilities are [batch, length - 1].
        return two_part_loss(scored.log_probs, parts[:, 1:])


def train_picd(
    model: PreTrainedModel,
    language: Language,
    library: ToolLibrary,
    traces: Sequence[Trace],
    settings: PlanSettings,
    seed: int,
    deadline: float = math.inf,
) -> None:
    """Also trains PICD's two baselines: a rationale that stays written, and none at all."""
    random = np.random.default_rng(seed)
    block_counts = [len(trace.rationale) for trace in traces]
    batch_size = settings.batch_for(len(traces))
    steps_per_epoch = math.ceil(len(traces) / batch_size)
    phase = Phase(
        "planner",
        Checkpoints(model),
        steps=max(settings.epochs * steps_per_epoch, settings.fewest_steps),
        learning_rate=settings.learning_rate,
        seed=seed,
        checks=0,
        deadline=deadline,
        rate=rate_schedule(settings.schedule, block_counts, settings.epochs),
    )

    def tokens_by_part(trace: Trace, compressed: int) -> list[list[int]]:
        # Fields are dropped at random, so that the model can plan for a context that lacks some.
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
        compressed = 0
        if settings.reasoning == "latent":
            compressed = compressed_blocks(phase.progress, settings.epochs, max(block_counts))
        sequences = []
        parts = []
        for row in rows:
            pieces = tokens_by_part(traces[row["example"]], compressed)
            lengths = [len(piece) for piece in pieces]
            sequences.append(np.concatenate(pieces))
            parts.append(np.repeat([PROMPT, THOUGHT, PLAN], lengths))
        # Padding counts as prompt, which has no loss.
        return {"input_ids": pad_right(sequences, language.end), "parts": pad_right(parts, PROMPT)}

    config = {
        "per_device_train_batch_size": batch_size,
        "max_length": None,
        "dataset_kwargs": {"skip_prepare_dataset": True},
    }
    # An example's tokens change from epoch to epoch, so the trainer is given only its number.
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
