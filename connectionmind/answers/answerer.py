"""Each kind of answer, from its request through the router to its result."""

import heapq
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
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
from connectionmind.policies import AnyPolicy, play
from connectionmind.storage.feedback import Arm, new_answer_id
from connectionmind.storage.live import State
from connectionmind.training.model import Model
from connectionmind.training.stages import TASKS, task_named

FEWEST_ASKED, ASKED_FOR_EACH = 200, 3
"""`users_for` walks for so many users: at least, and for each one that it returns."""


class Answerer:
    """It keeps nothing of a model but its policy. Each call is given the State to answer from."""

    def __init__(self, router: Router, backends: Backends) -> None:
        self.router = router
        self.backends = backends
        self._policy: AnyPolicy | None = None
        self._policy_of: dict[str, Any] = {}
        """The training that the policy came from."""
        self._loading = threading.Lock()

    def policy(self, model: Model) -> AnyPolicy:
        """Loaded once for each training: after a refresh a second copy, or a second vLLM, would only fill the GPU."""
        with self._loading:
            if self._policy is None or self._policy_of != model.training:
                self._policy = self.backends.open_policy(model, self.router.deadline)
                if not is_instant(
                    self._policy
                ):  # compiling a walk's steps must not count against its deadline
                    play(model.student, [model.environment.reset(0)])[0].top(1)
            self._policy_of = model.training
            return self._policy

    def take_policy_from(self, other: "Answerer") -> None:
        self._policy, self._policy_of = other._policy, other._policy_of

    def has_instant_policy(self, model: Model) -> bool:
        """It loads none that is not."""
        has_other = model.given_policy or (model.stored and model.stored.has("policy"))
        is_loaded = self._policy is not None and self._policy_of == model.training
        return (is_loaded or not (has_other or self.backends.chat_model)) and is_instant(
            self.policy(model)
        )

    def is_instant_for(self, state: State, user: str, route: Route) -> bool:
        if self._policy and self._policy_of == state.model.training and is_instant(self._policy):
            return True
        node = state.graph.nodes.find(f"user:{user}")
        return not self.router.wants_policy(
            state.graph.nodes.visitor if node is None else node, route, state.model
        )

    def recommend(
        self,
        state: State,
        user: str,
        k: int,
        route: Route,
        allow_unknown: bool,
        given: Mapping[str, Any],
    ) -> Answer:
        request = Request.of(state, user, checked(state, k, given), allow_unknown=allow_unknown)
        return self._in_one_call(request, k, route) or self._answer(
            request, self.finish([request], route)[0], k, route
        )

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
            others = [
                request for request, answer in zip(requests, answers, strict=True) if not answer
            ]
            finished = iter(self.finish(others, route) if others else ())
            for number, request in enumerate(requests):
                answer = answers[number] or self._answer(request, next(finished), k, route)
                answers[number] = (
                    None  # or the paths that its reader names would stay until the batch ends
                )
                require_route(answer, route)
                yield answer

    def recommend_for_history(
        self, state: State, items: Sequence[str], k: int, route: Route, given: Mapping[str, Any]
    ) -> Answer:
        request = Request.of(state, None, checked(state, k, given), items)
        return self._in_one_call(request, k, route) or self._answer(
            request, self.finish([request], route)[0], k, route
        )

    def similar(self, state: State, item: str, k: int, given: Mapping[str, Any]) -> Answer:
        _refuse_others(
            given, {"exclude", "only", "where", "cap", "offset"}, "the items like an item"
        )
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
        users = likely_users(state.graph, node, max(FEWEST_ASKED, ASKED_FOR_EACH * k)).tolist()
        walks = (play(state.model.student, [state.environment.reset(user)])[0] for user in users)
        chances = ((answering.chance_of(walk, node), walk) for walk in walks)
        likeliest = heapq.nlargest(
            k, ((chance, walk) for chance, walk in chances if chance is not None), key=itemgetter(0)
        )
        return Audience(
            Answer(
                nodes.own_id(walk.user),
                "student",
                answering.alone(walk, node, chance),
                **_signature(state, "student"),
            )
            for chance, walk in likeliest
        )

    def plan(
        self, state: State, user: str, at: datetime | str | None, near: str | None
    ) -> Itinerary:
        planner = stage_of(state, "plans", self.backends.plans)
        request = Request.of(state, user, NO_OPTIONS)
        play(state.model.student, [request.walk])
        return task_named("plans").answer(planner, request, at, near)

    def _in_one_call(self, request: Request, k: int, route: Route) -> Answer | None:
        options, model = request.options, request.state.model
        if not options.is_plain or request.unknown:
            return None
        by = "policy" if self.router.wants_policy(request.node, route, model) else "student"
        policy = self.policy(model) if by == "policy" else model.student
        items = in_one_call(request.environment, policy, request.node, int(k), by)
        arm = self.router.arm(request.node, route, model)
        return (
            Answer(request.user, by, items, **_signature(request.state, by, arm)) if items else None
        )

    def _answer(self, request: Request, finished: Finished, k: int, asked: Route) -> Answer:
        walk = finished.walk
        state = request.state
        options = request.options
        route = options.context or finished.route
        if request.unknown and not options.context and not len(walk.profile.history):
            route = "trending"
        arm = "other" if options.context else self.router.arm(request.node, asked, state.model)
        items = answering.items_for(request.having(walk=walk), k, finished.route)
        actions, bad_actions = walk.action_counts
        return Answer(
            request.user,
            route,
            items[options.offset :],
            finished.fallback,
            actions,
            bad_actions,
            list(dict.fromkeys(request.unknown + unknown_items(state, options))),
            note_on(
                state,
                options,
                items,
                k,
                route,
                answering.has_barred_matches(request.having(walk=walk), items),
            ),
            **_signature(state, route, arm),
        )

    def finish(self, requests: Sequence[Request], route: Route) -> list[Finished]:
        model = requests[0].state.model
        route = "student" if requests[0].options.context else route
        return self.router.finish([request.walk for request in requests], route, model, self.policy)


def checked(state: State, k: int, given: Mapping[str, Any]) -> Options:
    if not isinstance(k, int | np.integer):
        raise OptionError(f"k must be a whole number, not {k!r}")
    if k < 1:
        raise OptionError(f"k must be at least 1, not {k}")
    options = Options(**given) if given else NO_OPTIONS
    if options.context in TASKS:
        stage_of(state, options.context)  # one that is missing is reported before any walk is taken
    return options


def _refuse_others(given: Mapping[str, Any], allowed: Collection[str], what: str) -> None:
    if others := given.keys() - allowed:
        raise OptionError(f"{min(others)} does not apply to {what}")


def _signature(state: State, route: str, arm: Arm = "other") -> dict[str, Any]:
    version, trained = state.model.version, state.model.trained
    return {
        "model_version": version,
        "model_trained": trained,
        "id": new_answer_id(route, arm, version, trained),
    }
