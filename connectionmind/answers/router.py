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
from connectionmind.exploration import Environment, Walk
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
DEADLINE_SECONDS, CHAT_DEADLINE_SECONDS = 10.0, 60.0
USERS_PER_BATCH = 32
MOST_WAITING = 8
"""Calls queued for the policy. Beyond this the student answers, so that callers' threads stay free."""


def is_instant(policy: AnyPolicy) -> bool:
    """Whether it is a fixed rule or the compiled graph model, which need no thread and no deadline."""
    return type(policy) in (GraphPolicy, Rule, Trending, ItemNeighbours)


class PolicyUnavailable(ModelError):
    """The message is fit to put in an answer."""


def require_route(answer: Answer, route: Route) -> None:
    """A score or a file that was asked of the policy by name must not hold the student's answers."""
    if route == "policy" and answer.fallback:
        raise PolicyUnavailable(
            f"user {answer.user} was asked of the policy, but {answer.fallback}"
        )


class Finished(NamedTuple):
    walk: Walk
    route: str
    fallback: str | None = None
    """Why the student stood in for the policy."""


class Router:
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
        self._waiting: deque[tuple[Sequence[Walk], Future[Sequence[Walk]], float]] = deque()
        self._overdue: Future[Sequence[Walk]] | None = None

    def policy_share(self, model: Model) -> float:
        """By default what validation chose; and the heaviest tenth for a policy that it never saw."""
        if self.asked_share is not None:
            return self.asked_share
        if self._has_chat_model or not model.is_policy_validated:
            return HEAVY_SHARE
        # Release 0.3.0 recorded only whether its policy was as good as the rule.
        return model.report.get(
            "policy_share", HEAVY_SHARE * model.report.get("policy_learned", True)
        )

    def wants_policy(self, user: int, route: Route, model: Model) -> bool:
        if route not in ROUTES:
            raise OptionError(f"the route must be one of {', '.join(ROUTES)}, not {route!r}")
        return route == "policy" or (
            route == "auto" and self._is_heavy(user, model) and not self._is_control(user, model)
        )

    def arm(self, user: int, route: Route, model: Model) -> Arm:
        """Only users whom the model was trained with can be of the control, so no other is compared with it."""
        if route != "auto" or user >= len(model.activity_ranks) or not self._is_heavy(user, model):
            return "other"
        return "control" if self._is_control(user, model) else "heavy"

    def _is_heavy(self, user: int, model: Model) -> bool:
        """Users who arrived after training count as the lightest."""
        ranks = model.activity_ranks
        return (ranks.item(user) if user < len(ranks) else 1) <= self.policy_share(model)

    def _is_control(self, user: int, model: Model) -> bool:
        """By a hash of their id, so that they stay there after any training or restart."""
        if not self.control_share or user >= len(model.activity_ranks):
            return False
        digest = digest_of(f"control {model.environment.graph.nodes.own_id(user)}")
        return int(digest[:8], 16) / 16**8 < self.control_share

    def finish(
        self,
        walks: Sequence[Walk],
        route: Route,
        model: Model,
        policy: Callable[[Model], AnyPolicy],
    ) -> list[Finished]:
        """Each fresh walk taken to its end, by the model whose turn it is. `policy` is called only if it is needed."""
        environments = [walk.environment for walk in walks]
        heavy = [walk for walk in walks if self.wants_policy(walk.user, route, model)]
        fallback = None
        try:
            if heavy:
                self.walk(policy(model), heavy)
        except PolicyUnavailable as cause:
            fallback = str(cause)

        def finished(walk: Walk, environment: Environment) -> Finished:
            student = cast(Student, environment.ranker)
            if walk not in heavy:
                return Finished(play(student, [walk])[0], "student")
            if fallback:  # from the start again: the policy may still be at work on this walk
                return Finished(
                    play(student, [Walk(environment, walk.start)])[0], "student", fallback
                )
            return Finished(walk, "policy")

        return list(map(finished, walks, environments))

    def walk(self, policy: AnyPolicy, walks: Sequence[Walk]) -> Sequence[Walk]:
        """The walks as the policy finishes them, within the deadline for each user, or PolicyUnavailable."""
        if is_instant(policy):
            return play(policy, walks)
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
        except (
            Exception
        ) as error:  # whatever a model or its server does, the user still gets an answer
            log.warning(
                "The policy failed: %s", error if isinstance(error, EndpointError) else repr(error)
            )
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
        awaited_until.set(
            latest
        )  # or a stalled request would keep the policy busy, and the process from ending
        try:
            play(policy, walks)
        except Exception as error:
            for _, call in calls:
                call.set_exception(error)
        else:
            for own, call in calls:
                call.set_result(own)
