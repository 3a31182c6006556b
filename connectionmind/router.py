"""Who gets the policy, and what happens when the policy fails them."""

import math
import threading
import zlib
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal, get_args

import numpy as np

from connectionmind.compiled import Array
from connectionmind.errors import ModelError, OptionError
from connectionmind.evidence.scene import Scene
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import UNCAPPED, Kind, Relation, Stat, fan_out
from connectionmind.policies.episode import Episode
from connectionmind.policies.walking import Walker
from connectionmind.progress import log

Route = Literal["auto", "policy", "student"]
ROUTES: tuple[Route, ...] = get_args(Route)
POLICY_SHARE = 0.1
DEADLINE_SECONDS = 10.0
MOST_WAITING = 8
"""Calls queued for the policy. Beyond this the student answers, so that callers' threads stay free."""


def activity_ranks(graph: Graph) -> Array:
    """Each user's place by activity as a share of all users: near 0 for the heaviest, 1 for the lightest.

    Ties are common, and are broken by friends, then weight, then a hash of the id, so that shares hold.
    """
    users = graph.of_kind(Kind.USER)
    friendships = graph.stored_edges(users, fan_out({Kind.USER: {Relation.FRIEND: UNCAPPED}}))
    order = np.lexsort(
        (
            np.array([zlib.crc32(graph.nodes.names[user].encode()) for user in users]),
            -graph.stats[users, Stat.MEAN_WEIGHT],
            -np.bincount(friendships.source, minlength=len(users)),
            -graph.stats[users, Stat.DEGREE],
        )
    )
    ranks = np.empty(len(users))
    ranks[order] = np.arange(1, len(users) + 1) / len(users)
    return ranks


class PolicyUnavailable(ModelError):
    """The message is fit to put in an answer."""


class Router:
    def __init__(self, ranks: Array, policy_share: float = POLICY_SHARE, deadline: float = DEADLINE_SECONDS) -> None:
        if not 0 <= policy_share <= 1:
            raise OptionError(f"the policy's share must be from 0 to 1, not {policy_share}")
        if not deadline > 0:
            raise OptionError(f"the deadline must be above zero, not {deadline}")
        self.ranks, self.policy_share, self.deadline = ranks, policy_share, deadline
        self._worker = ThreadPoolExecutor(1, "policy")
        self._places = threading.Semaphore(MOST_WAITING)
        self._overdue: Future[list[Episode]] | None = None

    def wants_policy(self, user: int, route: Route) -> bool:
        if route not in ROUTES:
            raise OptionError(f"the route must be one of {', '.join(ROUTES)}, not {route!r}")
        if route != "auto":
            return route == "policy"
        # Users who arrived after training count as the lightest.
        return bool((self.ranks[user] if user < len(self.ranks) else 1) <= self.policy_share)

    def walk(self, walker: Walker, scenes: Sequence[tuple[Graph, Scene]]) -> list[Episode]:
        """The policy's episodes, within the deadline for each user, or PolicyUnavailable."""
        if (self._overdue and not self._overdue.done()) or not self._places.acquire(blocking=False):
            raise PolicyUnavailable("the policy is busy")
        call = self._worker.submit(walker.episodes, scenes)
        call.add_done_callback(lambda _: self._places.release())
        try:
            return call.result(None if math.isinf(self.deadline) else self.deadline * len(scenes))
        except TimeoutError:
            if not call.cancel():
                self._overdue = call
            raise PolicyUnavailable(f"the policy took over {self.deadline:g} s") from None
        except Exception as error:  # whatever a model or its server does, the user still gets an answer
            log.warning("The policy failed, and the student answers: %r", error)
            what = "could not be reached" if isinstance(error, OSError) else "gave no usable answer"
            raise PolicyUnavailable(f"the policy {what}") from error
