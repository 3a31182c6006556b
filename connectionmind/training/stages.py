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
from connectionmind.support.compiled import Array

TASKS = ("viewing", "query", "plans")
STAGES_WITH_ITEM_VECTORS = ("query",)
"""Those that have `with_items`. Named here, so that a posted item imports no other."""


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
    answer: Callable[..., Any]
    """Takes the part, a Request whose walk has ended, and the arguments of its own kind of answer."""
    from_earlier_format: Callable[[Path, Base, Any], Trained]
    """Takes the part's folder of format 1 or 2, the base that was trained anew, and the task's own settings."""
    graph: Callable[[Any, Base], Graph] | None = None
    """The base's graph with the edges that the part adds."""
    with_items: (
        Callable[[Any, Graph, dict[int, str | None]], tuple[Any, list[tuple[Array, Array]]]] | None
    ) = None
    """Takes the part and posted items' texts. Gives a part that knows them, and their neighbours and cosines."""


def task_named(name: str) -> Task:
    """Imported only now, because each brings in torch."""
    if name not in TASKS:
        raise OptionError(f"the optional stages are {', '.join(TASKS)}, not {name!r}")
    return import_module(f"connectionmind.tasks.{name}.task").TASK


def require_learned(name: str, report: dict[str, Any]) -> None:
    if not report.get("learned", True):
        raise NotTrainedError(
            f"the {name} stage learned nothing in its training; train it for longer, or on more data"
        )
