"""GRPO's rollouts from vLLM, and the checks that they come from the model in training."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.torch
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from connectionmind.errors import ModelError, OptionError, require_extra
from connectionmind.policies.learning import Draws
from connectionmind.policies.llm.engines import PROBE_TOLERANCE, Completion, VllmInProcess
from connectionmind.policies.llm.pretrained import (
    PROBE_QUESTION,
    REPLY_TOKENS,
    PretrainedPolicy,
    TokenAgent,
)

if TYPE_CHECKING:
    from peft import PeftModel
    from transformers import PreTrainedModel

VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""The values that vLLM takes for `max_lora_rank`."""
REPLIES_COMPARED = 8
TRIAL_ADAPTER_SIZE = 0.1
"""It moves each projection by about this share of its input, far more than rounding does."""


class VllmRollouts:
    """Starts vLLM and tries an adapter on it at once, so that a fault shows before any training."""

    def __init__(self, policy: PretrainedPolicy, seed: int, options: Mapping[str, object]) -> None:
        self._policy = policy
        self._is_compared = False
        self._scratch = tempfile.TemporaryDirectory()
        model = policy.model.get_base_model()
        self._trained_prefix = _decoder_prefix(model)
        self._served_prefix = _decoder_prefix(_as_vllm_builds_it(model))
        defaults: dict[str, object] = {
            "enable_lora": True,
            "max_lora_rank": vllm_rank(policy.model.active_peft_config.r),
            "max_model_len": policy.context,
            "seed": seed + int(os.environ.get("RANK", "0")),
        }
        if "LOCAL_RANK" in os.environ:
            # Under `accelerate launch` each process keeps an engine of its own, on its own GPU.
            defaults["distributed_executor_backend"] = "external_launcher"
        weight_bytes = model.get_memory_footprint()
        self._engine = VllmInProcess(model.name_or_path, weight_bytes, **{**defaults, **options})
        self._try_an_adapter()

    def current(self) -> TokenAgent:
        """The policy as it now is, on vLLM."""
        self._hand_over_adapter()
        policy = self._policy
        return TokenAgent(self, policy.tokenizer, policy.context, policy.titles, policy.last_turn)

    def complete(
        self, prompts: list[list[int]], most: int, stop: int, temperature: float = 0
    ) -> list[list[int]]:
        """The first call also compares vLLM's log-probabilities with the trainer's."""
        if self._is_compared:
            return self._engine.complete(prompts, most, stop, temperature)
        completions = self._engine.scored(prompts, most, stop, temperature)
        gap = self._gap(prompts, completions)
        if gap > PROBE_TOLERANCE:
            raise _mismatch_error(
                f"its log-probabilities are {gap:.2f} from the trainer's on average"
            )
        self._is_compared = True
        return [completion.tokens for completion in completions]

    def _try_an_adapter(self) -> None:
        """vLLM drops an adapter's weights in silence if it cannot place their names.

        A new adapter changes nothing, and would not show that. So vLLM is given a random one, and
        must then be nearer to the model with that adapter than to the model without it.
        """
        prompts = [self._policy.prompt(PROBE_QUESTION)] * REPLIES_COMPARED
        stop = self._policy.tokenizer.eos_token_id
        with _random_adapter(self._policy.model):
            self._hand_over_adapter()
            completions = self._engine.scored(prompts, REPLY_TOKENS, stop, temperature=1)
            gap_with_adapter = self._gap(prompts, completions)
        gap_without_adapter = self._gap(prompts, completions)
        if gap_with_adapter >= gap_without_adapter:
            raise _mismatch_error("it ignores this model's LoRA adapter")

    def _hand_over_adapter(self) -> None:
        """Save the adapter under the names that vLLM has for the layers, and have it loaded."""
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
        """mean |the trainer's log-probability - vLLM's|, over the tokens that vLLM drew."""
        differences = []
        for prompt, completion in zip(prompts[:REPLIES_COMPARED], completions, strict=False):
            draws = Draws(np.array(prompt), np.array(completion.tokens))
            ours = self._policy.log_probabilities(self._policy.model, [draws], temperature=1)
            differences.append(ours.cpu().numpy() - completion.log_probabilities)
        return float(np.abs(np.concatenate(differences)).mean())


def _mismatch_error(symptom: str) -> ModelError:
    return ModelError(
        f"vLLM's rollouts are not those of the model in training: {symptom}. "
        "Set vllm_rollouts = false"
    )


@contextmanager
def _random_adapter(model: PeftModel) -> Iterator[None]:
    weights = [weight.data for name, weight in model.named_parameters() if "lora_B" in name]
    originals = [weight.clone() for weight in weights]
    random = torch.Generator().manual_seed(0)
    deviation = TRIAL_ADAPTER_SIZE / math.sqrt(model.active_peft_config.r)
    for weight in weights:
        weight.copy_(deviation * torch.randn(weight.shape, generator=random))
    try:
        yield
    finally:
        for weight, original in zip(weights, originals, strict=True):
            weight.copy_(original)


def _as_vllm_builds_it(model: PreTrainedModel) -> PreTrainedModel:
    """The model, or an empty one of its whole checkpoint, for the names of its layers.

    If a checkpoint has a vision tower, transformers may load only the language model, but vLLM
    builds the whole.
    """
    config = AutoConfig.from_pretrained(model.name_or_path, trust_remote_code=False)
    if config.model_type == model.config.model_type:
        return model
    with torch.device("meta"):
        return AutoModelForImageTextToText.from_config(config)


def _decoder_prefix(model: PreTrainedModel) -> str:
    """How an adapter's names for the weights of the language model's layers begin."""
    table = model.get_input_embeddings()
    table_name = next(name for name, module in model.named_modules() if module is table)
    decoder_name = table_name.rpartition(".")[0]
    return f"base_model.model.{decoder_name}."


def vllm_rank(rank: int) -> int:
    """The smallest `max_lora_rank` that holds an adapter of this rank."""
    if rank > VLLM_RANKS[-1]:
        raise OptionError(f"vLLM's rollouts take a lora_rank of {VLLM_RANKS[-1]} at most")
    return next(limit for limit in VLLM_RANKS if limit >= rank)


def check_rollouts(rank: int) -> None:
    """Refuse what cannot work, before a model of many gigabytes is fetched."""
    vllm_rank(rank)
    require_extra("vllm", "vllm")
