"""A policy's language model with its prompt and budget, as it is trained and stored."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from connectionmind.errors import ModelError
from connectionmind.hardware import best_device
from connectionmind.policies.compact_model import CompactLanguageModel, compact_tokenizer, new_compact_model
from connectionmind.policies.compact_prompt import CompactPrompt
from connectionmind.policies.episode import Budget
from connectionmind.policies.language_models import load_causal_lm, merged, with_lora
from connectionmind.policies.prompt import Prompt
from connectionmind.policies.text_prompt import TextPrompt
from connectionmind.policies.torch_backend import CachingTorchBackend, TorchBackend
from connectionmind.policies.walking import Walker

WALK_FILE = "walk.json"


@dataclass
class Policy:
    model: Any
    tokenizer: Any
    prompt: Prompt
    budget: Budget

    @classmethod
    def compact(cls, seed: int, budget: Budget) -> Policy:
        return cls(new_compact_model(seed).to(best_device()), compact_tokenizer(), CompactPrompt(), budget)

    @classmethod
    def pretrained(cls, source: str | Path, budget: Budget, titles: bool = True) -> Policy:
        """Any causal language model, by its Hugging Face id or folder."""
        model, tokenizer = load_causal_lm(source)
        prompt = TextPrompt(tokenizer, titles)
        context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        if context:
            budget = _fitted(budget, prompt, context, source)
        return cls(model, tokenizer, prompt, budget)

    def add_lora(self, rank: int, seed: int) -> None:
        self.model = with_lora(self.model, rank, seed)

    def merge_lora(self) -> None:
        """Fold the adapter into the weights, so that the stored folder needs no other."""
        self.model = merged(self.model)

    def walker(self) -> Walker:
        if isinstance(self.prompt, TextPrompt) and self.model.device.type == "cpu":
            return Walker(self.prompt, self.budget, CachingTorchBackend(self.model, self.prompt))
        batch_size = 4 if isinstance(self.prompt, TextPrompt) else 32
        return Walker(self.prompt, self.budget, TorchBackend(self.model, self.prompt, batch_size))

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        walk: dict[str, Any] = {"budget": asdict(self.budget), "prompt": "compact"}
        if isinstance(self.prompt, TextPrompt):
            self.tokenizer.save_pretrained(folder)
            walk |= {"prompt": "text", "titles": self.prompt.titles}
        (folder / WALK_FILE).write_text(json.dumps(walk, indent=2))

    @classmethod
    def load(cls, folder: Path) -> Policy:
        walk = json.loads((folder / WALK_FILE).read_text())
        budget = Budget(**walk["budget"])
        if walk["prompt"] == "text":
            return cls.pretrained(folder, budget, walk["titles"])
        model = CompactLanguageModel.from_pretrained(folder, use_safetensors=True).to(best_device())
        return cls(model, compact_tokenizer(), CompactPrompt(), budget)


def load_text_prompt(folder: Path) -> tuple[TextPrompt, Budget]:
    """A stored policy without its weights, for a back end that holds them itself."""
    walk = json.loads((folder / WALK_FILE).read_text())
    if walk["prompt"] != "text":
        raise ModelError("vLLM serves pretrained policies only, and this model has the compact one")
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return TextPrompt(tokenizer, walk["titles"]), Budget(**walk["budget"])


def _fitted(budget: Budget, prompt: TextPrompt, context: int, source: str | Path) -> Budget:
    """The budget, shrunk until its longest possible episode fits the model's context."""
    while prompt.longest_episode(budget) >= context:
        smaller = Budget(*(max(count * 7 // 8, min(count, 1)) for count in asdict(budget).values()))
        if smaller == budget:
            raise ModelError(f"{source}: a context of {context} tokens is too short for an episode")
        budget = smaller
    return budget
