"""The compact language model: a small Llama that reads each line of the frontier as one position."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import LlamaConfig, LlamaForCausalLM

from connectionmind.exploration import ACTION_FEATURES, Frontier, Walk
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import is_reversed
from connectionmind.policies.examples import Example
from connectionmind.policies.language_models import pad_right, word_tokenizer
from connectionmind.policies.learning import Draws, LanguagePolicy
from connectionmind.policies.protocol import TEMPERATURE
from connectionmind.support.compiled import Array
from connectionmind.support.hardware import best_device

BINS, KNOTS, BATCH_SIZE, ABSENT = 64, 8, 32, -1e4
NAMES = 3
"""A line is its node's type, how the node was reached and the relation to follow; then a bin for each feature."""
SIZE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 1}


class CompactConfig(LlamaConfig):
    # A type of its own, so that the Auto classes refuse the folder and do not misread it as a plain Llama.
    model_type = "connectionmind_compact"


class CompactLanguageModel(LlamaForCausalLM):
    """Sums a line's token embeddings before attention, which then runs over lines and not over tokens."""

    config_class = CompactConfig

    def __init__(self, config: CompactConfig) -> None:
        super().__init__(config)
        # A feature's bins lie on a line through a few learned knots, so that neighbours share what they learn.
        self.embed_bins = nn.Linear(len(ACTION_FEATURES) * KNOTS, config.hidden_size)
        self.lm_head = nn.Linear(config.hidden_size, 2, bias=False)
        self.post_init()

    def forward(self, input_ids: Tensor, **unused: Any) -> Tensor:
        """[prompts, lines, tokens] gives [prompts, lines, (yes, no)]."""
        ramps = (input_ids[..., NAMES:, None] * (KNOTS / BINS) - torch.arange(KNOTS, device=self.device)).clamp(0, 1)
        lines = self.model.embed_tokens(input_ids[..., :NAMES]).sum(dim=2) + self.embed_bins(ramps.flatten(2) - 0.5)
        # Padding follows the last line, where causal attention never looks: no mask is needed.
        return self.lm_head(self.model(inputs_embeds=lines, use_cache=False).last_hidden_state)


class Prompt(NamedTuple):
    tokens: Array
    """[lines, tokens]"""
    prior: Array


class CompactPolicy(LanguagePolicy):
    """A line's logit is the rule's, plus the model's logit for yes less that for no once it has read the line."""

    temperature = TEMPERATURE

    def __init__(self, model: CompactLanguageModel, graph: Graph) -> None:
        self.model, self._words = model.to(best_device()).eval(), _vocabulary(graph)
        self.tokenizer = word_tokenizer(self._words, self._words[0], self._words[0])
        self._firsts = BINS + np.cumsum([0, len(graph.types), len(graph.relations)])

    @classmethod
    def new(cls, graph: Graph, seed: int) -> CompactPolicy:
        """It starts level with the rule."""
        torch.manual_seed(seed)
        tokens = {"vocab_size": len(_vocabulary(graph)), "pad_token_id": 0, "eos_token_id": 0, "bos_token_id": None}
        model = CompactLanguageModel(CompactConfig(**SIZE, **tokens, initializer_range=0.1, use_cache=False))
        nn.init.zeros_(model.lm_head.weight)
        return cls(model, graph)

    @classmethod
    def load(cls, folder: Path, graph: Graph) -> CompactPolicy:
        # Not mapped: the policy outlives its file when a refresh replaces that, and Windows cannot delete a mapped one.
        return cls(CompactLanguageModel.from_pretrained(folder, use_safetensors=True, disable_mmap=True), graph)

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)

    def prompt(self, frontier: Frontier) -> Prompt:
        names = np.column_stack([frontier.kind, frontier.arrival, frontier.relation]) + self._firsts
        tokens = np.column_stack([names, (frontier.features * (BINS - 1)).round()]).astype(np.int32)
        return Prompt(tokens, frontier.prior)

    @torch.inference_mode()
    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        prompts, places = _distinct([self.prompt(walk.frontier) for walk in walks])
        batches = (prompts[start : start + BATCH_SIZE] for start in range(0, len(prompts), BATCH_SIZE))
        logits = [each.cpu().numpy() for batch in batches for each in self._logits(self.model, batch)]
        return [logits[place] for place in places]

    def demonstrations(self, example: Example, walk: Walk, random: np.random.Generator) -> Iterator[Draws]:
        for offered, chosen, _ in walk.rounds:
            if len(lines := random.permutation(np.flatnonzero(example.on_shortest_paths(offered)))[: len(chosen)]):
                yield Draws(self.prompt(offered), lines)

    def draws_of(self, walk: Walk) -> list[Draws]:
        return [Draws(self.prompt(offered), chosen) for offered, chosen, _ in walk.rounds]

    def log_probabilities(self, forward: Callable[..., Any], turns: Sequence[Draws], temperature: float) -> Tensor:
        """Each draw is a softmax over the lines that were still there (Plackett-Luce)."""
        prompts, places = _distinct([each.prompt for each in turns])
        table = pad_sequence(self._logits(forward, prompts), batch_first=True, padding_value=ABSENT)[places]
        # With the drawn lines put first, what was still there at each draw is the rest of the row.
        drawn_at = np.full(table.shape, table.shape[1])
        for row, each in zip(drawn_at, turns, strict=True):
            row[each.drawn] = np.arange(len(each.drawn))
        in_order, order = torch.from_numpy(drawn_at).to(table.device).sort(dim=1, stable=True)
        table = table.gather(1, order) / temperature
        return (table - table.flip(1).logcumsumexp(1).flip(1))[in_order < table.shape[1]]

    def transcript(self, draws: Draws) -> dict[str, Any]:
        lines = [" ".join(self._words[token] for token in line) for line in draws.prompt.tokens.tolist()]
        return {"prompt": lines, "chosen": draws.drawn.tolist()}

    def _logits(self, forward: Callable[..., Any], prompts: Sequence[Prompt]) -> list[Tensor]:
        answers = forward(input_ids=pad_right([prompt.tokens for prompt in prompts], 0).to(self.model.device))
        margins = (answers[..., 0] - answers[..., 1]).unbind()
        return [
            row[: len(prompt.prior)] + torch.from_numpy(prompt.prior).to(row)
            for row, prompt in zip(margins, prompts, strict=True)
        ]


def _distinct(prompts: Sequence[Prompt]) -> tuple[list[Prompt], list[int]]:
    """The different prompts, and each one's place among them: the rollouts of a group all begin with the same."""
    keys = [prompt.tokens.tobytes() + prompt.prior.tobytes() for prompt in prompts]
    by_key = dict(zip(keys, prompts, strict=True))
    places = {key: place for place, key in enumerate(by_key)}
    return list(by_key.values()), [places[key] for key in keys]


def _vocabulary(graph: Graph) -> list[str]:
    relations = [name + "(reversed)" * is_reversed(code) for code, name in enumerate(graph.relations)]
    named = ("is", graph.types), ("by", relations), ("follow", relations)
    return [*map(str, range(BINS)), *(f"{role}:{name}" for role, names in named for name in names)]
