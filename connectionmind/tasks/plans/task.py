"""The plans stage, as the rest of the package sees it."""

from pathlib import Path

from connectionmind.tasks import Base, Task, Trained
from connectionmind.tasks.plans.days import day_examples, require_check_ins
from connectionmind.tasks.plans.library import ToolLibrary
from connectionmind.tasks.plans.planner import Planner
from connectionmind.tasks.plans.settings import PlanSettings


def _train(base: Base, settings: PlanSettings, seed: int, deadline: float) -> Trained:
    from connectionmind.tasks.plans.training import train_planner

    library = ToolLibrary.read("check-ins")
    examples = day_examples(base.environment.graph, base.visits, library, settings.examples, seed)
    planner = train_planner(examples, library, settings, seed, deadline)
    return Trained(planner, planner.report)


def _read(folder: Path, base: Base, backend: str) -> Planner:
    return Planner.read_part(folder, backend)


TASK = Task(require_check_ins, _train, _read)
