"""Shortest-path SFT: draw the lists that lie on shortest paths to hidden items, and then those items."""

from collections.abc import Sequence

import numpy as np
from datasets import Dataset
from torch import Tensor
from trl import SFTConfig, SFTTrainer

from connectionmind.policies.language_models import pad_right
from connectionmind.policies.learning import Draws, LanguagePolicy
from connectionmind.policies.trainers import IGNORED, draws_forward, run_trainer
from connectionmind.support.fitting import Phase


def train_sft(
    policy: LanguagePolicy,
    rounds: Sequence[Draws],
    phase: Phase,
    batch_size: int,
    accumulation: int,
) -> None:
    def collate(rows: list[dict[str, int]]) -> dict[str, Tensor]:
        # TRL sees the round's number, then its draws as tokens. `draws_forward` looks the prompt up by that number.
        tokens = [np.append(row["round"], rounds[row["round"]].drawn) for row in rows]
        return {
            "input_ids": pad_right(tokens, 0),
            "attention_mask": pad_right([np.ones(len(row)) for row in tokens], 0),
            "labels": pad_right([np.append(IGNORED, row[1:]) for row in tokens], IGNORED),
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
        draws_forward(policy, lambda number: [rounds[number]], temperature=1),
        train_dataset=Dataset.from_dict({"round": range(len(rounds))}),
        data_collator=collate,
    )
