"""What runs a language model on token ids: transformers, vLLM in this process, or `vllm serve`."""

from __future__ import annotations

import json
import math
import os
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol
from urllib.parse import urlsplit

import numpy as np
import torch
from transformers import GenerationConfig

from connectionmind.errors import EndpointError, ModelError, OptionError, require_extra
from connectionmind.policies.language_models import pad_right
from connectionmind.policies.llm.client import Endpoint, is_url

if TYPE_CHECKING:
    from transformers import PreTrainedModel
    from vllm import CompletionOutput
    from vllm.lora.request import LoRARequest

PROMPTS_PER_BATCH = 32
PROMPTS_PER_REQUEST = 1024
"""`vllm serve` refuses a request with more."""
PROBE_FILE = "probe.json"
PROBE_TOKENS = 48
PROBE_TOLERANCE = 0.15
"""The mean difference in log-probability that rounding to bfloat16 stays within."""
WORKING_BYTES = 8 * 2**30
"""The GPU memory that vLLM gets beyond the weights, for activations and its cache."""
SEQUENCES_AT_ONCE = 64
"""What fits in that. vLLM's default is up to 1,024, and it does not start without room for all."""


class Completion(NamedTuple):
    tokens: list[int]
    log_probabilities: list[float]
    """Of each token, at temperature 1."""


class Completer(Protocol):
    def complete(
        self, prompts: list[list[int]], most: int, stop: int, temperature: float = 0
    ) -> list[list[int]]:
        """Each prompt's next tokens, up to and including `stop`, or else `most` of them.

        At a temperature of 0, each is the likeliest.
        """
        ...


class Engine(Completer, Protocol):
    def samples(self, prompt: list[int], count: int, most: int, stop: int) -> list[list[int]]:
        """Completions drawn at temperature 1, and the same ones each time."""
        ...


class TorchEngine:
    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model

    @torch.inference_mode()
    def complete(
        self, prompts: list[list[int]], most: int, stop: int, temperature: float = 0
    ) -> list[list[int]]:
        config = _generation_config(most, stop, temperature)
        was_training = self.model.training
        self.model.eval()  # in training, activation checkpointing would switch the cache off

        # Prompts of like length go together, so that little is padding.
        by_length = np.argsort([len(prompt) for prompt in prompts], kind="stable").tolist()
        completions: dict[int, list[int]] = {}
        for start in range(0, len(prompts), PROMPTS_PER_BATCH):
            numbers = by_length[start : start + PROMPTS_PER_BATCH]
            batch = [prompts[number] for number in numbers]
            completions.update(zip(numbers, self._generate(batch, config, stop), strict=True))

        self.model.train(was_training)
        return [completions[number] for number in range(len(prompts))]

    def _generate(
        self, prompts: list[list[int]], config: GenerationConfig, stop: int
    ) -> list[list[int]]:
        # [prompts, positions], padded on the left, so that all the prompts end together.
        backwards = [np.array(prompt[::-1]) for prompt in prompts]
        tokens = pad_right(backwards, stop).flip(1)
        mask = pad_right([np.ones(len(prompt)) for prompt in prompts], 0).flip(1)

        sequences = self.model.generate(
            input_ids=tokens.to(self.model.device),
            attention_mask=mask.to(self.model.device),
            generation_config=config,
        )
        written = sequences[:, tokens.shape[1] :].tolist()
        return [_up_to(stop, row) for row in written]

    def samples(self, prompt: list[int], count: int, most: int, stop: int) -> list[list[int]]:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return self.complete([prompt] * count, most, stop, temperature=1)


def _generation_config(most: int, stop: int, temperature: float) -> GenerationConfig:
    """It sets every option by which a model's defaults would bend the softmax that GRPO assumes."""
    sampling = {"temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {}
    return GenerationConfig(
        do_sample=bool(sampling),
        repetition_penalty=1.0,
        use_cache=True,
        max_new_tokens=most,
        eos_token_id=stop,
        pad_token_id=stop,
        **sampling,
    )


def _up_to(stop: int, tokens: list[int]) -> list[int]:
    """Without the padding after the first `stop`."""
    return tokens[: tokens.index(stop) + 1] if stop in tokens else tokens


def _sampling(most: int, stop: int, temperature: float) -> dict[str, object]:
    """The same as `_generation_config`, in vLLM's words."""
    return {
        "top_k": 0,
        "top_p": 1.0,
        "repetition_penalty": 1.0,
        "max_tokens": most,
        "stop_token_ids": [stop],
        "temperature": temperature,
    }


class _Vllm(ABC):
    @abstractmethod
    def _generate(
        self, prompts: list[list[int]], sampling: dict[str, object]
    ) -> list[list[int]]: ...

    def complete(
        self, prompts: list[list[int]], most: int, stop: int, temperature: float = 0
    ) -> list[list[int]]:
        return self._generate(prompts, _sampling(most, stop, temperature))

    def samples(self, prompt: list[int], count: int, most: int, stop: int) -> list[list[int]]:
        return self._generate([prompt], _sampling(most, stop, 1) | {"n": count, "seed": 0})


class VllmInProcess(_Vllm):
    def __init__(self, model: str | Path, weight_bytes: int, **engine_options: object) -> None:
        require_extra("vllm", "vllm")
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        from vllm import LLM

        # A vision tower would need the tokenizer, an image processor and memory, all for nothing.
        defaults = {
            "enable_prefix_caching": True,
            "skip_tokenizer_init": True,
            "language_model_only": True,
        }
        try:
            options = {**defaults, **gpu_share(weight_bytes), **engine_options}
            self._engine = LLM(str(model), **options)
        except Exception as error:  # vLLM raises many types, some from another process
            raise ModelError(
                f"vLLM could not start on {model}: {error}. "
                "If a script starts it, the script's work must stand under "
                '`if __name__ == "__main__":`'
            ) from error
        self._adapter: LoRARequest | None = None

    def scored(
        self, prompts: list[list[int]], most: int, stop: int, temperature: float
    ) -> list[Completion]:
        """As `complete`, with how likely vLLM found each token."""
        # 0 asks for the drawn token's log-probability, and for no alternative's.
        sampling = _sampling(most, stop, temperature) | {"logprobs": 0}
        completions = []
        for output in self._outputs(prompts, sampling):
            steps = zip(output.token_ids, output.logprobs, strict=True)
            log_probabilities = [by_token[token].logprob for token, by_token in steps]
            completions.append(Completion(list(output.token_ids), log_probabilities))
        return completions

    def _generate(self, prompts: list[list[int]], sampling: dict[str, object]) -> list[list[int]]:
        return [list(output.token_ids) for output in self._outputs(prompts, sampling)]

    def _outputs(
        self, prompts: list[list[int]], sampling: dict[str, object]
    ) -> list[CompletionOutput]:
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

        # Without a new name and number, vLLM would reuse the old weights and cached prefixes.
        number = self._adapter.lora_int_id + 1 if self._adapter else 1
        self._adapter = LoRARequest(f"policy-{number}", number, str(folder))


def gpu_share(weight_bytes: int) -> dict[str, float]:
    """vLLM's options for claiming only the GPU memory that an engine needs.

    By default it claims nine tenths, which leaves no room for a trainer or another engine.
    """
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
        root = parts.path.rstrip("/").removesuffix("/v1")
        url_with_version = parts._replace(path=f"{root}/v1").geturl()
        self._endpoint = Endpoint(url_with_version, "VLLM_API_KEY", timeout, retries=0)
        probe_file = folder / PROBE_FILE
        self._probe = json.loads(probe_file.read_text()) if probe_file.exists() else None
        self._is_checked = False

    def _generate(self, prompts: list[list[int]], sampling: dict[str, object]) -> list[list[int]]:
        # A server that fails may come back with other weights, so a failure undoes the check.
        was_checked = self._is_checked
        self._is_checked = False
        if not was_checked:
            self._check_weights()

        completions = []
        for start in range(0, len(prompts), PROMPTS_PER_REQUEST):
            batch = prompts[start : start + PROMPTS_PER_REQUEST]
            with self._choices(batch, return_token_ids=True, **sampling) as choices:
                in_order = sorted(choices, key=lambda choice: choice["index"])
                completions += [choice["token_ids"] for choice in in_order]
        self._is_checked = True
        return completions

    def _check_weights(self) -> None:
        """The server must find the probe's tokens as likely as the saved model did."""
        if not self._probe:
            return
        with self._choices([self._probe["tokens"]], echo=True, logprobs=0, max_tokens=1) as choices:
            (choice,) = choices
            # The first token has no probability, and the one after the probe is the server's own.
            served = choice["logprobs"]["token_logprobs"][1:PROBE_TOKENS]
            difference = np.abs(np.subtract(served, self._probe["log_probabilities"])).mean()
        if difference > PROBE_TOLERANCE:
            cause = "is served with other weights than the model's own"
            raise EndpointError(self._endpoint.name, cause)

    def _choices(
        self, prompts: list[list[int]], **parameters: object
    ) -> AbstractContextManager[list[Any]]:
        # An empty name stands for the server's one model.
        body = {"model": "", "prompt": prompts, **parameters}
        return self._endpoint.choices("/completions", body)


@torch.inference_mode()
def write_probe(model: PreTrainedModel, text: list[int], folder: Path) -> None:
    """Store how likely the model finds some tokens, which tells its weights from any others.

    `text` should be like what it was trained on. It is cut or repeated to PROBE_TOKENS.
    """
    tokens = torch.from_numpy(np.resize(text, PROBE_TOKENS)).to(model.device)
    logits = model(input_ids=tokens[None]).logits[0, :-1]  # [PROBE_TOKENS - 1, vocabulary]
    log_probabilities = logits.float().log_softmax(dim=1)
    of_next_tokens = log_probabilities.gather(1, tokens[1:, None])[:, 0]
    probe = {"tokens": tokens.tolist(), "log_probabilities": of_next_tokens.tolist()}
    (folder / PROBE_FILE).write_text(json.dumps(probe))


def open_engine(backend: str, folder: Path, longest: int, timeout: float) -> Engine:
    """`backend` is a server's URL, or "vllm" to load `folder` for up to `longest` tokens here."""
    if backend != "vllm":
        return VllmEndpoint(backend, folder, timeout)
    weight_bytes = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    return VllmInProcess(folder, weight_bytes, max_model_len=longest)


def check_backend(backend: str) -> None:
    if backend not in ("transformers", "vllm") and not is_url(backend):
        raise OptionError(
            f"the back end must be transformers, vllm or the URL of `vllm serve`, not {backend!r}"
        )
