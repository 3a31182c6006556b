"""GRPO on whole walks, with the ranker frozen. The only file that uses TRL's experimental rollout hook."""

import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from connectionmind.policies.examples import Example
from connectionmind.policies.learning import Draws
from connectionmind.policies.protocol import AnyPolicy, play
from connectionmind.policies.rewards import Reward
from connectionmind.policies.trainers import draws_forward, run_trainer
from connectionmind.support.fitting import Phase


def train_grpo(
    policy: Any,
    examples: Sequence[Example],
    phase: Phase,
    rewards: Mapping[Reward, float],
    *,
    group_size: int,
    groups: int,
    batch_size: int,
    sampler: Callable[[], AnyPolicy] | None = None,
    observe: Callable[[Sequence[Draws], dict[str, float]], None] = lambda *_: None,
) -> None:
    """`policy` is a LanguagePolicy. Each step samples `group_size` walks for each of `groups` users.

    It learns from `batch_size` of them at a time. `sampler` gives a faster copy of the policy as it now is,
    such as vLLM's. `observe` sees each rollout.
    """
    random = np.random.default_rng([phase.seed, int(os.environ.get("RANK", "0"))])
    rollouts: list[list[Draws]] = []

    def roll_out(prompts: list[str], trainer: Any) -> dict[str, list[Any]]:
        # A "prompt" is an example's number; TRL has already repeated each one for its group.
        asked = [examples[int(prompt)] for prompt in prompts]
        walks = play(
            sampler() if sampler else policy, [example.reset() for example in asked], random
        )
        rollouts[:] = map(policy.draws_of, walks)
        earned = [
            {reward.__name__: reward(walk, example.hidden) for reward in rewards}
            for walk, example in zip(walks, asked, strict=True)
        ]
        for rollout, values in zip(rollouts, earned, strict=True):
            observe(rollout, values)
        # As in SFT, TRL sees a number and then what was drawn, and `draws_forward` gives their log-probabilities.
        drawn = [np.concatenate([each.drawn for each in rollout]).tolist() for rollout in rollouts]
        numbers = [[number] for number in range(len(rollouts))]
        return {"prompt_ids": numbers, "completion_ids": drawn, "logprobs": None, "earned": earned}  # type: ignore[dict-item]

    # TRL drops a last batch that is not full, and would find no batch at all in a tiny log.
    prompts = [str(number % len(examples)) for number in range(max(len(examples), 8 * groups))]
    batch_size = math.gcd(batch_size, group_size * groups)
    config = {
        "num_generations": group_size,
        "per_device_train_batch_size": batch_size,
        "gradient_accumulation_steps": group_size * groups // batch_size,
        "reward_weights": list(rewards.values()),
        # Dividing by a group's deviation would inflate the noise of users whose walks hardly differ.
        "scale_rewards": "none",
        "max_completion_length": None,
        "disable_dropout": True,
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are using `rollout_func`")
        run_trainer(
            GRPOTrainer,
            GRPOConfig,
            phase,
            policy.tokenizer,
            config,
            draws_forward(policy, rollouts.__getitem__, policy.temperature),
            train_dataset=Dataset.from_dict({"prompt": prompts}),
            reward_funcs=[_as_trl_takes_it(reward.__name__) for reward in rewards],
            rollout_func=roll_out,
        )


def _as_trl_takes_it(name: str) -> Callable[..., list[float]]:
    def reward(earned: list[dict[str, float]], **unused: Any) -> list[float]:
        return [values[name] for values in earned]

    reward.__name__ = name
    return reward
