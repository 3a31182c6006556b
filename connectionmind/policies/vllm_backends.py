"""vLLM, in this process or behind `vllm serve`.

Each line is one request for one token. An episode's requests are prefixes of each other, so with prefix
caching vLLM reads the episode about once, and all users' lines share its batches.
"""

import json
import math
import os
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from connectionmind.compiled import Array
from connectionmind.errors import ModelError, OptionError, require_extra
from connectionmind.policies.prompt import Prompt, Question

NextToken = tuple[int, dict[int, float]]
"""The token that came next, and the log-probabilities of it and of those asked about."""


class VllmEngine(ABC):
    @abstractmethod
    def generate(self, prompts: list[list[int]], sampling: dict[str, Any]) -> list[list[NextToken]]: ...

    def complete(self, prompts: list[list[int]], most: int, stop: int) -> list[list[int]]:
        greedy = {"temperature": 0.0, "repetition_penalty": 1.0, "logprobs": 0}
        written = self.generate(prompts, greedy | {"max_tokens": most, "stop_token_ids": [stop]})
        return [[token for token, _ in tokens] for tokens in written]


class VllmBackend:
    def __init__(self, engine: VllmEngine, prompt: Prompt) -> None:
        self.engine, self.prompt = engine, prompt

    def yes_probabilities(self, questions: Sequence[Question]) -> list[Array]:
        yes, no = self.prompt.yes, self.prompt.no
        asked = self._ask(questions, {"temperature": 0.0, "logprobs": 2, "logprob_token_ids": [yes, no]})
        margins = [np.array([scores[yes] - scores[no] for _, scores in lines]) for lines in asked]
        return [0.5 + 0.5 * np.tanh(margin / 2) for margin in margins]

    def sample(self, questions: Sequence[Question]) -> list[tuple[Array, Array]]:
        # Spelled out, because a model's own generation settings would otherwise truncate the distribution.
        whole = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0, "logprobs": 0}
        return [
            (np.array([token for token, _ in lines]), np.array([scores[token] for token, scores in lines]))
            for lines in self._ask(questions, whole)
        ]

    def _ask(self, questions: Sequence[Question], sampling: dict[str, Any]) -> list[list[NextToken]]:
        prefixes = [question.tokens[:slot].tolist() for question in questions for slot in question.slots]
        answers = iter(self.engine.generate(prefixes, {"max_tokens": 1, **sampling}) if prefixes else [])
        return [[next(answers)[0] for _ in question.slots] for question in questions]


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
        body = {"prompt": prompts, "return_tokens_as_token_ids": True, **sampling}
        request = urllib.request.Request(
            f"{self._url}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        if key := os.environ.get("VLLM_API_KEY"):
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        with urllib.request.urlopen(request, timeout=self._timeout) as response:
            choices = sorted(json.load(response)["choices"], key=lambda choice: choice["index"])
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
