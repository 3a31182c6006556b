"""Each kind of answer, from its request through the router to its result."""

import heapq
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np

from connectionmind.answers import answering
from connectionmind.answers.audience import likely_users
from connectionmind.answers.backends import Backends
from connectionmind.answers.notes import note_on, unknown_items
from connectionmind.answers.one_call import in_one_call
from connectionmind.answers.options import NO_OPTIONS, Options
from connectionmind.answers.request import Request, stage_of
from connectionmind.answers.results import Answer, Audience, Itinerary
from connectionmind.answers.router import (
    USERS_PER_BATCH,
    Finished,
    Route,
    Router,
    is_instant,
    require_route,
)
from connectionmind.errors import OptionError
from connectionmind.exploration import Walk
from connectionmind.policies import AnyPolicy, play
from connectionmind.storage.feedback import Arm, new_answer_id
from connectionmind.storage.live import State
from connectionmind.training.model import Model
from connectionmind.training.stages import TASKS, task_named

# `users_for` scores at least so many users, and so many for each one that it returns.
FEWEST_USERS_SCORED = 200
USERS_SCORED_PER_RESULT = 3
OPTIONS_OF_SIMILAR = {"exclude", "only", "where", "cap", "offset"}


class Answerer:
    """It keeps nothing of a model but its policy. Each call is given the State to answer from."""

    def __init__(self, router: Router, backends: Backends) -> None:
        self.router = router
        self.backends = backends
        self._policy: AnyPolicy | None = None
        self._policy_training: dict[str, Any] = {}
        """The training that the policy came from."""
        self._loading = threading.Lock()

    def policy(self, model: Model) -> AnyPolicy:
        """Loaded once for each training. After a refresh, a second copy would only fill the GPU."""
        with self._loading:
            if self._policy is None or self._policy_training != model.training:
                self._policy = self.backends.open_policy(model, self.router.deadline)
                if not is_instant(self._policy):
                    # One walk compiles the steps, which must not count against a deadline.
                    (walk,) = play(model.student, [model.environment.reset(0)])
                    walk.top(1)
            self._policy_training = model.training
            return self._policy

    def take_policy_from(self, other: "Answerer") -> None:
        self._policy = other._policy
        self._policy_training = other._policy_training

    def has_instant_policy(self, model: Model) -> bool:
        """It finds out without loading a policy that may be slow."""
        has_other_policy = model.given_policy or (model.stored and model.stored.has("policy"))
        may_be_slow = has_other_policy or self.backends.chat_model
        is_loaded = self._policy is not None and self._policy_training == model.training
        if may_be_slow and not is_loaded:
            return False
        return is_instant(self.policy(model))

    def is_instant_for(self, state: State, user: str, route: Route) -> bool:
        model = state.model
        if self._policy and self._policy_training == model.training and is_instant(self._policy):
            return True
        node = state.graph.nodes.find(f"user:{user}")
        if node is None:
            node = state.graph.nodes.visitor
        return not self.router.wants_policy(node, route, model)

    def recommend(
        self,
        state: State,
        user: str,
        k: int,
        route: Route,
        allow_unknown: bool,
        given: Mapping[str, Any],
    ) -> Answer:
        options = checked(state, k, given)
        request = Request.of(state, user, options, allow_unknown=allow_unknown)
        return self._answer_alone(request, k, route)

    def recommend_many(
        self,
        current: Callable[[], State],
        users: Iterable[str],
        k: int,
        route: Route,
        given: Mapping[str, Any],
    ) -> Iterator[Answer]:
        """`current` gives the latest State, which each batch takes anew."""
        options = checked(current(), k, given)
        remaining = map(str, users)
        while batch := list(islice(remaining, USERS_PER_BATCH)):
            state = current()
            requests = [Request.of(state, user, options, allow_unknown=True) for user in batch]
            answers = [self._in_one_call(request, k, route) for request in requests]
            # Those that take more than one call walk together, so that an LLM gets a batch.
            unanswered = [
                request for request, answer in zip(requests, answers, strict=True) if answer is None
            ]
            finished = iter(self.finish(unanswered, route) if unanswered else ())
            for number, request in enumerate(requests):
                answer = answers[number] or self._answer(request, next(finished), k, route)
                # Letting go of it frees its named paths as soon as the caller is done with them.
                answers[number] = None
                require_route(answer, route)
                yield answer

    def recommend_for_history(
        self, state: State, items: Sequence[str], k: int, route: Route, given: Mapping[str, Any]
    ) -> Answer:
        options = checked(state, k, given)
        request = Request.of(state, None, options, items)
        return self._answer_alone(request, k, route)

    def similar(self, state: State, item: str, k: int, given: Mapping[str, Any]) -> Answer:
        if refused := given.keys() - OPTIONS_OF_SIMILAR:
            raise OptionError(f"{min(refused)} does not apply to the items like an item")
        options = checked(state, k, given)
        items = answering.similar_to(state, item, k, options)
        return Answer(
            None,
            "similar",
            items[options.offset :],
            unknown=unknown_items(state, options),
            note=note_on(state, options, items, k, "similar"),
            **_signature(state, "similar"),
        )

    def users_for(self, state: State, item: str, k: int) -> Audience:
        checked(state, k, {})
        nodes = state.graph.nodes
        node = nodes.number(f"item:{item}")
        count = max(FEWEST_USERS_SCORED, USERS_SCORED_PER_RESULT * k)
        users = likely_users(state.graph, node, count).tolist()

        def chances() -> Iterator[tuple[float, Walk]]:
            """One at a time, so that only the best `k` walks stay in memory."""
            for user in users:
                (walk,) = play(state.model.student, [state.environment.reset(user)])
                chance = answering.chance_of(walk, node)
                if chance is not None:
                    yield chance, walk

        audience = Audience()
        for chance, walk in heapq.nlargest(k, chances(), key=itemgetter(0)):
            user = nodes.own_id(walk.user)
            items = answering.alone(walk, node, chance)
            audience.append(Answer(user, "student", items, **_signature(state, "student")))
        return audience

    def plan(
        self, state: State, user: str, at: datetime | str | None, near: str | None
    ) -> Itinerary:
        planner = stage_of(state, "plans", self.backends.plans)
        request = Request.of(state, user, NO_OPTIONS)
        play(state.model.student, [request.walk])
        return task_named("plans").answer(planner, request, at, near)

    def finish(self, requests: Sequence[Request], route: Route) -> list[Finished]:
        """Takes each request's walk to its end. The requests share their State and options."""
        model = requests[0].state.model
        if requests[0].options.context:
            route = "student"
        return self.router.finish([request.walk for request in requests], route, model, self.policy)

    def _answer_alone(self, request: Request, k: int, route: Route) -> Answer:
        """For a request that is not part of a batch."""
        answer = self._in_one_call(request, k, route)
        if answer is None:
            (finished,) = self.finish([request], route)
            answer = self._answer(request, finished, k, route)
        return answer

    def _in_one_call(self, request: Request, k: int, asked: Route) -> Answer | None:
        """The quick way to a plain answer. None if the walk must be taken a step at a time."""
        if not request.options.is_plain or request.unknown:
            return None
        model = request.state.model
        route = "policy" if self.router.wants_policy(request.node, asked, model) else "student"
        policy = self.policy(model) if route == "policy" else model.student
        items = in_one_call(request.environment, policy, request.node, int(k), route)
        if not items:
            return None
        arm = self.router.arm(request.node, asked, model)
        return Answer(request.user, route, items, **_signature(request.state, route, arm))

    def _answer(self, request: Request, finished: Finished, k: int, asked: Route) -> Answer:
        walk = finished.walk
        request = request.having(walk=walk)
        state = request.state
        options = request.options
        route = options.context or finished.route
        if request.unknown and not options.context and not len(walk.profile.history):
            route = "trending"
        arm = "other" if options.context else self.router.arm(request.node, asked, state.model)

        items = answering.items_for(request, k, finished.route)
        actions, bad_actions = walk.action_counts
        unknown = list(dict.fromkeys(request.unknown + unknown_items(state, options)))
        has_barred_matches = answering.has_barred_matches(request, items)
        return Answer(
            user=request.user,
            route=route,
            items=items[options.offset :],
            fallback=finished.fallback,
            actions=actions,
            bad_actions=bad_actions,
            unknown=unknown,
            note=note_on(state, options, items, k, route, has_barred_matches),
            **_signature(state, route, arm),
        )


def checked(state: State, k: int, given: Mapping[str, Any]) -> Options:
    """The given options, after every check that needs no walk."""
    if not isinstance(k, int | np.integer):
        raise OptionError(f"k must be a whole number, not {k!r}")
    if k < 1:
        raise OptionError(f"k must be at least 1, not {k}")
    options = Options(**given) if given else NO_OPTIONS
    if options.context in TASKS:
        stage_of(state, options.context)  # raises if the stage is missing
    return options


def _signature(state: State, route: str, arm: Arm = "other") -> dict[str, Any]:
    """The fields of an Answer that say which model gave it."""
    version = state.model.version
    trained = state.model.trained
    return {
        "model_version": version,
        "model_trained": trained,
        "id": new_answer_id(route, arm, version, trained),
    }
