"""The plans stage, as the rest of the package sees it."""

from pathlib import Path

from connectionmind.tasks.plans.days import day_examples, require_check_ins
from connectionmind.tasks.plans.itinerary import plan_day
from connectionmind.tasks.plans.library import ToolLibrary
from connectionmind.tasks.plans.planner import Planner
from connectionmind.tasks.plans.writer import EXAMPLES_CHECKED
from connectionmind.training.plan_settings import PlanSettings
from connectionmind.training.stages import Base, Task, Trained


def _train(base: Base, settings: PlanSettings, seed: int, deadline: float) -> Trained:
    # Only training needs TRL, which is slow to import.
    from connectionmind.tasks.plans.training import train_planner

    library = ToolLibrary.read("check-ins")
    examples = day_examples(base.environment.graph, base.visits, library, settings.examples, seed)
    planner = Planner.from_writer(train_planner(examples, library, settings, seed, deadline))
    return Trained(planner, planner.report)


def _read(folder: Path, base: Base, backend: str) -> Planner:
    return Planner.read_part(folder, backend)


def _from_earlier_format(folder: Path, base: Base, settings: PlanSettings) -> Trained:
    """The planner keeps its weights, and is only checked for having learned."""
    planner = Planner.read_part(folder)
    graph = base.environment.graph
    examples = day_examples(graph, base.visits, planner.library, EXAMPLES_CHECKED, seed=0)
    planner.check_learning(examples)
    return Trained(planner, planner.report)


TASK = Task(require_check_ins, _train, _read, plan_day, _from_earlier_format)
