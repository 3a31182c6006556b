"""One stage of training: its pace, its time limit, and the checkpoint that validation keeps."""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import nn

from connectionmind.compiled import Array
from connectionmind.hardware import agreed
from connectionmind.progress import Ticker, log

WARM_UP = 0.05


def is_past(deadline: float) -> bool:
    return bool(agreed(float(time.monotonic() > deadline)))


def share_of(deadline: float, share: float) -> float:
    """The deadline of a part that may take this share of the time that is left."""
    return time.monotonic() + share * (deadline - time.monotonic())


def _shuffled_batches(examples: int, batch_size: int, seed: int) -> Iterator[Array]:
    random = np.random.default_rng(seed)
    while True:
        yield from np.split(random.permutation(examples), range(batch_size, examples, batch_size))


class Checkpoints:
    """Scores a model on validation data, and remembers its best trainable weights across stages."""

    def __init__(self, model: nn.Module, score: Callable[[], float] = lambda: 0.0) -> None:
        """A stage with no checks needs no `score`, and keeps its last weights."""
        self.model, self._score = model, score
        self.scores: dict[str, float] = {}
        self.seconds_per_check = 0.0
        self.best: dict[str, torch.Tensor] = {}

    @property
    def kept(self) -> str:
        return max(self.scores, key=self.scores.__getitem__)

    def check(self, name: str) -> None:
        started, was_training = time.monotonic(), self.model.training
        self.model.eval()
        self.scores[name] = agreed(self._score())
        self.model.train(was_training)
        self.seconds_per_check = time.monotonic() - started
        log.info("  %s: validation NDCG@10 %.4f", name, self.scores[name])
        if self.kept == name:
            self.best = {key: p.detach().clone() for key, p in self.model.named_parameters() if p.requires_grad}

    def restore_best(self) -> None:
        self.model.load_state_dict(self.best, strict=False)
        self.model.eval()


class Stage:
    """Runs for `steps` or until `deadline`, whichever is nearer; the learning rate decays to meet that end."""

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
    ) -> None:
        """`rate` takes the stage's progress, from 0 to 1, to a share of `learning_rate`."""
        self.name, self.checkpoints, self.steps, self.seed = name, checkpoints, steps, seed
        self._learning_rate, self._checks, self._deadline = learning_rate, checks, deadline
        self._rate = rate or (lambda progress: min((progress + 1 / steps) / WARM_UP, 1 - progress))
        self._ticker = Ticker(f"{name} step", steps)
        self._started = time.monotonic()
        self.progress, self._checked = 0.0, 0
        self.step = 0

    def optimizer(self) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler]:
        trainable = [p for p in self.checkpoints.model.parameters() if p.requires_grad]
        optimizer = torch.optim.AdamW(trainable, self._learning_rate, weight_decay=0.05, fused=True)
        return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: self._rate(self.progress))

    def after_step(self) -> bool:
        """Count a step, validate if it is time to, and say whether the stage is over."""
        self.step += 1
        self._ticker.at(self.step)
        allowed = self._deadline - self._started - self.checkpoints.seconds_per_check
        spent = (time.monotonic() - self._started) / max(allowed, 1e-9)
        self.progress = min(agreed(max(self.step / self.steps, spent)), 1.0)
        if (due := int(self.progress * self._checks)) > self._checked:
            self._checked = due
            self.checkpoints.check(f"{self.name} step {self.step}")
        return self.progress >= 1

    def run(self, loss_of: Callable[[Array], torch.Tensor], examples: int, batch_size: int) -> None:
        """The whole stage, for a model without a trainer of its own. `loss_of` takes a batch of example numbers."""
        optimizer, schedule = self.optimizer()
        self.checkpoints.model.train()
        for batch in _shuffled_batches(examples, batch_size, self.seed):
            loss_of(batch).backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            if self.after_step():
                break
        self.finish()

    def finish(self) -> None:
        self.checkpoints.restore_best()
