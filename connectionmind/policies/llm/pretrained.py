"""Any causal language model as the policy, on transformers or on vLLM."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from transformers import AutoTokenizer

from connectionmind.compiled import Array
from connectionmind.exploration import Frontier, Taste, Walk
from connectionmind.policies.language_models import load_causal_lm, logits_at, pad_right
from connectionmind.policies.learning import LanguagePolicy, Prompt, distinct
from connectionmind.policies.llm.engines import VllmEngine, VllmInProcess, open_engine
from connectionmind.policies.llm.prompt import TextPrompt

FACTS, LONGEST_PROMPT = "prompt.json", 4096


class PretrainedPolicy(LanguagePolicy):
    def __init__(self, source: str | Path, titles: bool = True, context: int = LONGEST_PROMPT) -> None:
        """By its Hugging Face id or folder."""
        self.model, self.tokenizer = load_causal_lm(source)
        longest = getattr(self.model.config.get_text_config(), "max_position_embeddings", None) or context
        self.language = TextPrompt(self.tokenizer, min(context, longest), titles)
        self.batch_size = 1 if self.model.device.type == "cpu" else 8

    @classmethod
    def load(cls, folder: Path) -> PretrainedPolicy:
        return cls(folder, **json.loads((folder / FACTS).read_text()))

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        (folder / FACTS).write_text(json.dumps({"context": self.language.context, "titles": self.language.titles}))

    def prompt(self, taste: Taste, frontier: Frontier) -> Prompt:
        return self.language(taste, frontier)

    def margins(self, forward: Callable[..., Any], prompts: Sequence[Prompt]) -> list[Tensor]:
        tokens = pad_right([prompt.tokens for prompt in prompts], self.language.no).to(self.model.device)
        sizes, ends = [len(prompt.ends) for prompt in prompts], np.concatenate([prompt.ends for prompt in prompts])
        logits = logits_at(forward, tokens, np.repeat(np.arange(len(prompts)), sizes), ends.clip(0))
        margins = logits[:, self.language.yes] - logits[:, self.language.no]
        return list((margins * margins.new_tensor(ends >= 0)).split(sizes))

    def text(self, prompt: Prompt) -> str:
        return self.tokenizer.decode(prompt.tokens)

    def vllm_sampler(self, scratch: Path, seed: int, options: Mapping[str, Any]) -> Callable[[], VllmPolicy]:
        """For GRPO's rollouts. Each call hands vLLM the LoRA adapter as it then is."""
        defaults = {
            "enable_lora": True,
            "max_lora_rank": max(self.model.active_peft_config.r, 8),
            "max_model_len": self.language.context,
            "seed": seed + int(os.environ.get("RANK", "0")),
        }
        if "LOCAL_RANK" in os.environ:
            # Under `accelerate launch` each process keeps an engine of its own, on its own GPU.
            defaults["distributed_executor_backend"] = "external_launcher"
        engine = VllmInProcess(self.model.config.name_or_path, **defaults | dict(options))

        def current() -> VllmPolicy:
            self.model.save_pretrained(scratch)
            engine.use_adapter(scratch)
            return VllmPolicy(engine, self.language)

        return current


@dataclass(frozen=True)
class VllmPolicy:
    """Each line is one request for one token. They are prefixes of each other, so vLLM reads a prompt about once."""

    engine: VllmEngine
    language: TextPrompt

    @classmethod
    def load(cls, folder: Path, backend: str, timeout: float) -> VllmPolicy:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        language = TextPrompt(tokenizer, **json.loads((folder / FACTS).read_text()))
        return cls(open_engine(backend, folder, language.context, timeout), language)

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        prompts, places = distinct([self.language(walk.start.taste, walk.frontier) for walk in walks])
        prefixes = [prompt.tokens[: end + 1].tolist() for prompt in prompts for end in prompt.ends if end >= 0]
        yes, no = self.language.yes, self.language.no
        sampling = {"max_tokens": 1, "temperature": 0.0, "logprobs": 2, "logprob_token_ids": [yes, no]}
        margins = iter([scores[yes] - scores[no] for ((_, scores),) in self.engine.generate(prefixes, sampling)])
        logits = [prompt.prior + [next(margins) if end >= 0 else 0 for end in prompt.ends] for prompt in prompts]
        return [logits[place] for place in places]
