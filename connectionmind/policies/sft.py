"""Shortest-path SFT: each hop's state with the answers that stay on shortest paths to positives."""

from collections.abc import Sequence

import numpy as np
from datasets import Dataset
from torch import Tensor
from trl import SFTConfig, SFTTrainer

from connectionmind.compiled import Array
from connectionmind.policies.episode import MAX_DEPTH
from connectionmind.policies.labels import Example
from connectionmind.policies.policy import Policy
from connectionmind.policies.prompt import Transcript
from connectionmind.policies.torch_backend import pad_right
from connectionmind.policies.trainers import IGNORED, run_trainer
from connectionmind.stages import Stage


def demonstration(policy: Policy, example: Example, random: np.random.Generator) -> tuple[Array, Array]:
    """The tokens of one episode, and labels that are IGNORED everywhere but at its answers.

    The walk keeps promising steps at random, not the labelled ones. Following the labels would offer
    only neighbourhoods known to hold a positive, which no walk in serving can do.
    """
    transcript = Transcript(policy.prompt, example.graph, example.scene, policy.budget)
    for _ in range(MAX_DEPTH):
        lines = len(transcript.ask().slots)
        transcript.episode.decide(random.lognormal(0, 0.7, lines) / (2 + np.arange(lines)))
    labels = np.full(len(transcript.tokens), IGNORED)
    labels[transcript.slots] = np.where(example.on_shortest_path[transcript.rows], policy.prompt.yes, policy.prompt.no)
    return transcript.tokens, labels


def train_sft(
    policy: Policy, examples: Sequence[Example], stage: Stage, batch_size: int, accumulation: int = 1
) -> None:
    random = np.random.default_rng(stage.seed)

    def collate(rows: list[dict[str, int]]) -> dict[str, Tensor]:
        tokens, labels = zip(*(demonstration(policy, examples[row["example"]], random) for row in rows), strict=True)
        return {
            "input_ids": pad_right(tokens, policy.prompt.blank),
            "attention_mask": pad_right([np.ones(len(row)) for row in tokens], 0),
            "labels": pad_right(labels, IGNORED),
        }

    config = {
        "per_device_train_batch_size": batch_size,
        "gradient_accumulation_steps": accumulation,
        "max_length": None,
        "dataset_kwargs": {"skip_prepare_dataset": True},
    }
    numbers = Dataset.from_dict({"example": range(len(examples))})
    run_trainer(
        SFTTrainer,
        SFTConfig,
        stage,
        policy.tokenizer,
        config,
        policy.prompt,
        train_dataset=numbers,
        data_collator=collate,
    )
