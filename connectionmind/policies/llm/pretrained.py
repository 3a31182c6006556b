"""Any causal language model as the agent, and how it learns from its own tokens."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
from connectionmind.policies.learning import Draws, Forward, LanguagePolicy
from connectionmind.policies.llm.actions import written
from connectionmind.policies.llm.agent import Agent, AgentReply, conversation
from connectionmind.policies.llm.engines import Completer, TorchEngine, open_engine, write_probe
from connectionmind.policies.llm.prompt import LISTS_PER_EXPANSION, Question, as_data, question
from connectionmind.policies.protocol import Policy, Rule
from connectionmind.support.arrays import among
from connectionmind.support.compiled import Array

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

PROMPT_FILE = "prompt.json"
"""In a saved policy's folder: the `context`, `titles` and `last_turn` that it was trained with."""
LONGEST_CONTEXT = 4096
# A reply has room for so many tokens, and so many more for each list that it may name.
REPLY_TOKENS = 16
TOKENS_PER_LIST = 4
# A small turn, on which a chat template, a server's weights and an adapter are tried.
PROBE_QUESTION = Question("Allowed: 8", {}, {})
PROBE_REPLY = "read A1 A2 A3 A4 B1 B2 E1 I1"


class TokenAgent(Agent):
    """It speaks through its tokenizer's chat template, to transformers or to vLLM."""

    temperature = 0.7

    def __init__(
        self,
        engine: Completer,
        tokenizer: PreTrainedTokenizerBase,
        context: int,
        titles: bool = True,
        last_turn: bool = True,
    ) -> None:
        """`context` is the most tokens that a prompt and its reply may have together."""
        self.engine = engine
        self.tokenizer = tokenizer
        self.context = context
        self.titles = titles
        self.last_turn = last_turn
        _check_special_tokens(tokenizer)
        try:
            self.prompt(PROBE_QUESTION)
        except TemplateError as error:
            raise ModelError(
                f"this model's chat template refuses an instruction: {error}"
            ) from error

    @classmethod
    def on_vllm(cls, folder: Path, backend: str, timeout: float) -> TokenAgent:
        options = json.loads((folder / PROMPT_FILE).read_text())
        engine = open_engine(backend, folder, options["context"], timeout)
        return cls(engine, load_tokenizer(folder), **options)

    def question(self, walk: Walk) -> Question:
        """With fewer lists, if the context has no room for all."""
        most_lists = max(LISTS_PER_EXPANSION * walk.allowed, 1)
        while most_lists:
            asked = question(walk, self.titles, most_lists)
            if len(self.prompt(asked)) + _longest_reply(asked) <= self.context:
                return asked
            most_lists //= 2
        raise ModelError(f"a context of {self.context} tokens is too short for a turn")

    def prompt(self, asked: Question) -> list[int]:
        """The tokens of the instruction and the question."""
        messages = conversation(asked)
        if not self.tokenizer.chat_template:
            text = "".join(f"{message['content']}\n\n" for message in messages)
            return self.tokenizer.encode(text)
        text = self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return self.tokenizer.encode(text, add_special_tokens=False)

    def write(
        self, questions: Sequence[Question], random: np.random.Generator | None
    ) -> list[AgentReply]:
        temperature = 0.0
        if random:
            torch.manual_seed(random.integers(2**31))
            temperature = self.temperature

        prompts = [self.prompt(asked) for asked in questions]
        longest_reply = max(map(_longest_reply, questions))
        room = self.context - max(map(len, prompts))
        stop = self.tokenizer.eos_token_id
        completions = self.engine.complete(prompts, min(longest_reply, room), stop, temperature)

        replies = []
        for prompt, tokens in zip(prompts, completions, strict=True):
            text = self.tokenizer.decode(tokens, skip_special_tokens=True)
            replies.append(AgentReply(text, Draws(np.array(prompt), np.array(tokens))))
        return replies


def _check_special_tokens(tokenizer: PreTrainedTokenizerBase) -> None:
    """Refuse a tokenizer with a special token that `as_data` would let through."""
    for token in tokenizer.added_tokens_decoder.values():
        text = token.content
        if token.special and text.strip() and as_data(text) == text:
            raise ModelError(
                f"a title could hold this model's special token {text!r}; choose another model"
            )


def _longest_reply(asked: Question) -> int:
    return REPLY_TOKENS + TOKENS_PER_LIST * len(asked.lists) // LISTS_PER_EXPANSION


class PretrainedPolicy(TokenAgent, LanguagePolicy):
    """An agent on transformers that SFT and GRPO can train. Its draws are its replies' tokens."""

    guide: Policy = Rule()
    """Few lists lie on a shortest path, so SFT fills the allowance with this policy's choice."""

    def __init__(
        self,
        source: str | Path,
        titles: bool = True,
        last_turn: bool = True,
        context: int = LONGEST_CONTEXT,
        as_saved: bool = False,
    ) -> None:
        """`source` is a Hugging Face id or a folder."""
        model, tokenizer = load_causal_lm(source, as_saved)
        models_context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        if models_context:
            context = min(context, models_context)
        self._on_torch = TorchEngine(model)
        super().__init__(self._on_torch, tokenizer, context, titles, last_turn)

    @property
    def model(self) -> PreTrainedModel:
        return self._on_torch.model

    @model.setter
    def model(self, model: PreTrainedModel) -> None:
        self._on_torch.model = model

    @classmethod
    def load(cls, folder: Path) -> PretrainedPolicy:
        options = json.loads((folder / PROMPT_FILE).read_text())
        return cls(folder, as_saved=True, **options)

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        options = {"context": self.context, "titles": self.titles, "last_turn": self.last_turn}
        (folder / PROMPT_FILE).write_text(json.dumps(options))
        probe = self._demonstration(PROBE_QUESTION, PROBE_REPLY)
        write_probe(self.model, [*probe.prompt[-16:], *probe.drawn], folder)

    def demonstrations(
        self, example: Example, walk: Walk, random: np.random.Generator
    ) -> Iterator[Draws]:
        """In each round, the lists on shortest paths and then the guide's.

        The last turn offers the hidden items that are among the leading ones, or else stops.
        """
        replay = example.reset()  # a question needs the walk as it was in that round
        for offered, chosen, _ in walk.rounds:
            asked = self.question(replay)
            lists = self._best_lists(replay, asked, example.on_shortest_paths(offered))
            yield self._demonstration(asked, written(asked, lists))
            replay.step(chosen)

        if self.last_turn and walk.rounds:
            asked = self.question(replay)
            hidden = np.flatnonzero(among(replay.items, example.hidden))
            yield self._demonstration(asked, written(asked, offered=hidden.tolist()))

    def _best_lists(self, walk: Walk, asked: Question, is_on_path: Array) -> list[int]:
        """Of those that the question shows: by whether they are on a path, then by the guide."""
        shown = np.array(sorted(asked.lists.values()), int)
        guides_logits = self.guide.logits([walk])[0]
        best_first = np.lexsort((-guides_logits[shown], ~is_on_path[shown]))
        return shown[best_first][: walk.allowed].tolist()

    def _demonstration(self, asked: Question, reply: str) -> Draws:
        tokens = self.tokenizer.encode(reply, add_special_tokens=False)
        drawn = np.array([*tokens, self.tokenizer.eos_token_id])
        return Draws(np.array(self.prompt(asked)), drawn)

    def draws_of(self, walk: Walk) -> list[Draws]:
        return [turn.draws for turn in walk.turns]

    def log_probabilities(
        self, forward: Forward, turns: Sequence[Draws], temperature: float
    ) -> Tensor:
        """[tokens of all replies] log softmax(logits / temperature)[token], in order."""
        # The rollouts of a group often agree, and the model reads each distinct sequence once.
        sequences = [(*turn.prompt.tolist(), *turn.drawn.tolist()) for turn in turns]
        distinct = list(dict.fromkeys(sequences))
        row_of = {sequence: row for row, sequence in enumerate(distinct)}
        padded = pad_right([np.array(each) for each in distinct], self.tokenizer.eos_token_id)
        tokens = padded.to(self.model.device)  # [distinct sequences, positions]

        # For each token of each reply: its row, and the position that predicts it.
        reply_lengths = [len(turn.drawn) for turn in turns]
        rows = np.repeat([row_of[sequence] for sequence in sequences], reply_lengths)
        positions = np.concatenate(
            [len(turn.prompt) - 1 + np.arange(len(turn.drawn)) for turn in turns]
        )

        logits = logits_at(forward, tokens, rows, positions)  # [tokens, vocabulary]
        log_probabilities = (logits / temperature).log_softmax(dim=1)
        drawn = tokens[rows, positions + 1, None]  # [tokens, 1]
        return log_probabilities.gather(1, drawn)[:, 0]

    def transcript(self, draws: Draws) -> dict[str, Any]:
        return {
            "prompt": self.tokenizer.decode(draws.prompt).split("\n"),
            "reply": self.tokenizer.decode(draws.drawn),
        }
