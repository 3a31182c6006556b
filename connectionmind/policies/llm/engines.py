"""What runs a language model on token ids: transformers, vLLM in this process, or `vllm serve`."""

import math
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from transformers import GenerationConfig

from connectionmind.errors import ModelError, OptionError, require_extra
from connectionmind.policies.language_models import pad_right
from connectionmind.policies.llm.endpoints import post_json

PROMPTS_PER_BATCH, PROMPTS_PER_REQUEST = 64, 1024
"""`vllm serve` refuses a request with more."""
NextToken = tuple[int, dict[int, float]]
"""The token that came next, and the log-probabilities of it and of those asked about."""


class Engine(Protocol):
    def complete(self, prompts: list[list[int]], most: int, stop: int) -> list[list[int]]:
        """Each prompt's likeliest next tokens, up to and including `stop`, or `most` of them."""
        ...


class TorchEngine:
    def __init__(self, model: Any) -> None:
        self.model = model

    @torch.inference_mode()
    def complete(self, prompts: list[list[int]], most: int, stop: int) -> list[list[int]]:
        completions = []
        for start in range(0, len(prompts), PROMPTS_PER_BATCH):
            batch = [np.array(prompt[::-1]) for prompt in prompts[start : start + PROMPTS_PER_BATCH]]
            tokens, mask = pad_right(batch, stop).flip(1), pad_right([np.ones(len(row)) for row in batch], 0).flip(1)
            greedy = GenerationConfig(
                max_new_tokens=most,
                eos_token_id=stop,
                pad_token_id=stop,
                do_sample=False,
                repetition_penalty=1.0,
                use_cache=True,
            )
            device = self.model.device
            written = self.model.generate(
                input_ids=tokens.to(device), attention_mask=mask.to(device), generation_config=greedy
            )
            completions += [
                row[: row.index(stop) + 1] if stop in row else row for row in written[:, tokens.shape[1] :].tolist()
            ]
        return completions


class VllmEngine(ABC):
    @abstractmethod
    def generate(self, prompts: list[list[int]], sampling: dict[str, Any]) -> list[list[NextToken]]: ...

    def complete(self, prompts: list[list[int]], most: int, stop: int) -> list[list[int]]:
        greedy = {"temperature": 0.0, "repetition_penalty": 1.0, "logprobs": 0}
        written = self.generate(prompts, greedy | {"max_tokens": most, "stop_token_ids": [stop]})
        return [[token for token, _ in tokens] for tokens in written]


class VllmInProcess(VllmEngine):
    def __init__(self, model: str | Path, **engine_options: Any) -> None:
        require_extra("vllm", "vllm")
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        from vllm import LLM

        defaults = {"enable_prefix_caching": True, "skip_tokenizer_init": True}
        self._engine = LLM(str(model), **defaults | engine_options)
        self._adapter: Any = None

    def generate(self, prompts: list[list[int]], sampling: dict[str, Any]) -> list[list[NextToken]]:
        from vllm import SamplingParams

        results = self._engine.generate(
            [{"prompt_token_ids": prompt} for prompt in prompts],
            SamplingParams(detokenize=False, **sampling),
            use_tqdm=False,
            lora_request=self._adapter,
        )
        outputs = (result.outputs[0] for result in results)
        return [
            [
                (token, {asked: score.logprob for asked, score in scores.items()})
                for token, scores in zip(out.token_ids, out.logprobs, strict=True)
            ]
            for out in outputs
        ]

    def use_adapter(self, folder: Path) -> None:
        """Answer with this LoRA adapter from now on, as GRPO's rollouts need."""
        from vllm.lora.request import LoRARequest

        # A new name and number each time, or vLLM would reuse the old weights and their cached prefixes.
        number = self._adapter.lora_int_id + 1 if self._adapter else 1
        self._adapter = LoRARequest(f"policy-{number}", number, str(folder))


class VllmEndpoint(VllmEngine):
    """A key for the server is read from VLLM_API_KEY."""

    def __init__(self, url: str, timeout: float = math.inf) -> None:
        self._url = url.rstrip("/").removesuffix("/v1")
        self._timeout = None if math.isinf(timeout) else timeout

    def generate(self, prompts: list[list[int]], sampling: dict[str, Any]) -> list[list[NextToken]]:
        choices = []
        for start in range(0, len(prompts), PROMPTS_PER_REQUEST):
            body = {"prompt": prompts[start : start + PROMPTS_PER_REQUEST], "return_tokens_as_token_ids": True}
            reply = post_json(f"{self._url}/v1/completions", body | sampling, "VLLM_API_KEY", self._timeout)
            choices += sorted(reply["choices"], key=lambda choice: choice["index"])
        if len(choices) != len(prompts):
            raise ModelError(f"{len(choices)} answers came back for {len(prompts)} prompts")
        scores = (choice["logprobs"] for choice in choices)
        return [
            [
                (_number(token), {_number(asked): value for asked, value in top.items()})
                for token, top in zip(score["tokens"], score["top_logprobs"], strict=True)
            ]
            for score in scores
        ]


def open_engine(backend: str, folder: Path, longest: int, timeout: float) -> VllmEngine:
    """`backend` is "vllm", which loads `folder` for sequences of up to `longest` tokens, or a server's URL."""
    return VllmInProcess(folder, max_model_len=longest) if backend == "vllm" else VllmEndpoint(backend, timeout)


def check_backend(backend: str) -> None:
    if backend not in ("transformers", "vllm") and not backend.startswith(("http://", "https://")):
        raise OptionError(f"the back end must be transformers, vllm or the URL of `vllm serve`, not {backend!r}")


def _number(token: str) -> int:
    return int(token.removeprefix("token_id:"))
