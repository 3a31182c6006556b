"""The compiled walk: it starts from a user, and reads only the lists that a policy chooses."""

from connectionmind.exploration.environment import Environment, Ranker, Turn, Walk
from connectionmind.exploration.frontier import ACTION_FEATURES, Frontier
from connectionmind.exploration.profile import UserProfile
from connectionmind.exploration.rounds import Budget

__all__ = [
    "ACTION_FEATURES",
    "Budget",
    "Environment",
    "Frontier",
    "Ranker",
    "Turn",
    "UserProfile",
    "Walk",
]
