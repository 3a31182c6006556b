"""A stored policy on vLLM, which holds its weights."""

from pathlib import Path

from connectionmind.policies.policy import load_text_prompt
from connectionmind.policies.vllm_backends import VllmBackend, open_engine
from connectionmind.policies.walking import Walker


def vllm_walker(folder: Path, backend: str, timeout: float) -> Walker:
    prompt, budget = load_text_prompt(folder)
    engine = open_engine(backend, folder, prompt.longest_episode(budget) + 1, timeout)
    return Walker(prompt, budget, VllmBackend(engine, prompt))
