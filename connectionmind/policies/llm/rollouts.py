"""GRPO's rollouts from vLLM, and the checks that they come from the model that is being trained."""

import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from connectionmind.errors import ModelError, OptionError, require_extra
from connectionmind.policies.learning import Draws
from connectionmind.policies.llm.engines import PROBE_TOLERANCE, Completion, VllmInProcess
from connectionmind.policies.llm.pretrained import (
    FEWEST_WRITTEN,
    PROBED,
    PretrainedPolicy,
    TokenAgent,
)

VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
REPLIES_COMPARED = 8
TRIAL_SIZE = 0.1
"""Of the trial adapter: it moves each projection by about this share of its input, far more than rounding does."""


class VllmRollouts:
    """Starts vLLM and tries an adapter on it, so that what cannot work fails before the hours that lead to GRPO."""

    def __init__(self, policy: PretrainedPolicy, seed: int, options: Mapping[str, Any]) -> None:
        self._policy = policy
        self._is_compared = False
        self._scratch = tempfile.TemporaryDirectory()
        model = policy.model.get_base_model()
        self._trained_prefix = _decoder_prefix(model)
        self._served_prefix = _decoder_prefix(_as_vllm_builds_it(model))
        defaults: dict[str, Any] = {
            "enable_lora": True,
            "max_lora_rank": vllm_rank(policy.model.active_peft_config.r),
            "max_model_len": policy.context,
            "seed": seed + int(os.environ.get("RANK", "0")),
        }
        if "LOCAL_RANK" in os.environ:
            # Under `accelerate launch` each process keeps an engine of its own, on its own GPU.
            defaults["distributed_executor_backend"] = "external_launcher"
        self._engine = VllmInProcess(
            model.name_or_path, model.get_memory_footprint(), **defaults | dict(options)
        )
        self._try_an_adapter()

    def current(self) -> TokenAgent:
        """The policy as it now is, on vLLM."""
        self._hand_over_adapter()
        policy = self._policy
        return TokenAgent(self, policy.tokenizer, policy.context, policy.titles, policy.last_turn)

    def complete(
        self, prompts: list[list[int]], most: int, stop: int, temperature: float = 0
    ) -> list[list[int]]:
        if self._is_compared:
            return self._engine.complete(prompts, most, stop, temperature)
        completions = self._engine.scored(prompts, most, stop, temperature)
        gap = self._gap(prompts, completions)
        if gap > PROBE_TOLERANCE:
            raise _other_model(f"its log-probabilities are {gap:.2f} from the trainer's on average")
        self._is_compared = True
        return [completion.tokens for completion in completions]

    def _try_an_adapter(self) -> None:
        """vLLM says nothing of weights whose names it cannot place. A new adapter is all zeros, and would not tell."""
        prompts = [self._policy.prompt(PROBED[0])] * REPLIES_COMPARED
        with _random_adapter(self._policy.model):
            self._hand_over_adapter()
            completions = self._engine.scored(
                prompts, FEWEST_WRITTEN, self._policy.tokenizer.eos_token_id, 1
            )
            gap_with_adapter = self._gap(prompts, completions)
        if gap_with_adapter >= self._gap(prompts, completions):
            raise _other_model("it ignores this model's LoRA adapter")

    def _hand_over_adapter(self) -> None:
        folder = Path(self._scratch.name)
        self._policy.model.save_pretrained(folder)
        path = folder / "adapter_model.safetensors"
        weights = safetensors.torch.load(path.read_bytes())
        renamed = {
            name.replace(self._trained_prefix, self._served_prefix): weights[name]
            for name in weights
        }
        safetensors.torch.save_file(renamed, path)
        self._engine.use_adapter(folder)

    @torch.no_grad()
    def _gap(self, prompts: Sequence[list[int]], completions: Sequence[Completion]) -> float:
        """The mean difference between vLLM's log-probability of a token that it drew, and the trainer's."""
        differences = []
        for prompt, completion in zip(prompts[:REPLIES_COMPARED], completions, strict=False):
            draws = Draws(np.array(prompt), np.array(completion.tokens))
            ours = self._policy.log_probabilities(self._policy.model, [draws], temperature=1)
            differences.append(ours.cpu().numpy() - completion.log_probabilities)
        return float(np.abs(np.concatenate(differences)).mean())


def _other_model(sign: str) -> ModelError:
    return ModelError(
        f"vLLM's rollouts are not those of the model in training: {sign}. Set vllm_rollouts = false"
    )


@contextmanager
def _random_adapter(model: Any) -> Iterator[None]:
    weights = [weight.data for name, weight in model.named_parameters() if "lora_B" in name]
    originals = [weight.clone() for weight in weights]
    random = torch.Generator().manual_seed(0)
    deviation = TRIAL_SIZE / math.sqrt(model.active_peft_config.r)
    for weight in weights:
        weight.copy_(deviation * torch.randn(weight.shape, generator=random))
    try:
        yield
    finally:
        for weight, original in zip(weights, originals, strict=True):
            weight.copy_(original)


def _as_vllm_builds_it(model: Any) -> Any:
    """Of some checkpoints with a vision tower transformers loads the language model alone, and vLLM the whole."""
    config = AutoConfig.from_pretrained(model.name_or_path, trust_remote_code=False)
    if config.model_type == model.config.model_type:
        return model
    with torch.device("meta"):
        return AutoModelForImageTextToText.from_config(config)


def _decoder_prefix(model: Any) -> str:
    """How an adapter's names for the weights of the language model's layers begin."""
    table = model.get_input_embeddings()
    table_name = next(name for name, module in model.named_modules() if module is table)
    return f"base_model.model.{table_name.rpartition('.')[0]}."


def vllm_rank(rank: int) -> int:
    """The least of the limits that vLLM takes which holds an adapter of this rank."""
    if rank > VLLM_RANKS[-1]:
        raise OptionError(f"vLLM's rollouts take a lora_rank of {VLLM_RANKS[-1]} at most")
    return next(limit for limit in VLLM_RANKS if limit >= rank)


def check_rollouts(rank: int) -> None:
    """Before a model of many gigabytes is fetched."""
    vllm_rank(rank)
    require_extra("vllm", "vllm")
