"""Any causal language model as the agent, on transformers or on vLLM; and how it learns from its own tokens."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jinja2 import TemplateError
from torch import Tensor

from connectionmind.errors import ModelError
from connectionmind.exploration import Walk
from connectionmind.policies.examples import Example
from connectionmind.policies.language_models import (
    load_causal_lm,
    load_tokenizer,
    logits_at,
    pad_right,
)
from connectionmind.policies.learning import Draws, LanguagePolicy
from connectionmind.policies.llm.actions import written
from connectionmind.policies.llm.agent import Agent, Reply, conversation
from connectionmind.policies.llm.engines import Completer, TorchEngine, open_engine, write_probe
from connectionmind.policies.llm.prompt import LINES_PER_EXPANSION, Question, as_data, question
from connectionmind.policies.protocol import Policy, Rule
from connectionmind.support.arrays import among

FACTS, LONGEST_PROMPT = "prompt.json", 4096
TOKENS_PER_LIST, FEWEST_WRITTEN = 4, 16
PROBED = Question("Allowed: 8", {}, {}), "read A1 A2 A3 A4 B1 B2 E1 I1"


class TokenAgent(Agent):
    """It speaks through its tokenizer's chat template, to any engine."""

    temperature = 0.7

    def __init__(
        self,
        engine: Completer,
        tokenizer: Any,
        context: int,
        titles: bool = True,
        last_turn: bool = True,
    ) -> None:
        self.engine, self.tokenizer, self.context = engine, tokenizer, context
        self.titles, self.last_turn = titles, last_turn
        special = (
            token.content for token in tokenizer.added_tokens_decoder.values() if token.special
        )
        if forgeable := [token for token in special if token.strip() and as_data(token) == token]:
            raise ModelError(
                f"a title could hold this model's special token {forgeable[0]!r}; choose another model"
            )
        try:
            self.prompt(PROBED[0])
        except TemplateError as error:
            raise ModelError(
                f"this model's chat template refuses an instruction: {error}"
            ) from error

    @classmethod
    def on_vllm(cls, folder: Path, backend: str, timeout: float) -> TokenAgent:
        facts = json.loads((folder / FACTS).read_text())
        return cls(
            open_engine(backend, folder, facts["context"], timeout), load_tokenizer(folder), **facts
        )

    def question(self, walk: Walk) -> Question:
        """With fewer lines, if the context has no room for all."""
        most_lines = max(LINES_PER_EXPANSION * walk.allowed, 1)
        while most_lines:
            asked = question(walk, self.titles, most_lines)
            if len(self.prompt(asked)) + _longest_reply(asked) <= self.context:
                return asked
            most_lines //= 2
        raise ModelError(f"a context of {self.context} tokens is too short for a turn")

    def prompt(self, asked: Question) -> list[int]:
        messages = conversation(asked)
        if not self.tokenizer.chat_template:
            return self.tokenizer.encode(
                "".join(f"{message['content']}\n\n" for message in messages)
            )
        text = self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return self.tokenizer.encode(text, add_special_tokens=False)

    def write(
        self, questions: Sequence[Question], random: np.random.Generator | None
    ) -> list[Reply]:
        if random:
            torch.manual_seed(random.integers(2**31))
        prompts = list(map(self.prompt, questions))
        most = min(max(map(_longest_reply, questions)), self.context - max(map(len, prompts)))
        replies = self.engine.complete(
            prompts, most, self.tokenizer.eos_token_id, self.temperature * bool(random)
        )
        return [
            Reply(
                self.tokenizer.decode(reply, skip_special_tokens=True),
                Draws(np.array(prompt), np.array(reply)),
            )
            for prompt, reply in zip(prompts, replies, strict=True)
        ]


def _longest_reply(asked: Question) -> int:
    return FEWEST_WRITTEN + TOKENS_PER_LIST * len(asked.lists) // LINES_PER_EXPANSION


class PretrainedPolicy(TokenAgent, LanguagePolicy):
    guide: Policy = Rule()
    """Few lists lie on a shortest path, so SFT mostly teaches this policy's choice for the rest of the allowance."""

    def __init__(
        self,
        source: str | Path,
        titles: bool = True,
        last_turn: bool = True,
        context: int = LONGEST_PROMPT,
        as_saved: bool = False,
    ) -> None:
        """By its Hugging Face id or folder."""
        model, tokenizer = load_causal_lm(source, as_saved)
        longest = (
            getattr(model.config.get_text_config(), "max_position_embeddings", None) or context
        )
        self._on_torch = TorchEngine(model)
        super().__init__(self._on_torch, tokenizer, min(context, longest), titles, last_turn)

    @property
    def model(self) -> Any:
        return self._on_torch.model

    @model.setter
    def model(self, model: Any) -> None:
        self._on_torch.model = model

    @classmethod
    def load(cls, folder: Path) -> PretrainedPolicy:
        return cls(folder, as_saved=True, **json.loads((folder / FACTS).read_text()))

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        facts = {"context": self.context, "titles": self.titles, "last_turn": self.last_turn}
        (folder / FACTS).write_text(json.dumps(facts))
        probed = self._demonstration(*PROBED)
        write_probe(self.model, [*probed.prompt[-16:], *probed.drawn], folder)

    def demonstrations(
        self, example: Example, walk: Walk, random: np.random.Generator
    ) -> Iterator[Draws]:
        """The lists on shortest paths, and the guide's for the rest; at the end, any hidden item."""
        again = example.reset()
        for offered, chosen, _ in walk.rounds:
            asked = self.question(again)
            shown, leads = (
                np.array(sorted(asked.lists.values()), int),
                example.on_shortest_paths(offered),
            )
            lines = shown[np.lexsort((-self.guide.logits([again])[0][shown], ~leads[shown]))][
                : again.allowed
            ]
            yield self._demonstration(asked, written(asked, lines.tolist()))
            again.step(chosen)
        if self.last_turn and walk.rounds:
            asked, hidden = self.question(again), np.flatnonzero(among(again.items, example.hidden))
            yield self._demonstration(asked, written(asked, offered=hidden.tolist()))

    def _demonstration(self, asked: Question, reply: str) -> Draws:
        tokens = [
            *self.tokenizer.encode(reply, add_special_tokens=False),
            self.tokenizer.eos_token_id,
        ]
        return Draws(np.array(self.prompt(asked)), np.array(tokens))

    def draws_of(self, walk: Walk) -> list[Draws]:
        return [turn.draws for turn in walk.turns]

    def log_probabilities(
        self, forward: Callable[..., Any], turns: Sequence[Draws], temperature: float
    ) -> Tensor:
        """Of every token of every reply, in order. The rollouts of a group often agree, and those are read once."""
        rows = [(*turn.prompt.tolist(), *turn.drawn.tolist()) for turn in turns]
        places = {row: place for place, row in enumerate(dict.fromkeys(rows))}
        tokens = pad_right(list(map(np.array, places)), self.tokenizer.eos_token_id).to(
            self.model.device
        )
        row = np.repeat([places[row] for row in rows], [len(turn.drawn) for turn in turns])
        before = np.concatenate(
            [len(turn.prompt) - 1 + np.arange(len(turn.drawn)) for turn in turns]
        )
        scores = (logits_at(forward, tokens, row, before) / temperature).log_softmax(dim=1)
        return scores.gather(1, tokens[row, before + 1, None])[:, 0]

    def transcript(self, draws: Draws) -> dict[str, Any]:
        return {
            "prompt": self.tokenizer.decode(draws.prompt).split("\n"),
            "reply": self.tokenizer.decode(draws.drawn),
        }
