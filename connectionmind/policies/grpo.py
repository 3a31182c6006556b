"""GRPO on whole episodes. The only file that uses TRL's experimental rollout hook."""

import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from connectionmind.policies.labels import Example
from connectionmind.policies.policy import Policy
from connectionmind.policies.rewards import WEIGHTS, all_rewards
from connectionmind.policies.text_prompt import TextPrompt
from connectionmind.policies.trainers import run_trainer
from connectionmind.policies.vllm_backends import VllmBackend, VllmInProcess
from connectionmind.policies.walking import Rollout, Walker
from connectionmind.stages import Stage


def scored_rollouts(walker: Walker, examples: Sequence[Example]) -> list[tuple[Rollout, dict[str, float]]]:
    rollouts = walker.roll_out([(example.graph, example.scene) for example in examples])
    answers = [walker.prompt.yes, walker.prompt.no]
    return [
        (rollout, all_rewards(rollout.transcript.episode, example, np.isin(rollout.answers, answers)))
        for rollout, example in zip(rollouts, examples, strict=True)
    ]


def mean_reward(walker: Walker, examples: Sequence[Example]) -> float:
    totals = [sum(WEIGHTS[name] * value for name, value in r.items()) for _, r in scored_rollouts(walker, examples)]
    return float(np.mean(totals))


def train_grpo(
    policy: Policy,
    examples: Sequence[Example],
    stage: Stage,
    *,
    group_size: int,
    groups: int,
    batch_size: int,
    weights: Mapping[str, float] = WEIGHTS,
    vllm_options: Mapping[str, Any] | None = None,
) -> None:
    """Each step samples `group_size` episodes for each of `groups` users, and learns from `batch_size` at a time.

    With `vllm_options` the episodes are sampled by vLLM, which is handed the LoRA adapter before each step.
    """
    engine = None if vllm_options is None else _rollout_engine(policy, stage.seed, vllm_options)

    def roll_out(prompts: list[str], trainer: Any) -> dict[str, list[Any]]:
        walker = policy.walker()
        if engine:
            adapter = Path(trainer.args.output_dir) / "adapter"
            policy.model.save_pretrained(adapter)
            engine.use_adapter(adapter)
            walker = replace(walker, backend=VllmBackend(engine, policy.prompt))
        # A "prompt" is an example's number; TRL has already repeated each one for its group.
        scored = scored_rollouts(walker, [examples[int(prompt)] for prompt in prompts])
        rows = [_as_completion(rollout) | {"rewards": rewards} for rollout, rewards in scored]
        return {key: [row[key] for row in rows] for key in rows[0]}

    # TRL drops a last batch that is not full, and would find no batch at all in a tiny log.
    prompts = [str(number % len(examples)) for number in range(max(len(examples), 8 * groups))]
    batch_size = math.gcd(batch_size, group_size * groups)
    config = {
        "num_generations": group_size,
        "per_device_train_batch_size": batch_size,
        "gradient_accumulation_steps": group_size * groups // batch_size,
        "reward_weights": list(weights.values()),
        # Dividing by a group's deviation would inflate the noise of users whose episodes hardly differ.
        "scale_rewards": "none",
        "max_completion_length": None,
        "disable_dropout": True,
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are using `rollout_func`")
        run_trainer(
            GRPOTrainer,
            GRPOConfig,
            stage,
            policy.tokenizer,
            config,
            policy.prompt,
            train_dataset=Dataset.from_dict({"prompt": prompts}),
            reward_funcs=[_reward_function(name) for name in weights],
            rollout_func=roll_out,
        )


def _rollout_engine(policy: Policy, seed: int, options: Mapping[str, Any]) -> VllmInProcess:
    assert isinstance(policy.prompt, TextPrompt)
    defaults = {
        "enable_lora": True,
        "max_lora_rank": max(policy.model.active_peft_config.r, 8),
        "max_model_len": policy.prompt.longest_episode(policy.budget) + 1,
        "seed": seed + int(os.environ.get("RANK", "0")),
    }
    if "LOCAL_RANK" in os.environ:
        # Under `accelerate launch` each process keeps an engine of its own, on its own GPU.
        defaults["distributed_executor_backend"] = "external_launcher"
    return VllmInProcess(policy.model.config.name_or_path, **defaults | dict(options))


def _as_completion(rollout: Rollout) -> dict[str, Any]:
    """`env_mask` tells TRL that only the answers are the model's own tokens."""
    transcript = rollout.transcript
    tokens = transcript.tokens.astype(np.int64)
    sampled, log_probabilities = np.zeros(len(tokens), np.int64), np.zeros(len(tokens))
    tokens[transcript.slots], sampled[transcript.slots] = rollout.answers, 1
    log_probabilities[transcript.slots] = rollout.log_probabilities
    # Prompts of one token are never padded on the left, so positions are the same as in serving.
    return {
        "prompt_ids": tokens[:1].tolist(),
        "completion_ids": tokens[1:].tolist(),
        "logprobs": log_probabilities[1:].tolist(),
        "env_mask": sampled[1:].tolist(),
    }


def _reward_function(name: str) -> Callable[..., list[float]]:
    def reward(rewards: list[dict[str, float]], **unused: Any) -> list[float]:
        return [episode[name] for episode in rewards]

    reward.__name__ = name
    return reward
