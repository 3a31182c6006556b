"""The viewing stage, as the rest of the package sees it."""

from pathlib import Path

from connectionmind.tasks import Base, Task, Trained
from connectionmind.tasks.settings import ViewingSettings
from connectionmind.tasks.viewing.cascade import Cascade
from connectionmind.tasks.viewing.training import ViewingTraining, require_sequences


def _train(base: Base, settings: ViewingSettings, seed: int, deadline: float) -> Trained:
    training = ViewingTraining(base.dataset, base.environment.graph, settings, seed)
    return Trained(training.cascade(deadline), training.report)


def _read(folder: Path, base: Base, backend: str) -> Cascade:
    return Cascade.read_part(folder, base.dataset, base.environment.graph, base.visits)


TASK = Task(require_sequences, _train, _read)
