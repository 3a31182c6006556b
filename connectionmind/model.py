"""The trained parts, as training makes them and a model folder holds them."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from connectionmind.compiled import Array
from connectionmind.errors import NotTrainedError
from connectionmind.evidence.surveyor import Surveyor
from connectionmind.graphs.visits import Visits
from connectionmind.students.inference import Student

if TYPE_CHECKING:
    from connectionmind.datasets.dataset import Dataset
    from connectionmind.policies.policy import Policy
    from connectionmind.storage.folder import StoredParts

OPTIONAL_STAGES = ("viewing", "query", "plans")


@dataclass
class Model:
    """A model opened from a folder leaves its policy, tables and optional stages there until they are asked for."""

    surveyor: Surveyor
    student: Student
    activity_ranks: Array
    report: dict[str, Any]
    loaded_policy: Policy | None = None
    loaded_dataset: Dataset | None = None
    stored: StoredParts | None = None
    absorbed: frozenset[str] = frozenset()
    """The keys of the journal entries that training took in."""
    loaded_stages: dict[str, Any] = field(default_factory=dict)
    _stage_lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def policy(self) -> Policy:
        if self.loaded_policy is None:
            from connectionmind.policies.policy import Policy

            assert self.stored
            self.loaded_policy = Policy.load(self.stored.checked("policy"))
        return self.loaded_policy

    @property
    def dataset(self) -> Dataset:
        if self.loaded_dataset is None:
            from connectionmind.datasets.dataset import Dataset

            assert self.stored
            self.loaded_dataset = Dataset.read_parquet(self.stored.checked("tables"))
        return self.loaded_dataset

    @cached_property
    def visits(self) -> Visits:
        return Visits.of(self.dataset, self.surveyor.graph)

    def has_stage(self, name: str) -> bool:
        return name in self.loaded_stages or bool(self.stored and self.stored.has(name))

    def stage(self, name: str, plan_backend: str = "transformers") -> Any:
        """The Cascade of "viewing", the Search of "query" or the Planner of "plans"."""
        if not self.has_stage(name):
            raise NotTrainedError(
                f"this model was trained without the {name} stage; "
                f'run connectionmind train DATA --out MODEL --with {name}, or pass stages=["{name}"] in Python'
            )
        with self._stage_lock:
            if name not in self.loaded_stages:
                assert self.stored
                self.loaded_stages[name] = read_stage(name, self.stored.checked(name), self, plan_backend)
            return self.loaded_stages[name]


def read_stage(name: str, folder: Path, model: Model, plan_backend: str = "transformers") -> Any:
    if name == "viewing":
        from connectionmind.context.viewing.cascade import Cascade

        return Cascade.read_part(folder, model.dataset, model.surveyor.graph, model.visits)
    if name == "query":
        from connectionmind.context.query.search import Search

        return Search.read_part(folder, model.dataset, model.surveyor.graph)
    from connectionmind.planning.planner import Planner

    # Every plan reads the visits. By the first one, a retraining may have replaced the tables that hold them.
    _ = model.visits
    return Planner.read_part(folder, plan_backend)
