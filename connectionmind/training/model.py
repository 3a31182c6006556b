"""The trained parts, as training makes them and a model folder holds them."""

from __future__ import annotations

import threading
import time
import uuid
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

from pydantic import TypeAdapter

from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.earlier_formats import FIRST_FORMAT_WITH_MEANINGS, migrated
from connectionmind.datasets.meanings import Meanings
from connectionmind.errors import NotTrainedError
from connectionmind.exploration import Environment
from connectionmind.graphs.visits import Visits
from connectionmind.policies import AnyPolicy
from connectionmind.policies.baselines import BASELINES
from connectionmind.policies.graph.policy import GraphPolicy
from connectionmind.students.guided import Guided
from connectionmind.students.inference import GraphStudent, Student
from connectionmind.students.repeats import Repeats
from connectionmind.support.compiled import Array
from connectionmind.support.folders import StoredParts
from connectionmind.training.settings import EARLIER_DEFAULT_POLICY
from connectionmind.training.stages import TASKS, TaskPart, task_named

GRAPH_MODEL = "graph_model"
"""The name of the graph language model's part in a model's folder."""
T = TypeVar("T")


class ByClass(Protocol):
    """A dict in which each value is an instance of its key."""

    def __contains__(self, key: object, /) -> bool: ...

    def __getitem__(self, key: type[T], /) -> T: ...

    def __setitem__(self, key: type[T], value: T, /) -> None: ...


def in_iso(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def read_tables(stored: StoredParts) -> Dataset:
    dataset = Dataset.read_parquet(stored.checked("tables"))
    return migrated(dataset) if _has_earlier_tables(stored) else dataset


def _has_earlier_tables(stored: StoredParts) -> bool:
    return stored.manifest["format_version"] < FIRST_FORMAT_WITH_MEANINGS


@dataclass
class Model:
    """One opened from a folder reads its policy, tables and optional tasks when first asked."""

    environment: Environment
    student: Student
    activity_ranks: Array
    report: dict[str, Any]
    given_policy: AnyPolicy | None = None
    """Any policy but the graph language model, if it came from training or from the caller."""
    loaded_dataset: Dataset | None = None
    stored: StoredParts | None = None
    absorbed: frozenset[str] = frozenset()
    """The keys of the journal entries that the tables already hold."""
    loaded_tasks: dict[str, TaskPart] = field(default_factory=dict)
    trained: str = field(default_factory=lambda: in_iso(time.time()))
    """When its networks were trained."""
    loaded_graph_policy: GraphPolicy | None = None
    is_policy_validated: bool = True
    """False if the caller has put another policy in the place of the one that was trained."""
    fitted: ByClass = field(default_factory=dict[type, Any], init=False)
    """What optional stages have worked out from the log. A copy of the model starts with none."""
    _unsaved_version: str = field(default_factory=lambda: uuid.uuid4().hex)
    _task_lock: threading.Lock = field(default_factory=threading.Lock)

    @cached_property
    def policy(self) -> AnyPolicy:
        return self.other_policy or self.graph_policy or BASELINES[self.report["kept"]["policy"]]

    @cached_property
    def other_policy(self) -> AnyPolicy | None:
        """A pretrained policy, the caller's own, or one that an earlier release trained."""
        if not self.given_policy and self._has_part("policy"):
            return self._read_policy(self.part("policy"))
        return self.given_policy

    @property
    def graph_policy(self) -> GraphPolicy | None:
        """The graph language model, if one was trained."""
        if self.loaded_graph_policy is None and self._has_part(GRAPH_MODEL):
            student = self.student
            ranker = student.ranker if isinstance(student, GraphStudent | Guided) else student
            self.loaded_graph_policy = GraphPolicy.load(self.part(GRAPH_MODEL), ranker)
        return self.loaded_graph_policy

    @property
    def agents_ranker(self) -> GraphPolicy | None:
        """The graph language model, if validation found that it should order an LLM's items."""
        return self.graph_policy if self.report.get("graph_model_ranks") else None

    @property
    def version(self) -> str:
        return self.stored.manifest["parts"] if self.stored else self._unsaved_version

    @property
    def dataset(self) -> Dataset:
        if self.loaded_dataset is None:
            assert self.stored
            self.loaded_dataset = read_tables(self.stored)
        return self.loaded_dataset

    @property
    def has_earlier_tables(self) -> bool:
        """Whether the stored tables are of a format that is migrated when they are read."""
        return self.stored is not None and _has_earlier_tables(self.stored)

    @cached_property
    def meanings(self) -> Meanings:
        """The manifest has a copy of the tables' meanings, so that a post need not read them."""
        if self.stored is None or self.has_earlier_tables:
            return self.dataset.meanings
        return TypeAdapter(Meanings).validate_python(self.stored.manifest["meanings"])

    @property
    def training(self) -> dict[str, Any]:
        """What a manifest says of the training."""
        return {"trained": self.trained, "report": self.report}

    @cached_property
    def visits(self) -> Visits:
        return Visits.of(self.dataset, self.environment.graph)

    @property
    def age(self) -> int:
        """The seconds since it was trained."""
        return int(time.time() - datetime.fromisoformat(self.trained).timestamp())

    @cached_property
    def repeats(self) -> Repeats:
        """Fitted when repeats are first asked for, which takes a second or two."""
        return Repeats.fit(self.visits, len(self.environment.graph.kinds))

    @property
    def tasks(self) -> list[str]:
        """The optional tasks that it was trained for."""
        return [name for name in TASKS if name in self.loaded_tasks or self._has_part(name)]

    def task(self, name: str, backend: str = "transformers") -> TaskPart:
        """The Cascade of "viewing", the Search of "query" or the Planner of "plans"."""
        if name in TASKS and name not in self.tasks:
            raise NotTrainedError(
                f"this model was trained without the {name} stage; "
                f"run connectionmind train DATA --out MODEL --with {name}, "
                f'or pass stages=["{name}"] in Python'
            )
        task = task_named(name)
        with self._task_lock:
            if name not in self.loaded_tasks:
                self.loaded_tasks[name] = task.read(self.part(name), self, backend)
            return self.loaded_tasks[name]

    def part(self, name: str) -> Path:
        assert self.stored
        return self.stored.checked(name)

    def _has_part(self, name: str) -> bool:
        return self.stored is not None and self.stored.has(name)

    def _read_policy(self, folder: Path) -> AnyPolicy:
        # These imports bring in torch, which serving the default policy does without.
        if self.report["policy"] == EARLIER_DEFAULT_POLICY:
            from connectionmind.policies.earlier import CompactPolicy

            return CompactPolicy(folder)
        from connectionmind.policies.llm.pretrained import PretrainedPolicy

        policy = PretrainedPolicy.load(folder)
        policy.ranks_with = self.agents_ranker
        return policy
