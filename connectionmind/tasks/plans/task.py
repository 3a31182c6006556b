"""The plans stage, as the rest of the package sees it."""

from pathlib import Path

from connectionmind.tasks.plans.days import day_examples, require_check_ins
from connectionmind.tasks.plans.itinerary import plan_day
from connectionmind.tasks.plans.library import ToolLibrary
from connectionmind.tasks.plans.planner import EXAMPLES_CHECKED, Planner
from connectionmind.training.plan_settings import PlanSettings
from connectionmind.training.stages import Base, Task, Trained


def _train(base: Base, settings: PlanSettings, seed: int, deadline: float) -> Trained:
    from connectionmind.tasks.plans.training import train_planner

    library = ToolLibrary.read("check-ins")
    examples = day_examples(base.environment.graph, base.visits, library, settings.examples, seed)
    planner = train_planner(examples, library, settings, seed, deadline)
    return Trained(planner, planner.report)


def _read(folder: Path, base: Base, backend: str) -> Planner:
    return Planner.read_part(folder, backend)


def _checked_again(folder: Path, base: Base, settings: PlanSettings) -> Trained:
    planner = Planner.read_part(folder)
    planner.check_learning(
        day_examples(base.environment.graph, base.visits, planner.library, EXAMPLES_CHECKED, 0)
    )
    return Trained(planner, planner.report)


TASK = Task(require_check_ins, _train, _read, plan_day, _checked_again)
