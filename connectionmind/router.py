"""Who gets the policy, and what happens when the policy fails them."""

import math
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal, NamedTuple, get_args

import numpy as np

from connectionmind.compiled import Array
from connectionmind.errors import EndpointError, ModelError, OptionError
from connectionmind.exploration import Walk
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation, Stat
from connectionmind.policies import AnyPolicy, Policy, play
from connectionmind.policies.llm.client import awaited_until
from connectionmind.progress import log
from connectionmind.results import Answer

Route = Literal["auto", "policy", "student"]
ROUTES: tuple[Route, ...] = get_args(Route)
POLICY_SHARE = 0.1
DEADLINE_SECONDS, CHAT_DEADLINE_SECONDS = 10.0, 60.0
USERS_PER_BATCH = 32
MOST_WAITING = 8
"""Calls queued for the policy. Beyond this the student answers, so that callers' threads stay free."""


def activity_ranks(graph: Graph) -> Array:
    """Each user's place by activity as a share of all users: near 0 for the heaviest, 1 for the lightest.

    Ties are common, and are broken by friends, then weight, then a hash of the id, so that shares hold.
    """
    users = graph.of_kind(Kind.USER)
    friendships = graph.follow(users, Relation.FRIEND)[1]
    order = np.lexsort(
        (
            np.array([zlib.crc32(name.encode()) for name in graph.nodes.table["name"][users]]),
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


def require_route(answer: Answer, route: Route) -> None:
    """A score or a file that was asked of the policy by name must not hold the student's answers."""
    if route == "policy" and answer.fallback:
        raise PolicyUnavailable(f"user {answer.user} was asked of the policy, but {answer.fallback}")


class Finished(NamedTuple):
    walk: Walk
    route: str
    fallback: str | None = None
    """Why the student stood in for the policy."""


class Router:
    def __init__(self, ranks: Array, policy_share: float = POLICY_SHARE, deadline: float = DEADLINE_SECONDS) -> None:
        if not 0 <= policy_share <= 1:
            raise OptionError(f"the policy's share must be from 0 to 1, not {policy_share}")
        if not deadline > 0:
            raise OptionError(f"the deadline must be above zero, not {deadline}")
        self.ranks, self.policy_share, self.deadline = ranks, policy_share, deadline
        self._worker = ThreadPoolExecutor(1, "policy")
        self._places = threading.Semaphore(MOST_WAITING)
        self._waiting: deque[tuple[Sequence[Walk], Future[Sequence[Walk]], float]] = deque()
        self._overdue: Future[Sequence[Walk]] | None = None

    def wants_policy(self, user: int, route: Route) -> bool:
        if route not in ROUTES:
            raise OptionError(f"the route must be one of {', '.join(ROUTES)}, not {route!r}")
        if route != "auto":
            return route == "policy"
        # Users who arrived after training count as the lightest.
        return bool((self.ranks[user] if user < len(self.ranks) else 1) <= self.policy_share)

    def finish(
        self, walks: Sequence[Walk], route: Route, policy: Callable[[], AnyPolicy], student: Policy
    ) -> list[Finished]:
        """Each fresh walk taken to its end, by the model whose turn it is. `policy` is called only if it is needed."""
        heavy, fallback = [walk for walk in walks if self.wants_policy(walk.user, route)], None
        try:
            if heavy:
                self.walk(policy(), heavy)
        except PolicyUnavailable as cause:
            fallback = str(cause)

        def finished(walk: Walk) -> Finished:
            if walk not in heavy:
                return Finished(play(student, [walk])[0], "student")
            if fallback:  # from the start again: the policy may still be at work on this walk
                return Finished(play(student, [Walk(walk.environment, walk.start)])[0], "student", fallback)
            return Finished(walk, "policy")

        return list(map(finished, walks))

    def walk(self, policy: AnyPolicy, walks: Sequence[Walk]) -> Sequence[Walk]:
        """The walks as the policy finishes them, within the deadline for each user, or PolicyUnavailable."""
        if (self._overdue and not self._overdue.done()) or not self._places.acquire(blocking=False):
            raise PolicyUnavailable("the policy is busy")
        call: Future[Sequence[Walk]] = Future()
        call.add_done_callback(lambda _: self._places.release())
        seconds = self.deadline * len(walks)
        self._waiting.append((walks, call, time.monotonic() + seconds))
        self._worker.submit(self._play_waiting, policy)
        try:
            return call.result(None if math.isinf(self.deadline) else seconds)
        except TimeoutError:
            if not call.cancel():
                self._overdue = call
            raise PolicyUnavailable(f"the policy took over {self.deadline:g} s") from None
        except Exception as error:  # whatever a model or its server does, the user still gets an answer
            log.warning("The policy failed: %s", error if isinstance(error, EndpointError) else repr(error))
            what = error.cause if isinstance(error, EndpointError) else "gave no usable answer"
            raise PolicyUnavailable(f"the policy {what}") from error

    def _play_waiting(self, policy: AnyPolicy) -> None:
        """The calls that came while the policy was busy share one batch."""
        calls, walks = [], list[Walk]()
        latest = -math.inf
        while self._waiting and len(walks) < USERS_PER_BATCH:
            own, call, until = self._waiting.popleft()
            if call.set_running_or_notify_cancel():
                calls.append((own, call))
                walks += own
                latest = max(latest, until)
        awaited_until.set(latest)  # or a stalled request would keep the policy busy, and the process from ending
        try:
            play(policy, walks)
        except Exception as error:
            for _, call in calls:
                call.set_exception(error)
        else:
            for own, call in calls:
                call.set_result(own)
