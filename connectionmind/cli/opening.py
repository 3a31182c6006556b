"""What a command's arguments name, opened. The slow imports wait until then."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from connectionmind.recommender import Recommender
    from connectionmind.tasks.plans.planner import Planner
    from connectionmind.training.settings import Settings


def settings_of(arguments: Namespace) -> Settings:
    from connectionmind.training.settings import Settings

    return Settings.read(arguments.settings) if arguments.settings else Settings()


def open_planner(arguments: Namespace) -> Planner:
    from connectionmind.tasks.plans.planner import Planner

    return Planner.load(arguments.model, arguments.plan_backend)


def open_model(arguments: Namespace) -> Recommender:
    from connectionmind.support.folders import read_manifest

    read_manifest(arguments.model)  # a mistyped folder is reported before the slow imports
    from connectionmind.recommender import Recommender

    if "deadline" in arguments and arguments.deadline is None and not arguments.backend_model:
        arguments.deadline = arguments.usual_deadline
    options = (
        "policy_share",
        "control_share",
        "deadline",
        "backend",
        "backend_model",
        "plan_backend",
        "wording",
    )
    return Recommender.load(
        arguments.model, **{name: getattr(arguments, name) for name in options if name in arguments}
    )
