"""The environment: a walk starts from a user, and reads only the lists that a policy chooses."""

from connectionmind.exploration.environment import Budget, Environment, Ranker, Turn, Walk
from connectionmind.exploration.frontier import LINE_FEATURES, Frontier
from connectionmind.exploration.taste import Taste

__all__ = ["LINE_FEATURES", "Budget", "Environment", "Frontier", "Ranker", "Taste", "Turn", "Walk"]
