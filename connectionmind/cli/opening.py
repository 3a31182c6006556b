"""Opening the model, planner or settings that a command names. Slow imports wait until then."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from connectionmind.recommender import Recommender
    from connectionmind.tasks.plans.planner import Planner
    from connectionmind.training.settings import Settings

LOAD_OPTIONS = (
    "policy_share",
    "control_share",
    "deadline",
    "backend",
    "backend_model",
    "plan_backend",
    "wording",
)
"""Those that go to `Recommender.load`, from any command that has them."""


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

    # A command's usual deadline is too short for a chat model, which keeps the recommender's own.
    if "deadline" in arguments and arguments.deadline is None and not arguments.backend_model:
        arguments.deadline = arguments.usual_deadline
    options = {name: getattr(arguments, name) for name in LOAD_OPTIONS if name in arguments}
    return Recommender.load(arguments.model, **options)
