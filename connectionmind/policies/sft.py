"""Shortest-path SFT: draw the lists on shortest paths to the hidden items, and then those items.

    loss = -Σ log p(draw | its prompt, the turn's earlier draws) / draws

The sum is over the demonstrated draws of a batch, which each policy's `demonstrations` gives.
"""

from collections.abc import Sequence

import numpy as np
from datasets import Dataset
from torch import Tensor
from trl import SFTConfig, SFTTrainer

from connectionmind.policies.language_models import pad_right
from connectionmind.policies.learning import Draws, LanguagePolicy
from connectionmind.policies.trainers import IGNORED, draw_scoring, run_trainer
from connectionmind.support.fitting import Phase


def train_sft(
    policy: LanguagePolicy,
    turns: Sequence[Draws],
    phase: Phase,
    batch_size: int,
    accumulation: int,
) -> None:
    """Each step learns from `accumulation` batches of `batch_size` demonstrated turns."""

    def collate(rows: list[dict[str, int]]) -> dict[str, Tensor]:
        """Each tensor is [turns, 1 + draws]: the turn's number, and then its draws as tokens."""
        numbers = [row["turn"] for row in rows]
        sequences = [np.append(number, turns[number].drawn) for number in numbers]
        masks = [np.ones(len(sequence)) for sequence in sequences]
        labels = [np.append(IGNORED, sequence[1:]) for sequence in sequences]
        return {
            "input_ids": pad_right(sequences, 0),
            "attention_mask": pad_right(masks, 0),
            "labels": pad_right(labels, IGNORED),
        }

    config = {
        "per_device_train_batch_size": batch_size,
        "gradient_accumulation_steps": accumulation,
        "max_length": None,
        "dataset_kwargs": {"skip_prepare_dataset": True},
    }
    run_trainer(
        SFTTrainer,
        SFTConfig,
        phase,
        policy.tokenizer,
        config,
        # SFT fits the logits as they are. Only GRPO sharpens them, to draw walks like served ones.
        draw_scoring(policy, lambda number: [turns[number]], temperature=1),
        train_dataset=Dataset.from_dict({"turn": range(len(turns))}),
        data_collator=collate,
    )
