"""Who gets the policy, and what happens when the policy fails them."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal, NamedTuple, cast, get_args

from connectionmind.answers.results import Answer
from connectionmind.errors import EndpointError, ModelError, OptionError
from connectionmind.exploration import Walk
from connectionmind.graphs.activity import HEAVY_SHARE
from connectionmind.graphs.removals import digest_of
from connectionmind.policies import AnyPolicy, Rule, play
from connectionmind.policies.baselines import ItemNeighbours, Trending
from connectionmind.policies.graph.policy import GraphPolicy
from connectionmind.policies.llm.client import awaited_until
from connectionmind.storage.feedback import Arm
from connectionmind.students.inference import Student
from connectionmind.support.progress import log
from connectionmind.training.model import Model

Route = Literal["auto", "policy", "student"]
ROUTES: tuple[Route, ...] = get_args(Route)
DEADLINE_SECONDS = 10.0
CHAT_DEADLINE_SECONDS = 60.0
USERS_PER_BATCH = 32
MOST_WAITING = 8
"""Calls that may queue for the policy. The student answers any more, so that threads stay free."""


def is_instant(policy: AnyPolicy) -> bool:
    """Whether it is a fixed rule or the compiled graph model, which need no thread or deadline."""
    return type(policy) in (GraphPolicy, Rule, Trending, ItemNeighbours)


class PolicyUnavailable(ModelError):
    """The policy was busy, too slow or at fault. The message is fit to put in an answer."""


def require_route(answer: Answer, route: Route) -> None:
    """Refuses a fallback, which would spoil a score or a file that was asked of the policy."""
    if route == "policy" and answer.fallback:
        raise PolicyUnavailable(
            f"user {answer.user} was asked of the policy, but {answer.fallback}"
        )


class Finished(NamedTuple):
    walk: Walk
    route: str
    """Which model took the walk: "policy" or "student"."""
    fallback: str | None = None
    """Why the student stood in for the policy."""


class WaitingCall(NamedTuple):
    walks: Sequence[Walk]
    future: Future[Sequence[Walk]]
    until: float
    """When its caller stops waiting, on the monotonic clock."""


class Router:
    """Sends the heaviest users to the policy, and the others to the student.

    A policy that may be slow runs in a thread of its own, so that the student can stand in for it.
    """

    def __init__(
        self,
        asked_share: float | None,
        deadline: float,
        has_chat_model: bool = False,
        control_share: float = 0,
    ) -> None:
        if not 0 <= control_share <= 1:
            raise OptionError(f"the control's share must be from 0 to 1, not {control_share}")
        if asked_share is not None and not 0 <= asked_share <= 1:
            raise OptionError(f"the policy's share must be from 0 to 1, not {asked_share}")
        if not deadline > 0:
            raise OptionError(f"the deadline must be above zero, not {deadline}")
        self.asked_share = asked_share
        self.control_share = control_share
        self.deadline = deadline
        self._has_chat_model = has_chat_model
        self._worker = ThreadPoolExecutor(1, "policy")
        self._places = threading.Semaphore(MOST_WAITING)
        self._waiting: deque[WaitingCall] = deque()
        self._overdue: Future[Sequence[Walk]] | None = None
        """The last call that missed its deadline. The policy is busy until it ends."""

    def policy_share(self, model: Model) -> float:
        """By default what validation chose, or a tenth for a policy that it never saw."""
        if self.asked_share is not None:
            return self.asked_share
        if self._has_chat_model or not model.is_policy_validated:
            return HEAVY_SHARE
        # Release 0.3.0 recorded only whether its policy was as good as the rule.
        earlier_share = HEAVY_SHARE if model.report.get("policy_learned", True) else 0.0
        return model.report.get("policy_share", earlier_share)

    def wants_policy(self, user: int, route: Route, model: Model) -> bool:
        if route not in ROUTES:
            raise OptionError(f"the route must be one of {', '.join(ROUTES)}, not {route!r}")
        if route == "auto":
            return self._is_heavy(user, model) and not self._is_control(user, model)
        return route == "policy"

    def arm(self, user: int, route: Route, model: Model) -> Arm:
        """The user's side in the comparison of the policy with its control.

        A user who came after training cannot be in the control, and so is on neither side.
        """
        if route != "auto" or user >= len(model.activity_ranks) or not self._is_heavy(user, model):
            return "other"
        return "control" if self._is_control(user, model) else "heavy"

    def _is_heavy(self, user: int, model: Model) -> bool:
        """Users who arrived after training count as the lightest."""
        ranks = model.activity_ranks
        rank = ranks.item(user) if user < len(ranks) else 1  # as a share of all users
        return rank <= self.policy_share(model)

    def _is_control(self, user: int, model: Model) -> bool:
        """By a hash of their id, so that they stay there after any training or restart."""
        if not self.control_share or user >= len(model.activity_ranks):
            return False
        digest = digest_of(f"control {model.environment.graph.nodes.own_id(user)}")
        draw = int(digest[:8], 16) / 16**8  # uniform in [0, 1)
        return draw < self.control_share

    def finish(
        self,
        walks: Sequence[Walk],
        route: Route,
        model: Model,
        policy: Callable[[Model], AnyPolicy],
    ) -> list[Finished]:
        """Takes each fresh walk to its end, by the policy or the student.

        `policy` loads the policy, and is called only if a walk needs it.
        """
        # A policy may give a walk another environment, so the student's are noted first.
        environments = [walk.environment for walk in walks]
        heavy = [walk for walk in walks if self.wants_policy(walk.user, route, model)]
        fallback = None
        try:
            if heavy:
                self.walk(policy(model), heavy)
        except PolicyUnavailable as cause:
            fallback = str(cause)

        finished = []
        for walk, environment in zip(walks, environments, strict=True):
            student = cast(Student, environment.ranker)
            if walk not in heavy:
                (played,) = play(student, [walk])
                finished.append(Finished(played, "student"))
            elif fallback:
                # It starts again, since the policy may still be at work on this walk.
                (played,) = play(student, [Walk(environment, walk.start)])
                finished.append(Finished(played, "student", fallback))
            else:
                finished.append(Finished(walk, "policy"))
        return finished

    def walk(self, policy: AnyPolicy, walks: Sequence[Walk]) -> Sequence[Walk]:
        """Has the policy finish the walks within their deadlines, or raises PolicyUnavailable."""
        if is_instant(policy):
            return play(policy, walks)
        is_stuck = self._overdue is not None and not self._overdue.done()
        if is_stuck or not self._places.acquire(blocking=False):
            raise PolicyUnavailable("the policy is busy")
        future: Future[Sequence[Walk]] = Future()
        future.add_done_callback(lambda _: self._places.release())
        seconds = self.deadline * len(walks)
        self._waiting.append(WaitingCall(walks, future, time.monotonic() + seconds))
        self._worker.submit(self._play_waiting, policy)
        try:
            return future.result(None if math.isinf(self.deadline) else seconds)
        except TimeoutError:
            if not future.cancel():  # it has begun, and cannot be stopped
                self._overdue = future
            raise PolicyUnavailable(f"the policy took over {self.deadline:g} s") from None
        except EndpointError as error:
            log.warning("The policy failed: %s", error)
            raise PolicyUnavailable(f"the policy {error.cause}") from error
        except Exception as error:
            # Whatever a model does, the user still gets an answer.
            log.warning("The policy failed: %s", repr(error))
            raise PolicyUnavailable("the policy gave no usable answer") from error

    def _play_waiting(self, policy: AnyPolicy) -> None:
        """The calls that came while the policy was busy share one batch."""
        calls = []
        walks: list[Walk] = []
        latest = -math.inf
        while self._waiting and len(walks) < USERS_PER_BATCH:
            call = self._waiting.popleft()
            if call.future.set_running_or_notify_cancel():
                calls.append(call)
                walks += call.walks
                latest = max(latest, call.until)
        # A request to a model's server gives up once nobody waits for it. A stalled one would
        # otherwise keep the policy busy, and the process from ending.
        awaited_until.set(latest)
        try:
            play(policy, walks)
        except Exception as error:
            for call in calls:
                call.future.set_exception(error)
        else:
            for call in calls:
                call.future.set_result(call.walks)
