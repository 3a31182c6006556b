"""A model's policy on the back end that the caller names."""

from __future__ import annotations

from typing import TYPE_CHECKING

from connectionmind.errors import OptionError
from connectionmind.policies.policy import load_text_prompt
from connectionmind.policies.vllm_backends import VllmEndpoint, VllmInProcess
from connectionmind.policies.walking import Walker

if TYPE_CHECKING:
    from connectionmind.model import Model


def open_walker(model: Model, backend: str, timeout: float) -> Walker:
    if backend == "transformers":
        return model.policy.walker()
    if backend != "vllm" and not backend.startswith(("http://", "https://")):
        raise OptionError(f"the back end must be transformers, vllm or the URL of `vllm serve`, not {backend!r}")
    if model.stored is None:
        raise OptionError("save the model before serving its policy with vLLM")
    folder = model.stored.checked("policy")
    prompt, budget = load_text_prompt(folder)
    if backend == "vllm":
        return Walker(prompt, budget, VllmInProcess(folder, prompt, max_model_len=prompt.longest_episode(budget) + 1))
    return Walker(prompt, budget, VllmEndpoint(backend, prompt, timeout))
