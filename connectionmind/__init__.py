"""Recommendations that show their reasons."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from connectionmind.answers.types import Answer, Explanation, Hop, Recommendation
    from connectionmind.datasets import Dataset, ReadOptions, read_dataset, split_dataset
    from connectionmind.errors import ConnectionMindError
    from connectionmind.evaluation.scoring import evaluate
    from connectionmind.live.changes import DeleteUser, Friendship, Interaction, NewItem, NewUser, WithdrawItem
    from connectionmind.recommender import Recommender
    from connectionmind.training.settings import Settings

__all__ = [
    "Answer", "ConnectionMindError", "Dataset", "DeleteUser", "Explanation", "Friendship", "Hop", "Interaction",
    "NewItem", "NewUser", "ReadOptions", "Recommendation", "Recommender", "Settings", "WithdrawItem", "evaluate",
    "read_dataset", "split_dataset",
]  # fmt: skip

# Lightest first. Names are imported when first used, so that `--help` does not wait for torch.
_HOMES = (
    "errors",
    "answers.types",
    "live.changes",
    "datasets",
    "training.settings",
    "evaluation.scoring",
    "recommender",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            if name in vars(module := import_module(f"{__name__}.{home}")):
                return vars(module)[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
