"""What runs a language model on token ids: transformers, vLLM in this process, or `vllm serve`."""

import json
import math
import os
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

import numpy as np
import torch
from transformers import GenerationConfig

from connectionmind.errors import EndpointError, ModelError, OptionError, require_extra
from connectionmind.policies.language_models import pad_right
from connectionmind.policies.llm.client import Endpoint, is_url

PROMPTS_PER_BATCH, PROMPTS_PER_REQUEST = 32, 1024
"""`vllm serve` refuses a request with more."""
PROBE, PROBE_TOKENS, PROBE_TOLERANCE = "probe.json", 48, 0.15
"""The mean difference in log-probability that rounding to bfloat16 stays within."""
WORKING_BYTES = 8 * 2**30
"""The GPU memory that vLLM gets beyond the weights, for activations and its cache."""
SEQUENCES_AT_ONCE = 64
"""What fits in that. vLLM's default is up to 1,024, and it does not start unless it has room for them all."""


class Completion(NamedTuple):
    tokens: list[int]
    log_probabilities: list[float]
    """Of each token, at temperature 1."""


class Completer(Protocol):
    def complete(
        self, prompts: list[list[int]], most: int, stop: int, temperature: float = 0
    ) -> list[list[int]]:
        """Each prompt's next tokens, up to and including `stop`, or `most` of them. At 0 the likeliest."""
        ...


class Engine(Completer, Protocol):
    def samples(self, prompt: list[int], count: int, most: int, stop: int) -> list[list[int]]:
        """Completions drawn at temperature 1, and the same ones each time."""
        ...


class TorchEngine:
    def __init__(self, model: Any) -> None:
        self.model = model

    @torch.inference_mode()
    def complete(
        self, prompts: list[list[int]], most: int, stop: int, temperature: float = 0
    ) -> list[list[int]]:
        # Each is given, or the model's own defaults would bend the distribution that GRPO assumes.
        sampling = {"temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {}
        ends = {"max_new_tokens": most, "eos_token_id": stop, "pad_token_id": stop}
        config = GenerationConfig(
            do_sample=bool(sampling), repetition_penalty=1.0, use_cache=True, **ends, **sampling
        )
        completions, was_training = {}, self.model.training
        self.model.eval()  # in training, activation checkpointing would switch the cache off
        by_length = np.argsort(list(map(len, prompts)), kind="stable").tolist()
        for start in range(0, len(prompts), PROMPTS_PER_BATCH):
            numbers = by_length[start : start + PROMPTS_PER_BATCH]
            batch = [np.array(prompts[number][::-1]) for number in numbers]
            tokens, mask = (
                pad_right(batch, stop).flip(1),
                pad_right([np.ones(len(row)) for row in batch], 0).flip(1),
            )
            device = self.model.device
            written = self.model.generate(
                input_ids=tokens.to(device),
                attention_mask=mask.to(device),
                generation_config=config,
            )
            for number, row in zip(numbers, written[:, tokens.shape[1] :].tolist(), strict=True):
                completions[number] = row[: row.index(stop) + 1] if stop in row else row
        self.model.train(was_training)
        return [completions[number] for number in range(len(prompts))]

    def samples(self, prompt: list[int], count: int, most: int, stop: int) -> list[list[int]]:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return self.complete([prompt] * count, most, stop, temperature=1)


def _sampling(most: int, stop: int, temperature: float) -> dict[str, Any]:
    plain = {"top_k": 0, "top_p": 1.0, "repetition_penalty": 1.0}
    return plain | {"max_tokens": most, "stop_token_ids": [stop], "temperature": temperature}


class _Vllm(ABC):
    @abstractmethod
    def _generate(self, prompts: list[list[int]], sampling: dict[str, Any]) -> list[list[int]]: ...

    def complete(
        self, prompts: list[list[int]], most: int, stop: int, temperature: float = 0
    ) -> list[list[int]]:
        return self._generate(prompts, _sampling(most, stop, temperature))

    def samples(self, prompt: list[int], count: int, most: int, stop: int) -> list[list[int]]:
        return self._generate([prompt], _sampling(most, stop, 1) | {"n": count, "seed": 0})


class VllmInProcess(_Vllm):
    def __init__(self, model: str | Path, weight_bytes: int, **engine_options: Any) -> None:
        require_extra("vllm", "vllm")
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        from vllm import LLM

        # A vision tower would need the tokenizer and an image processor, and memory that nothing here uses.
        defaults = {
            "enable_prefix_caching": True,
            "skip_tokenizer_init": True,
            "language_model_only": True,
        }
        try:
            self._engine = LLM(str(model), **defaults | gpu_share(weight_bytes) | engine_options)
        except Exception as error:  # of every type, and from another process too
            raise ModelError(
                f"vLLM could not start on {model}: {error}. "
                'If a script starts it, the script\'s work must stand under `if __name__ == "__main__":`'
            ) from error
        self._adapter: Any = None

    def scored(
        self, prompts: list[list[int]], most: int, stop: int, temperature: float
    ) -> list[Completion]:
        """As `complete`, with how likely vLLM found each token."""
        completions = []
        for output in self._outputs(prompts, _sampling(most, stop, temperature) | {"logprobs": 0}):
            steps = zip(output.token_ids, output.logprobs, strict=True)
            completions.append(
                Completion(list(output.token_ids), [step[token].logprob for token, step in steps])
            )
        return completions

    def _generate(self, prompts: list[list[int]], sampling: dict[str, Any]) -> list[list[int]]:
        return [list(output.token_ids) for output in self._outputs(prompts, sampling)]

    def _outputs(self, prompts: list[list[int]], sampling: dict[str, Any]) -> list[Any]:
        from vllm import SamplingParams

        results = self._engine.generate(
            [{"prompt_token_ids": prompt} for prompt in prompts],
            SamplingParams(detokenize=False, **sampling),
            use_tqdm=False,
            lora_request=self._adapter,
        )
        return [output for result in results for output in result.outputs]

    def use_adapter(self, folder: Path) -> None:
        """Answer with this LoRA adapter from now on, as GRPO's rollouts need."""
        from vllm.lora.request import LoRARequest

        # A new name and number each time, or vLLM would reuse the old weights and their cached prefixes.
        number = self._adapter.lora_int_id + 1 if self._adapter else 1
        self._adapter = LoRARequest(f"policy-{number}", number, str(folder))


def gpu_share(weight_bytes: int) -> dict[str, float]:
    """By default an engine claims nine tenths of the GPU, and leaves no room for a planner, a trainer or a twin."""
    if not torch.cuda.is_available():
        return {}
    total = torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
    share = math.ceil(100 * (weight_bytes + WORKING_BYTES) / total) / 100
    return {"gpu_memory_utilization": min(share, 0.9), "max_num_seqs": SEQUENCES_AT_ONCE}


class VllmEndpoint(_Vllm):
    """A key for the server is read from VLLM_API_KEY."""

    def __init__(self, url: str, folder: Path, timeout: float = math.inf) -> None:
        """The server must hold the weights in `folder`."""
        parts = urlsplit(url)
        with_version = parts._replace(path=parts.path.rstrip("/").removesuffix("/v1") + "/v1")
        self._endpoint = Endpoint(with_version.geturl(), "VLLM_API_KEY", timeout, retries=0)
        self._probe = (
            json.loads((folder / PROBE).read_text()) if (folder / PROBE).exists() else None
        )
        self._is_checked = False

    def _generate(self, prompts: list[list[int]], sampling: dict[str, Any]) -> list[list[int]]:
        # A server that has failed may come back with other weights.
        was_checked, self._is_checked, completions = self._is_checked, False, []
        if not was_checked:
            self._check_weights()
        for start in range(0, len(prompts), PROMPTS_PER_REQUEST):
            batch = prompts[start : start + PROMPTS_PER_REQUEST]
            with self._choices(batch, return_token_ids=True, **sampling) as choices:
                completions += [
                    choice["token_ids"]
                    for choice in sorted(choices, key=lambda choice: choice["index"])
                ]
        self._is_checked = True
        return completions

    def _check_weights(self) -> None:
        if self._probe:
            with self._choices([self._probe["tokens"]], echo=True, logprobs=0, max_tokens=1) as (
                choice,
            ):
                theirs = choice["logprobs"]["token_logprobs"][1:PROBE_TOKENS]
                difference = np.abs(np.subtract(theirs, self._probe["log_probabilities"])).mean()
            if difference > PROBE_TOLERANCE:
                raise EndpointError(
                    self._endpoint.name, "is served with other weights than the model's own"
                )

    def _choices(
        self, prompts: list[list[int]], **parameters: Any
    ) -> AbstractContextManager[list[Any]]:
        # An empty name stands for the server's one model.
        return self._endpoint.choices("/completions", {"model": "", "prompt": prompts} | parameters)


@torch.inference_mode()
def write_probe(model: Any, text: list[int], folder: Path) -> None:
    """How likely the model finds some tokens like those that it was trained on, which tells its weights from others."""
    tokens = torch.from_numpy(np.resize(text, PROBE_TOKENS)).to(model.device)
    scores = model(input_ids=tokens[None]).logits[0, :-1].float().log_softmax(dim=1)
    probe = {
        "tokens": tokens.tolist(),
        "log_probabilities": scores.gather(1, tokens[1:, None])[:, 0].tolist(),
    }
    (folder / PROBE).write_text(json.dumps(probe))


def open_engine(backend: str, folder: Path, longest: int, timeout: float) -> Engine:
    """`backend` is "vllm", which loads `folder` for sequences of up to `longest` tokens, or a server's URL."""
    if backend != "vllm":
        return VllmEndpoint(backend, folder, timeout)
    return VllmInProcess(
        folder, sum(f.stat().st_size for f in folder.glob("*.safetensors")), max_model_len=longest
    )


def check_backend(backend: str) -> None:
    if backend not in ("transformers", "vllm") and not is_url(backend):
        raise OptionError(
            f"the back end must be transformers, vllm or the URL of `vllm serve`, not {backend!r}"
        )
