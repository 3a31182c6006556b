"""The viewing stage, as the rest of the package sees it."""

import math
from pathlib import Path

from connectionmind.tasks.viewing.answers import for_viewing
from connectionmind.tasks.viewing.cascade import Cascade
from connectionmind.tasks.viewing.training import ViewingTraining, require_sequences
from connectionmind.training.stage_settings import ViewingSettings
from connectionmind.training.stages import Base, Task, Trained


def _train(base: Base, settings: ViewingSettings, seed: int, deadline: float) -> Trained:
    training = ViewingTraining(base.dataset, base.environment.graph, settings, seed)
    return Trained(training.cascade(deadline), training.report)


def _read(folder: Path, base: Base, backend: str) -> Cascade:
    return Cascade.read_part(folder, base.dataset, base.environment.graph, base.visits)


def _trained_anew(folder: Path, base: Base, settings: ViewingSettings) -> Trained:
    return _train(base, settings, base.report["seed"], math.inf)


TASK = Task(
    check=require_sequences,
    train=_train,
    read=_read,
    answer=for_viewing,
    from_earlier_format=_trained_anew,
)
