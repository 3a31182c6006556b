"""The optional tasks, behind one interface: ranking for a viewed item or for a query, and planning a day."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import NotTrainedError, OptionError
from connectionmind.exploration import Environment
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.visits import Visits
from connectionmind.students.inference import Student

TASKS = ("viewing", "query", "plans")


class Base(Protocol):
    """The plain model that a task builds on."""

    environment: Environment
    student: Student
    report: dict[str, Any]

    @property
    def dataset(self) -> Dataset: ...

    @property
    def visits(self) -> Visits: ...


class Trained(NamedTuple):
    part: Any
    """Has `write_part(folder)`."""
    report: dict[str, Any]
    """Has `learned`. A task that has learned nothing is not served."""


class Task(NamedTuple):
    check: Callable[[Dataset], None]
    """Raises if the data cannot teach it."""
    train: Callable[[Base, Any, int, float], Trained]
    """Takes its own settings, a seed and a deadline."""
    read: Callable[[Path, Base, str], Any]
    """Takes the folder that the part wrote, and a back end."""
    graph: Callable[[Any, Base], Graph] | None = None
    """The base's graph with the edges that the part adds."""


def task_named(name: str) -> Task:
    """Imported only now, because each brings in torch."""
    if name not in TASKS:
        raise OptionError(f"the optional stages are {', '.join(TASKS)}, not {name!r}")
    return import_module(f"{__name__}.{name}.task").TASK


def require_learned(name: str, report: dict[str, Any]) -> None:
    if not report.get("learned", True):
        raise NotTrainedError(f"the {name} stage learned nothing in its training; train it for longer, or on more data")
