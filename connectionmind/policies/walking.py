"""Play many episodes side by side, with one call to the model for each hop."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from connectionmind.compiled import Array
from connectionmind.errors import ModelError
from connectionmind.evidence.scene import Scene
from connectionmind.graphs.graph import Graph
from connectionmind.policies.backend import Backend
from connectionmind.policies.episode import MAX_DEPTH, Budget, Episode
from connectionmind.policies.prompt import Prompt, Question, Transcript


@dataclass(frozen=True)
class Rollout:
    transcript: Transcript
    answers: Array
    log_probabilities: Array


@dataclass(frozen=True)
class Walker:
    prompt: Prompt
    budget: Budget
    backend: Backend

    def walk(self, scenes: Sequence[tuple[Graph, Scene]]) -> list[Transcript]:
        """As in serving: the likeliest steps are expanded, and every offered item gets a probability."""
        transcripts = [Transcript(self.prompt, graph, scene, self.budget) for graph, scene in scenes]
        for _ in range(MAX_DEPTH):
            asked = _ask(transcripts)
            answers = self.backend.yes_probabilities(list(asked.values()))
            for (number, question), probabilities in zip(asked.items(), answers, strict=True):
                if probabilities.shape != question.slots.shape or not np.isfinite(probabilities).all():
                    raise ModelError("the policy did not give a probability for every candidate")
                transcripts[number].episode.decide(probabilities)
        return transcripts

    def episodes(self, scenes: Sequence[tuple[Graph, Scene]]) -> list[Episode]:
        return [transcript.episode for transcript in self.walk(scenes)]

    def roll_out(self, scenes: Sequence[tuple[Graph, Scene]]) -> list[Rollout]:
        """As in GRPO: every answer is sampled, and only a yes keeps its row."""
        transcripts = [Transcript(self.prompt, graph, scene, self.budget) for graph, scene in scenes]
        drawn: list[list[tuple[Array, Array]]] = [[(np.empty(0, np.int64), np.empty(0))] for _ in scenes]
        for _ in range(MAX_DEPTH):
            asked = _ask(transcripts)
            for number, (tokens, log_probabilities) in zip(
                asked, self.backend.sample(list(asked.values())), strict=True
            ):
                transcripts[number].episode.decide(np.exp(log_probabilities), tokens == self.prompt.yes)
                drawn[number].append((tokens, log_probabilities))
        return [
            Rollout(transcript, *map(np.concatenate, zip(*hops, strict=True)))
            for transcript, hops in zip(transcripts, drawn, strict=True)
        ]


def _ask(transcripts: Sequence[Transcript]) -> dict[int, Question]:
    """The next hop of each episode that has anything to offer."""
    questions = (transcript.ask() for transcript in transcripts)
    return {number: question for number, question in enumerate(questions) if len(question.slots)}
