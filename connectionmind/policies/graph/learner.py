"""The graph language model under SFT and GRPO. A turn draws some of a round's lists, or the items of the answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from connectionmind.exploration import Environment, Frontier, Ranker, Walk
from connectionmind.graphs.schema import is_reversed
from connectionmind.policies.examples import Example
from connectionmind.policies.graph.model import GraphLanguageModel
from connectionmind.policies.graph.policy import GraphPolicy
from connectionmind.policies.graph.vocabulary import Vocabulary
from connectionmind.policies.language_models import word_tokenizer
from connectionmind.policies.learning import Draws, LanguagePolicy, log_chances_of_draws
from connectionmind.policies.protocol import TEMPERATURE, Actor, choose, play
from connectionmind.policies.rewards import SHOWN
from connectionmind.students.distillation import Candidates, item_logits
from connectionmind.students.guidance import promises_of
from connectionmind.students.inference import ExpansionHead
from connectionmind.students.network import weights_of
from connectionmind.support.arrays import among, strongest
from connectionmind.support.compiled import Array

CONTENDERS = 64
"""An answer is drawn from so many leading candidates. Any other would hardly ever be."""
GATE_RATE = 6.0
"""As a multiple of the learning rate. The gates have a few weights, each of which has far to go."""


class Prompt(NamedTuple):
    environment: Environment
    state: Array
    """The body's, after the user's history; empty if they have none."""
    history: Array
    choices: Frontier | Candidates


class GraphLearner(Actor, LanguagePolicy):
    """Its walks are taken by a compiled copy of the model, and their probabilities come from the model itself.

    The head and the gates learn. The body has learned from every like, and tuning it on some thousands makes it worse.
    """

    temperature = TEMPERATURE

    def __init__(self, model: GraphLanguageModel, vocabulary: Vocabulary, ranker: Ranker) -> None:
        self.model = model.eval()
        self.tokenizer = word_tokenizer(
            ["none"], "none", "none"
        )  # TRL asks for one, and sees only numbers
        self._pretrained = model.served(vocabulary, ranker)
        model.model.requires_grad_(False)

    def served(self) -> GraphPolicy:
        """As it now is."""
        gates = {
            name: getattr(self.model, name).numpy(force=True).copy()
            for name in ("item_gate", "list_gate")
        }
        return replace(
            self._pretrained, head=ExpansionHead(weights_of(self.model.head)), gates=gates
        )

    def rate_shares(self) -> dict[Tensor, float]:
        return dict.fromkeys([self.model.item_gate, self.model.list_gate], GATE_RATE)

    def play(self, walks: Sequence[Walk], random: np.random.Generator | None = None) -> None:
        """With `random`, the answer is drawn as the lists are."""
        play(self.served(), walks, random)
        if random:
            for walk in walks:
                contenders = self._contenders(walk)
                walk.put_forward = contenders[choose(walk.scores[contenders], SHOWN, random)]

    def demonstrations(
        self, example: Example, walk: Walk, random: np.random.Generator
    ) -> Iterator[Draws]:
        """The lists on shortest paths; and then, of the items that were reached, the hidden ones."""
        for offered, chosen, _ in walk.rounds:
            if len(
                lists := random.permutation(np.flatnonzero(example.on_shortest_paths(offered)))[
                    : len(chosen)
                ]
            ):
                yield Draws(self._prompt(walk, offered), lists)
        candidates = Candidates.of(
            walk, self._pretrained.ranker, np.flatnonzero(walk.is_new & walk.has_path)
        )
        if len(
            hidden := random.permutation(np.flatnonzero(among(candidates.items, example.hidden)))[
                :SHOWN
            ]
        ):
            yield Draws(self._prompt(walk, candidates), hidden)

    def draws_of(self, walk: Walk) -> list[Draws]:
        turns = [Draws(self._prompt(walk, offered), chosen) for offered, chosen, _ in walk.rounds]
        if len(walk.put_forward):
            contenders = np.sort(self._contenders(walk))
            candidates = Candidates.of(walk, self._pretrained.ranker, contenders)
            turns.append(
                Draws(self._prompt(walk, candidates), contenders.searchsorted(walk.put_forward))
            )
        return turns

    def log_probabilities(
        self, forward: Callable[..., Any], turns: Sequence[Draws], temperature: float
    ) -> Tensor:
        prompts = [turn.prompt for turn in turns]
        of_lists = iter(
            self._list_logits(
                [prompt for prompt in prompts if isinstance(prompt.choices, Frontier)]
            )
        )
        logits = [
            next(of_lists) if isinstance(each.choices, Frontier) else self._item_logits(each)
            for each in prompts
        ]
        # Training in several processes needs a gradient for every parameter, whichever turns a batch has.
        idle = 0 * sum(
            parameter.sum() for parameter in self.model.parameters() if parameter.requires_grad
        )
        return log_chances_of_draws(logits, [turn.drawn for turn in turns], temperature) + idle

    def transcript(self, draws: Draws) -> dict[str, Any]:
        environment, _, history, choices = draws.prompt
        names, relations = environment.graph.nodes.names, environment.graph.relations
        if isinstance(choices, Candidates):
            lines = [names[item] for item in choices.items.tolist()]
        else:
            lists = zip(choices.node.tolist(), choices.relation.tolist(), strict=True)
            lines = [
                f"{names[node]} follow:{relations[code]}{'(reversed)' * is_reversed(code)}"
                for node, code in lists
            ]
        oldest_first = [names[item] for item in history[::-1].tolist()]
        return {"history": oldest_first, "prompt": lines, "chosen": draws.drawn.tolist()}

    def _prompt(self, walk: Walk, choices: Frontier | Candidates) -> Prompt:
        return Prompt(
            walk.environment,
            self._pretrained.reading_of(walk).state,
            walk.profile.items.copy(),
            choices,
        )

    def _contenders(self, walk: Walk) -> Array:
        places = np.flatnonzero(walk.is_new & walk.has_path)
        return places[strongest(walk.scores[places], CONTENDERS)]

    def _list_logits(self, prompts: Sequence[Prompt]) -> Sequence[Tensor]:
        frontiers = [cast(Frontier, prompt.choices) for prompt in prompts]
        if not frontiers:
            return []
        promises = np.concatenate(list(map(_promises, prompts, frontiers)))
        relations = np.concatenate([frontier.relation for frontier in frontiers]).astype(np.int64)
        logits = self.model.head(frontiers) + self.model.list_gate[
            self._tensor(relations)
        ] * self._tensor(promises)
        return logits.split([frontier.size for frontier in frontiers])

    def _item_logits(self, prompt: Prompt) -> Tensor:
        candidates = cast(Candidates, prompt.choices)
        if not len(prompt.state):
            return self._tensor(candidates.scores)
        affinities = prompt.environment.vectors.of(candidates.items) @ prompt.state
        return item_logits(self.model.item_gate, candidates, self._tensor(affinities))

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.model.device)


def _promises(prompt: Prompt, frontier: Frontier) -> Array:
    """[actions] the language model's logit for each list."""
    if not len(prompt.state):
        return np.zeros(frontier.size, np.float32)
    environment = prompt.environment
    return promises_of(
        environment.graph.compiled, environment.vectors.compiled, prompt.state, frontier.actions
    )
