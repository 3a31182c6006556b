"""The interface of the optional tasks: ranking for a viewed item or a query, and planning a day.

The tasks are plug-ins. The core knows them only by their names and by the types in this file.
"""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, Concatenate, Generic, NamedTuple, Protocol, TypeVar

from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import NotTrainedError, OptionError
from connectionmind.exploration import Environment
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.visits import Visits
from connectionmind.students.inference import Student
from connectionmind.support.compiled import Array
from connectionmind.training.plan_settings import PlanSettings
from connectionmind.training.stage_settings import QuerySettings, ViewingSettings

TASKS = ("viewing", "query", "plans")
STAGES_WITH_ITEM_VECTORS = ("query",)
"""The tasks that have `with_items`. They are named here so that a posted item imports no other."""

TaskSettings = ViewingSettings | QuerySettings | PlanSettings
ItemTexts = dict[int, str | None]
"""The texts of posted items, by graph number."""
Neighbours = list[tuple[Array, Array]]
"""For each of those items, its nearest items and their cosines."""


class Base(Protocol):
    """The plain model that a task builds on."""

    environment: Environment
    student: Student
    report: dict[str, Any]

    @property
    def dataset(self) -> Dataset: ...

    @property
    def visits(self) -> Visits: ...


class TaskPart(Protocol):
    """What a task's training makes: the Cascade, the Search or the Planner."""

    def write_part(self, folder: Path) -> None: ...


PartT = TypeVar("PartT", bound=TaskPart)
SettingsT = TypeVar("SettingsT", bound=TaskSettings)


class Trained(NamedTuple):
    part: TaskPart
    report: dict[str, Any]
    """If its `learned` is false, the task is not served."""


class Task(NamedTuple, Generic[PartT, SettingsT]):
    check: Callable[[Dataset], None]
    """Raises if the data cannot teach the task."""
    train: Callable[[Base, SettingsT, int, float], Trained]
    """Takes the base, the task's settings, a seed and a deadline."""
    read: Callable[[Path, Base, str], PartT]
    """Takes the folder that the part wrote, the base, and a back end."""
    answer: Callable[Concatenate[PartT, ...], Any]
    """Takes the part, a Request whose walk has ended, and the task's own arguments.

    Its other types belong to `answers`, which this package may not import.
    """
    from_earlier_format: Callable[[Path, Base, SettingsT], Trained]
    """Takes the part's folder of format 1 or 2, the retrained base, and the task's settings."""
    graph: Callable[[PartT, Base], Graph] | None = None
    """Gives the base's graph with the edges that the part adds."""
    with_items: Callable[[PartT, Graph, ItemTexts], tuple[PartT, Neighbours]] | None = None
    """Gives a part that also knows these posted items, and their neighbours."""


def task_named(name: str) -> Task[TaskPart, TaskSettings]:
    """A task is imported only when it is needed, because each brings in torch."""
    if name not in TASKS:
        raise OptionError(f"the optional stages are {', '.join(TASKS)}, not {name!r}")
    return import_module(f"connectionmind.tasks.{name}.task").TASK


def require_learned(name: str, report: dict[str, Any]) -> None:
    if not report.get("learned", True):
        raise NotTrainedError(
            f"the {name} stage learned nothing in its training; "
            "train it for longer, or on more data"
        )
