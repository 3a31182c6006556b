"""A model's policy on the back end that the caller names."""

from __future__ import annotations

from typing import TYPE_CHECKING

from connectionmind.errors import OptionError
from connectionmind.policies.policy import load_text_prompt
from connectionmind.policies.vllm_backends import VllmBackend, check_backend, open_engine
from connectionmind.policies.walking import Walker

if TYPE_CHECKING:
    from connectionmind.model import Model


def open_walker(model: Model, backend: str, timeout: float) -> Walker:
    if backend == "transformers":
        return model.policy.walker()
    check_backend(backend)
    if model.stored is None:
        raise OptionError("save the model before serving its policy with vLLM")
    folder = model.stored.checked("policy")
    prompt, budget = load_text_prompt(folder)
    engine = open_engine(backend, folder, prompt.longest_episode(budget) + 1, timeout)
    return Walker(prompt, budget, VllmBackend(engine, prompt))
