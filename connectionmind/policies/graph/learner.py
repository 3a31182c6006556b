"""The graph language model under SFT and GRPO.

A turn draws either some of a round's lists, or the items of the answer. Their logits are those of
`Guided`, worked out here in torch so that they have gradients.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from connectionmind.exploration import Environment, Frontier, Ranker, Walk
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import is_reversed
from connectionmind.policies.examples import Example
from connectionmind.policies.graph.model import GraphLanguageModel
from connectionmind.policies.graph.policy import GraphPolicy
from connectionmind.policies.graph.vocabulary import Vocabulary
from connectionmind.policies.language_models import word_tokenizer
from connectionmind.policies.learning import (
    Draws,
    Forward,
    LanguagePolicy,
    log_probabilities_of_draws,
)
from connectionmind.policies.protocol import TEMPERATURE, Actor, choose, play
from connectionmind.policies.rewards import ANSWER_LENGTH
from connectionmind.students.distillation import GatedCandidates, item_logits
from connectionmind.students.guidance import promises_of
from connectionmind.students.inference import ExpansionHead
from connectionmind.students.network import weights_of
from connectionmind.support.arrays import among, strongest
from connectionmind.support.compiled import Array

CONTENDERS = 64
"""An answer is drawn from so many leading candidates. Any other would hardly ever be drawn."""
GATE_RATE_SHARE = 6.0
"""As a multiple of the learning rate. The gates have a few weights, each of which has far to go."""


class Prompt(NamedTuple):
    """All that the logits of one turn depend on, besides the head and the gates."""

    environment: Environment
    state: Array
    """[width] the body's, after the user's history; empty if they have none."""
    history: Array
    """The user's items, newest first."""
    choices: Frontier | GatedCandidates


class GraphLearner(Actor, LanguagePolicy):
    """A compiled copy of the model takes its walks, and the model itself gives their probabilities.

    Only the head and the gates learn. The body has learned from every like, and tuning it on some
    thousands of examples makes it worse.
    """

    temperature = TEMPERATURE

    def __init__(self, model: GraphLanguageModel, vocabulary: Vocabulary, ranker: Ranker) -> None:
        self.model = model.eval()
        # TRL asks for a tokenizer, though it sees only numbers.
        self.tokenizer = word_tokenizer(["none"], blank="none", end="none")
        self._pretrained = model.served(vocabulary, ranker)
        model.model.requires_grad_(False)

    def served(self) -> GraphPolicy:
        """A compiled copy, with the head and the gates as they now are."""
        gates = {
            "item_gate": self.model.item_gate.numpy(force=True).copy(),
            "list_gate": self.model.list_gate.numpy(force=True).copy(),
        }
        head = ExpansionHead(weights_of(self.model.head))
        return replace(self._pretrained, head=head, gates=gates)

    def rate_shares(self) -> dict[Tensor, float]:
        return {self.model.item_gate: GATE_RATE_SHARE, self.model.list_gate: GATE_RATE_SHARE}

    def play(self, walks: Sequence[Walk], random: np.random.Generator | None = None) -> None:
        """With `random`, the answer is drawn as the lists are."""
        play(self.served(), walks, random)
        if random:
            for walk in walks:
                contenders = _contenders(walk)
                drawn = choose(walk.scores[contenders], ANSWER_LENGTH, random)
                walk.put_forward = contenders[drawn]

    def demonstrations(
        self, example: Example, walk: Walk, random: np.random.Generator
    ) -> Iterator[Draws]:
        """Each round's lists on shortest paths, and then the hidden items that were reached.

        None is better than another, so they come in a random order.
        """
        for offered, chosen, _ in walk.rounds:
            on_paths = np.flatnonzero(example.on_shortest_paths(offered))
            lists = random.permutation(on_paths)[: len(chosen)]
            if len(lists):
                yield Draws(self._prompt(walk, offered), lists)

        candidates = GatedCandidates.of(walk, self._pretrained.ranker, _offerable(walk))
        hidden = np.flatnonzero(among(candidates.items, example.hidden))
        answer = random.permutation(hidden)[:ANSWER_LENGTH]
        if len(answer):
            yield Draws(self._prompt(walk, candidates), answer)

    def draws_of(self, walk: Walk) -> list[Draws]:
        turns = [Draws(self._prompt(walk, offered), chosen) for offered, chosen, _ in walk.rounds]
        if len(walk.put_forward):
            contenders = np.sort(_contenders(walk))
            candidates = GatedCandidates.of(walk, self._pretrained.ranker, contenders)
            answer = contenders.searchsorted(walk.put_forward)  # as places among the contenders
            turns.append(Draws(self._prompt(walk, candidates), answer))
        return turns

    def log_probabilities(
        self, forward: Forward, turns: Sequence[Draws], temperature: float
    ) -> Tensor:
        """The body is frozen and the prompts hold its states, so `forward` is not needed."""
        prompts: list[Prompt] = [turn.prompt for turn in turns]
        # All the frontiers go through the head together.
        list_prompts = [prompt for prompt in prompts if isinstance(prompt.choices, Frontier)]
        list_logits = iter(self._list_logits(list_prompts))
        logits = []  # [choices] for each turn
        for prompt in prompts:
            if isinstance(prompt.choices, Frontier):
                logits.append(next(list_logits))
            else:
                logits.append(self._item_logits(prompt, prompt.choices))

        # Several processes need a gradient for every parameter, whichever turns their batches have.
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        zero = 0 * sum(parameter.sum() for parameter in trained)
        drawn = [turn.drawn for turn in turns]
        return log_probabilities_of_draws(logits, drawn, temperature) + zero

    def transcript(self, draws: Draws) -> dict[str, Any]:
        prompt: Prompt = draws.prompt
        graph = prompt.environment.graph
        names = graph.nodes.names
        if isinstance(prompt.choices, GatedCandidates):
            choices = [names[item] for item in prompt.choices.items.tolist()]
        else:
            choices = _described_actions(graph, prompt.choices)
        oldest_first = [names[item] for item in prompt.history[::-1].tolist()]
        return {"history": oldest_first, "prompt": choices, "chosen": draws.drawn.tolist()}

    def _prompt(self, walk: Walk, choices: Frontier | GatedCandidates) -> Prompt:
        state = self._pretrained.reading_of(walk).state
        return Prompt(walk.environment, state, walk.profile.items.copy(), choices)

    def _list_logits(self, prompts: Sequence[Prompt]) -> Sequence[Tensor]:
        """[actions] for each prompt: logit = the head's + list_gate[relation] · promise"""
        if not prompts:
            return []
        frontiers = [cast(Frontier, prompt.choices) for prompt in prompts]
        # Each of these is [actions], for all the frontiers in a row.
        promises = np.concatenate([_promises(prompt) for prompt in prompts])
        relations = np.concatenate([frontier.relation for frontier in frontiers]).astype(np.int64)
        of_head = self.model.head(frontiers)
        gates = self.model.list_gate[self._tensor(relations)]
        logits = of_head + gates * self._tensor(promises)
        return logits.split([frontier.size for frontier in frontiers])

    def _item_logits(self, prompt: Prompt, candidates: GatedCandidates) -> Tensor:
        """[candidates]. Without a history they are the ranker's scores."""
        if not len(prompt.state):
            return self._tensor(candidates.scores)
        vectors = prompt.environment.vectors.of(candidates.items)  # [candidates, width]
        preferences = self._tensor(vectors @ prompt.state)
        return item_logits(self.model.item_gate, candidates, preferences)

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.model.device)


def _offerable(walk: Walk) -> Array:
    """The places of the candidates that are new and have a path."""
    return np.flatnonzero(walk.is_new & walk.has_path)


def _contenders(walk: Walk) -> Array:
    places = _offerable(walk)
    return places[strongest(walk.scores[places], CONTENDERS)]


def _promises(prompt: Prompt) -> Array:
    """[actions] the language model's logit for each list of the prompt's frontier."""
    frontier = cast(Frontier, prompt.choices)
    if not len(prompt.state):
        return np.zeros(frontier.size, np.float32)
    graph = prompt.environment.graph.compiled
    vectors = prompt.environment.vectors.compiled
    return promises_of(graph, vectors, prompt.state, frontier.actions)


def _described_actions(graph: Graph, frontier: Frontier) -> list[str]:
    """Such as "item:52 follow:co_item"."""
    described = []
    for node, relation in zip(frontier.node.tolist(), frontier.relation.tolist(), strict=True):
        direction = "(reversed)" if is_reversed(relation) else ""
        described.append(f"{graph.nodes.names[node]} follow:{graph.relations[relation]}{direction}")
    return described
