"""A language model as a policy, and the log-probability of the lines that it draws."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from connectionmind.compiled import Array
from connectionmind.exploration import Frontier, Taste, Walk

ABSENT = -1e4


class Prompt(NamedTuple):
    """One round's frontier as tokens."""

    tokens: Array
    ends: Array
    """[lines] the position at which the model has read each line."""
    prior: Array


class Draws(NamedTuple):
    prompt: Prompt
    lines: Array
    """In the order in which they were drawn."""


class LanguagePolicy(ABC):
    """A line's logit is the rule's, plus the model's logit for yes less that for no once it has read the line."""

    model: Any
    tokenizer: Any
    batch_size: int

    @abstractmethod
    def prompt(self, taste: Taste, frontier: Frontier) -> Prompt: ...

    @abstractmethod
    def margins(self, forward: Callable[..., Any], prompts: Sequence[Prompt]) -> list[Tensor]:
        """For each prompt, yes less no at the end of each line. `forward` is the model's."""

    @abstractmethod
    def text(self, prompt: Prompt) -> str: ...

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @torch.inference_mode()
    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        # The rollouts of a group all begin with the same prompt, which is read once.
        prompts, places = distinct([self.prompt(walk.start.taste, walk.frontier) for walk in walks])
        batches = (prompts[start : start + self.batch_size] for start in range(0, len(prompts), self.batch_size))
        margins = [margin.float().cpu().numpy() for batch in batches for margin in self.margins(self.model, batch)]
        return [prompts[place].prior + margins[place] for place in places]

    def log_probabilities(self, forward: Callable[..., Any], rounds: Sequence[Draws], temperature: float) -> Tensor:
        """Of every draw of every round, in order: a softmax over the lines that were still there (Plackett-Luce)."""
        prompts, places = distinct([each.prompt for each in rounds])
        margins = self.margins(forward, prompts)
        logits = [
            margin + torch.from_numpy(each.prior).to(margin) for margin, each in zip(margins, prompts, strict=True)
        ]
        table = pad_sequence(logits, batch_first=True, padding_value=ABSENT)[places] / temperature
        # With the drawn lines put first, what was still there at each draw is the rest of the row.
        turns = np.full(table.shape, table.shape[1])
        for row, each in zip(turns, rounds, strict=True):
            row[each.lines] = np.arange(len(each.lines))
        turns_in_order, order = torch.from_numpy(turns).to(table.device).sort(dim=1, stable=True)
        table = table.gather(1, order)
        return (table - table.flip(1).logcumsumexp(1).flip(1))[turns_in_order < table.shape[1]]


def distinct(prompts: Sequence[Prompt]) -> tuple[list[Prompt], list[int]]:
    """The different prompts, and each one's place among them."""
    keys = [prompt.tokens.tobytes() + prompt.prior.tobytes() for prompt in prompts]
    by_key = dict(zip(keys, prompts, strict=True))
    places = {key: place for place, key in enumerate(by_key)}
    return list(by_key.values()), [places[key] for key in keys]
