"""Recommendations that show their reasons.

Read your data with `read_dataset`, train on it with `Recommender.train`, and ask the model to
`recommend`. Each item comes with a reason for the user, and with the paths in the graph that
support it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from connectionmind.answers.explanation import Explanation
    from connectionmind.answers.hops import Hop
    from connectionmind.answers.results import Answer, Itinerary, Recommendation
    from connectionmind.datasets import Dataset, ReadOptions, read_dataset, split_dataset
    from connectionmind.errors import ConnectionMindError
    from connectionmind.evaluation.scoring import evaluate
    from connectionmind.graphs.changes import (
        Availability,
        DeleteUser,
        Friendship,
        Interaction,
        NewItem,
        NewUser,
        WithdrawItem,
    )
    from connectionmind.recommender import Recommender
    from connectionmind.storage.feedback import Feedback
    from connectionmind.tasks.plans.examples import PlanExample
    from connectionmind.tasks.plans.files import read_examples
    from connectionmind.tasks.plans.library import ToolLibrary
    from connectionmind.tasks.plans.planner import Planner
    from connectionmind.training.graph_model_settings import GraphModelSettings
    from connectionmind.training.plan_settings import PlanSettings
    from connectionmind.training.settings import Settings
    from connectionmind.training.stage_settings import QuerySettings, ViewingSettings

__all__ = [
    "Answer",
    "Availability",
    "ConnectionMindError",
    "Dataset",
    "DeleteUser",
    "Explanation",
    "Feedback",
    "Friendship",
    "GraphModelSettings",
    "Hop",
    "Interaction",
    "Itinerary",
    "NewItem",
    "NewUser",
    "PlanExample",
    "PlanSettings",
    "Planner",
    "QuerySettings",
    "ReadOptions",
    "Recommendation",
    "Recommender",
    "Settings",
    "ToolLibrary",
    "ViewingSettings",
    "WithdrawItem",
    "evaluate",
    "read_dataset",
    "read_examples",
    "split_dataset",
]

# Lightest first. Names are imported when first used, so that `--help` does not wait for torch.
_HOMES = (
    "errors",
    "answers.results",
    "answers.explanation",
    "graphs.changes",
    "storage.feedback",
    "datasets",
    "training.settings",
    "tasks.plans.examples",
    "tasks.plans.files",
    "training.plan_settings",
    "recommender",
    "evaluation.scoring",
    "tasks.plans.planner",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            if name in vars(module := import_module(f"{__name__}.{home}")):
                return vars(module)[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
