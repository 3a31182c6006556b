"""GRPO on whole walks, with the ranker frozen.

Each step samples a group of walks for each of some users, and makes the better walks likelier:

    R = Σ weight · reward(walk, hidden items)
    advantage = R - the mean R of the walk's group
    loss = -Σ advantage · p(draw) / p_sampled(draw) / draws

The last sum is over every draw of every walk. There is no KL term. Each walk serves for one step
only, so the ratio is 1, TRL's clipping of it does nothing, and its gradient is that of log p(draw).

This is the only file that uses TRL's experimental rollout hook.
"""

import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from connectionmind.exploration import Walk
from connectionmind.policies.examples import Example
from connectionmind.policies.learning import Draws, LanguagePolicy
from connectionmind.policies.protocol import AnyPolicy, play
from connectionmind.policies.rewards import Reward
from connectionmind.policies.trainers import draw_scoring, run_trainer
from connectionmind.support.fitting import Phase

FEWEST_BATCHES = 8
"""TRL drops a last batch that is not full, so a tiny log's examples are repeated to fill these."""

Earned = dict[str, float]
"""What one walk earned of each reward, by the reward's name and before any weight."""


def train_grpo(
    policy: LanguagePolicy,
    examples: Sequence[Example],
    phase: Phase,
    rewards: Mapping[Reward, float],
    *,
    group_size: int,
    groups: int,
    batch_size: int,
    sampler: Callable[[], AnyPolicy] | None = None,
    observe: Callable[[Sequence[Draws], Earned], None] = lambda *_: None,
) -> None:
    """Each step samples `group_size` walks for each of `groups` users.

    Its gradient is summed over at most `batch_size` walks at a time. `sampler` gives a faster copy
    of the policy as it now is, such as vLLM's. `observe` is shown each walk's turns and rewards.
    """
    process = int(os.environ.get("RANK", "0"))
    random = np.random.default_rng([phase.seed, process])
    rollouts: list[list[Draws]] = []  # the turns of each walk of the current step

    def roll_out(prompts: list[str], trainer: GRPOTrainer) -> dict[str, object]:
        # A "prompt" is an example's number. TRL has already repeated each one for its group.
        batch = [examples[int(prompt)] for prompt in prompts]
        player = sampler() if sampler else cast(AnyPolicy, policy)
        walks = play(player, [example.reset() for example in batch], random)
        rollouts[:] = [policy.draws_of(walk) for walk in walks]

        earned = [
            _earned_by(walk, example, rewards) for walk, example in zip(walks, batch, strict=True)
        ]
        for turns, values in zip(rollouts, earned, strict=True):
            observe(turns, values)

        # To TRL a walk is its number and then its draws. `draw_scoring` says how likely those are.
        return {
            "prompt_ids": [[number] for number in range(len(rollouts))],
            "completion_ids": [_all_drawn(turns) for turns in rollouts],
            "logprobs": None,
            "earned": earned,
        }

    prompt_count = max(len(examples), FEWEST_BATCHES * groups)
    prompts = [str(number % len(examples)) for number in range(prompt_count)]
    walks_per_step = group_size * groups
    batch_size = math.gcd(batch_size, walks_per_step)
    config = {
        "num_generations": group_size,
        "per_device_train_batch_size": batch_size,
        "gradient_accumulation_steps": walks_per_step // batch_size,
        "reward_weights": list(rewards.values()),
        # Dividing by a group's deviation would inflate the noise where its walks hardly differ.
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
            draw_scoring(policy, lambda number: rollouts[number], policy.temperature),
            train_dataset=Dataset.from_dict({"prompt": prompts}),
            reward_funcs=[_trl_reward(reward.__name__) for reward in rewards],
            rollout_func=roll_out,
        )


def _earned_by(walk: Walk, example: Example, rewards: Mapping[Reward, float]) -> Earned:
    return {reward.__name__: reward(walk, example.hidden) for reward in rewards}


def _all_drawn(turns: Sequence[Draws]) -> list[int]:
    return np.concatenate([turn.drawn for turn in turns]).tolist()


def _trl_reward(name: str) -> Callable[..., list[float]]:
    """A reward function as TRL calls one. It only looks up what the rollout has worked out."""

    def reward(earned: list[Earned], **unused: object) -> list[float]:
        return [values[name] for values in earned]

    reward.__name__ = name  # TRL logs the curve under this name
    return reward
