"""The trained parts, as training makes them and a model folder holds them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from connectionmind.evidence.surveyor import Surveyor
from connectionmind.graphs.schema import Array
from connectionmind.students.inference import Student

if TYPE_CHECKING:
    from connectionmind.datasets.dataset import Dataset
    from connectionmind.policies.policy import Policy
    from connectionmind.storage.folder import StoredParts


@dataclass
class Model:
    """A model opened from a folder leaves its policy and tables there until they are asked for."""

    surveyor: Surveyor
    student: Student
    activity_ranks: Array
    report: dict[str, Any]
    loaded_policy: Policy | None = None
    loaded_dataset: Dataset | None = None
    stored: StoredParts | None = None
    absorbed: frozenset[str] = frozenset()
    """The keys of the journal entries that training took in."""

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
