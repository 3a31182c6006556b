"""A transformers model in this process."""

from collections.abc import Callable, Iterator, Sequence
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache, GenerationConfig

from connectionmind.compiled import Array
from connectionmind.policies.language_models import has_lora
from connectionmind.policies.prompt import Prompt, Question

PROMPTS_PER_BATCH = 64


def pad_right(sequences: Sequence[Array], value: int) -> Tensor:
    padded = np.full((len(sequences), max(map(len, sequences))), value, np.int64)
    for row, sequence in zip(padded, sequences, strict=True):
        row[: len(sequence)] = sequence
    return torch.from_numpy(padded)


def logits_for_slots(forward: Callable[..., Any], tokens: Tensor, episodes: Array, slots: Array, **more: Any) -> Tensor:
    """[slots, vocabulary]: the logits that predict tokens[episodes, slots], and no others."""
    positions, places = np.unique(slots - 1, return_inverse=True)
    logits = forward(input_ids=tokens, logits_to_keep=torch.from_numpy(positions).to(tokens.device), **more).logits
    if logits.shape[1] != len(positions):  # an architecture that ignores `logits_to_keep`
        places = slots - 1
    rows = torch.from_numpy(episodes * logits.shape[1] + places).to(tokens.device)
    return logits.flatten(0, 1).index_select(0, rows).float()


class TorchEngine:
    """Free text from a transformers model, as vLLM's engines give it."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @torch.inference_mode()
    def complete(self, prompts: list[list[int]], most: int, stop: int) -> list[list[int]]:
        completions = []
        for start in range(0, len(prompts), PROMPTS_PER_BATCH):
            batch = [np.array(prompt[::-1]) for prompt in prompts[start : start + PROMPTS_PER_BATCH]]
            tokens, mask = pad_right(batch, stop).flip(1), pad_right([np.ones(len(row)) for row in batch], 0).flip(1)
            greedy = GenerationConfig(
                max_new_tokens=most,
                eos_token_id=stop,
                pad_token_id=stop,
                do_sample=False,
                repetition_penalty=1.0,
                use_cache=True,
            )
            device = self.model.device
            written = self.model.generate(
                input_ids=tokens.to(device), attention_mask=mask.to(device), generation_config=greedy
            )
            completions += [
                row[: row.index(stop) + 1] if stop in row else row for row in written[:, tokens.shape[1] :].tolist()
            ]
        return completions


class TorchBackend:
    def __init__(self, model: Any, prompt: Prompt, batch_size: int) -> None:
        self.model, self.prompt, self.batch_size = model, prompt, batch_size

    def yes_probabilities(self, questions: Sequence[Question]) -> list[Array]:
        margins = (logits[:, self.prompt.yes] - logits[:, self.prompt.no] for logits in self._logits(questions))
        return [margin.double().sigmoid().cpu().numpy() for margin in margins]

    def sample(self, questions: Sequence[Question]) -> list[tuple[Array, Array]]:
        samples = []
        for logits in self._logits(questions):
            log_probabilities = logits.log_softmax(dim=1)
            tokens = torch.multinomial(log_probabilities.exp(), 1)
            samples.append((tokens[:, 0].cpu().numpy(), log_probabilities.gather(1, tokens)[:, 0].cpu().numpy()))
        return samples

    def _logits(self, questions: Sequence[Question]) -> Iterator[Tensor]:
        """[slots, vocabulary] for each question."""
        for start in range(0, len(questions), self.batch_size):
            batch = questions[start : start + self.batch_size]
            with torch.inference_mode():
                logits = self._batch_logits(batch)
            yield from logits.split([len(question.slots) for question in batch])

    def _batch_logits(self, batch: Sequence[Question]) -> Tensor:
        tokens = pad_right([question.tokens for question in batch], self.prompt.blank).to(self.model.device)
        episodes = np.repeat(np.arange(len(batch)), [len(question.slots) for question in batch])
        slots = np.concatenate([question.slots for question in batch])
        return logits_for_slots(self.model, tokens, episodes, slots, use_cache=False)


class CachingTorchBackend(TorchBackend):
    """One episode at a time, continuing from the last hop's key-value cache.

    For a pretrained model on a CPU, where batching gains nothing and rereading earlier hops doubles the cost.
    """

    def __init__(self, model: Any, prompt: Prompt) -> None:
        super().__init__(model, prompt, batch_size=1)
        # transformers is renaming this argument, one architecture at a time.
        causal_lm = model.get_base_model() if has_lora(model) else model
        self._cache_argument = (
            "cache" if "cache" in signature(type(causal_lm).forward).parameters else "past_key_values"
        )
        self._earlier: dict[bytes, Any] = {}
        self._latest: dict[bytes, Any] = {}

    def _logits(self, questions: Sequence[Question]) -> Iterator[Tensor]:
        self._earlier, self._latest = self._latest, {}
        return super()._logits(questions)

    def _batch_logits(self, batch: Sequence[Question]) -> Tensor:
        (question,) = batch
        cache = self._earlier.pop(question.tokens[: question.known].tobytes(), None)
        start = 0 if cache is None else question.known
        cache = self._latest[question.tokens.tobytes()] = (
            DynamicCache(config=self.model.config) if cache is None else cache
        )
        tokens = torch.from_numpy(question.tokens[None, start:]).to(self.model.device)
        episodes = np.zeros(len(question.slots), np.int64)
        return logits_for_slots(
            self.model, tokens, episodes, question.slots - start, use_cache=True, **{self._cache_argument: cache}
        )
