"""One phase of training: its learning rate, its time limit, its curve and its best checkpoint."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from connectionmind.support.compiled import Array
from connectionmind.support.hardware import agreed
from connectionmind.support.progress import Ticker, log

WARM_UP = 0.05
"""The share of a phase over which the learning rate rises."""
POINTS_IN_CURVE = 50

_on_a_cut: ContextVar[Callable[[], None]] = ContextVar("on a cut", default=lambda: None)
"""What is called when a deadline cuts some work short."""


@contextmanager
def noting_cuts(name: str, cut_short: list[str]) -> Iterator[None]:
    """Adds the name to the list if a deadline ends any work within."""

    def note() -> None:
        if name not in cut_short:
            cut_short.append(name)

    token = _on_a_cut.set(note)
    try:
        yield
    finally:
        _on_a_cut.reset(token)


def _note_cut() -> None:
    note = _on_a_cut.get()
    note()


def is_past(deadline: float) -> bool:
    """A true answer is noted as a cut, so ask only where it makes you leave some work out."""
    is_over = bool(agreed(float(time.monotonic() > deadline)))
    if is_over:
        _note_cut()
    return is_over


def share_of(deadline: float, share: float) -> float:
    """The deadline of a part that may take this share of the time that is left."""
    return time.monotonic() + share * (deadline - time.monotonic())


def step_count(epochs: float, examples: int, per_step: int, fewest: int) -> int:
    return max(math.ceil(epochs * examples / per_step), fewest, 1)


def _shuffled_batches(examples: int, batch_size: int, seed: int) -> Iterator[Array]:
    random = np.random.default_rng(seed)
    while True:
        order = random.permutation(examples)
        yield from np.split(order, range(batch_size, examples, batch_size))


class Checkpoints:
    """Scores a model on validation data, and keeps its best trainable weights across phases."""

    def __init__(
        self, model: torch.nn.Module | None, score: Callable[[], float] = lambda: 0.0
    ) -> None:
        """A phase with no checks needs no `score`, and keeps its last weights."""
        self.model: Any = torch.nn.Identity() if model is None else model
        self._score = score
        self.scores: dict[str, float] = {}
        self.seconds_per_check = 0.0
        self._final: str | None = None
        self.best: dict[str, torch.Tensor] = {}
        self.last: dict[str, torch.Tensor] = {}
        self.curves: dict[str, list[dict[str, float]]] = {}
        """For each phase, its loss and whatever else it logged, by step."""

    @property
    def kept(self) -> str:
        """The name of the checkpoint whose weights are in `best`."""
        return self._final or max(self.scores, key=self.scores.__getitem__)

    def check(self, name: str, score: float | None = None) -> None:
        """Pass `score` where it is known already."""
        started = time.monotonic()
        was_training = self.model.training
        self.model.eval()
        self.scores[name] = agreed(self._score() if score is None else score)
        self.model.train(was_training)
        self.seconds_per_check = time.monotonic() - started
        log.info("  %s: validation NDCG@10 %.4f", name, self.scores[name])
        self.last = {
            key: parameter.detach().clone()
            for key, parameter in self.model.named_parameters()
            if parameter.requires_grad
        }
        if self.kept == name:
            self.best = {key: value.clone() for key, value in self.last.items()}

    def check_instead(self, name: str) -> None:
        """For a model that has been changed for good, and is kept whatever it now scores."""
        self.keep(name)
        self.check(name)

    def keep(self, name: str) -> None:
        """Makes this checkpoint the one that is kept, whatever the others score."""
        self._final = name

    def keep_last(self) -> None:
        """Keeps the latest checkpoint, whatever it scored."""
        self.keep(list(self.scores)[-1])
        self.best = self.last

    def restore_best(self) -> None:
        self.model.load_state_dict(self.best, strict=False)
        self.model.eval()


class Phase:
    """Runs for `steps` or until `deadline`, whichever comes first.

    The learning rate decays so as to meet that end.
    """

    def __init__(
        self,
        name: str,
        checkpoints: Checkpoints,
        *,
        steps: int,
        learning_rate: float,
        seed: int,
        checks: int = 1,
        deadline: float = math.inf,
        rate: Callable[[float], float] | None = None,
        report_to: Sequence[str] = (),
        rate_shares: Mapping[torch.Tensor, float] | None = None,
    ) -> None:
        """`rate` takes the phase's progress, from 0 to 1, to a share of `learning_rate`.

        The parameters in `rate_shares` learn at that multiple of the others' rate. `checks` is how
        often the model is validated. `report_to` is passed on to TRL.
        """

        def warm_up_then_decay(progress: float) -> float:
            return min((progress + 1 / steps) / WARM_UP, 1 - progress)

        self.name = name
        self.checkpoints = checkpoints
        self.steps = steps
        self.seed = seed
        self.report_to = report_to
        self.learning_rate = learning_rate
        self.logging_steps = math.ceil(steps / POINTS_IN_CURVE)
        self.step = 0
        self.progress = 0.0
        """From 0 to 1, by the steps or by the clock, whichever is further on."""
        self._checks = checks
        self._checks_done = 0
        self._deadline = deadline
        self._rate_shares = rate_shares or {}
        self._rate = rate or warm_up_then_decay
        self._ticker = Ticker(f"{name} step", steps)
        self._started = time.monotonic()

    def optimizer(self) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler]:
        optimizer = self._adamw()
        return optimizer, self._schedule(optimizer)

    def _adamw(self) -> torch.optim.Optimizer:
        by_share = defaultdict(list)
        for parameter in self.checkpoints.model.parameters():
            if parameter.requires_grad:
                by_share[self._rate_shares.get(parameter, 1)].append(parameter)
        groups = [
            {"params": group, "lr": share * self.learning_rate} for share, group in by_share.items()
        ]
        return torch.optim.AdamW(groups, weight_decay=0.05, fused=True)

    def _schedule(self, optimizer: torch.optim.Optimizer) -> torch.optim.lr_scheduler.LRScheduler:
        return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: self._rate(self.progress))

    def record(self, values: Mapping[str, float]) -> None:
        curve = self.checkpoints.curves.setdefault(self.name, [])
        if not curve or curve[-1]["step"] != self.step:
            curve.append({"step": self.step})
        curve[-1] |= {name: round(value, 5) for name, value in values.items()}

    def after_step(self) -> bool:
        """Count a step, validate if it is time to, and say whether the phase is over."""
        self.step += 1
        self._ticker.at(self.step)
        # Leave time for the last check.
        seconds_allowed = self._deadline - self._started - self.checkpoints.seconds_per_check
        share_of_time = (time.monotonic() - self._started) / max(seconds_allowed, 1e-9)
        share_of_steps = self.step / self.steps
        self.progress = min(agreed(max(share_of_steps, share_of_time)), 1.0)
        if self.progress >= 1:
            self._ticker.close()
            if self.step < self.steps:
                _note_cut()

        checks_due = int(self.progress * self._checks)
        if checks_due > self._checks_done:
            self._checks_done = checks_due
            name = f"{self.name} step {self.step}"
            self.checkpoints.check(name)
            self.record({"validation": self.checkpoints.scores[name]})
        return self.progress >= 1

    def run(self, loss_of: Callable[[Array], torch.Tensor], examples: int, batch_size: int) -> None:
        """The whole phase, for a model without a trainer of its own.

        `loss_of` takes a batch of example numbers.
        """
        batches = _shuffled_batches(examples, batch_size, self.seed)
        self.descend(map(loss_of, batches), [self._adamw()])

    def descend(
        self, batch_losses: Iterator[torch.Tensor], optimizers: Sequence[torch.optim.Optimizer]
    ) -> None:
        """`run`, for a model with batches and optimisers of its own."""
        schedules = list(map(self._schedule, optimizers))
        self.checkpoints.model.train()
        losses = []
        for loss in batch_losses:
            loss.backward()
            losses.append(loss.item())
            for optimizer, schedule in zip(optimizers, schedules, strict=True):
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            is_over = self.after_step()
            if is_over or self.step % self.logging_steps == 0:
                recent_losses = losses[-self.logging_steps :]
                self.record({"loss": float(np.mean(recent_losses))})
            if is_over:
                break
        self.checkpoints.restore_best()
