"""Questions about an answer: why an item is or is not in it, and how its walk went."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

from connectionmind.answers.answerer import Answerer, checked
from connectionmind.answers.answering import items_for
from connectionmind.answers.bars import bar_to
from connectionmind.answers.browsing import titles_on
from connectionmind.answers.explanation import Explanation
from connectionmind.answers.options import Options
from connectionmind.answers.remedies import remedy_in_words
from connectionmind.answers.replay import Replay, replay
from connectionmind.answers.request import Request
from connectionmind.answers.router import Route
from connectionmind.answers.then_and_now import change_in_words
from connectionmind.answers.why_not import explanation, rank_in
from connectionmind.datasets.values import read_time
from connectionmind.errors import OptionError, UnknownIdError
from connectionmind.storage.keeping import KeptModel
from connectionmind.storage.live import State

PREVIOUS = "previous"


@dataclass(frozen=True)
class Questions:
    """About the list that `recommend` gives for the same arguments."""

    answerer: Answerer
    kept: KeptModel
    user: str
    k: int
    route: Route
    allow_unknown: bool
    given: Mapping[str, Any]

    def explain(self, item: str, since: datetime | str | None) -> Explanation:
        state = self.kept.live.current()
        options = checked(state, self.k, self.given)
        if since is not None and options.context:
            raise OptionError("since does not apply to a viewed item or a query")
        request, told = self._explained(self.answerer, state, options, self.route, item)
        if not told.is_listed:
            told = replace(told, standing=told.standing + self._remedy(request, told))
        asked = {
            "k": int(self.k),
            "route": self.route if self.route != "auto" else None,
            **options.given,
        }
        if since is not None:
            asked["since"] = str(since)
            told = self._compared(request, told, since)
        return replace(
            told, asked={name: value for name, value in asked.items() if value is not None}
        )

    def replay(self) -> Replay:
        state = self.kept.live.current()
        options = checked(state, self.k, self.given)
        request = self._request(state, options)
        ((walk, by, fallback),) = self.answerer.finish([request], self.route)
        replayed = replay(request.having(walk=walk), self.k, by)
        replayed.route = by
        replayed.fallback = fallback
        is_routed = options.context or self.answerer.router.wants_policy(
            request.node, "auto", state.model
        ) == (by == "policy")
        has_usual_budget = walk.environment.budget == state.environment.budget
        replayed.is_served = bool(is_routed) and has_usual_budget and not options.without
        return replayed

    def _request(self, state: State, options: Options) -> Request:
        return Request.of(state, self.user, options, allow_unknown=self.allow_unknown)

    def _explained(
        self, answerer: Answerer, state: State, options: Options, route: Route, item: str
    ) -> tuple[Request, Explanation]:
        request = self._request(state, options)
        state.graph.nodes.number(f"item:{item}")  # before a slow policy takes its walk
        ((walk, by, fallback),) = answerer.finish([request], route)
        request = request.having(walk=walk)
        told = explanation(request, item, self.k, by)
        return request, replace(
            told, fallback=fallback, titles=titles_on(walk.graph, told.paths + told.unused_paths)
        )

    def _remedy(self, request: Request, told: Explanation) -> str:
        route: Route = "policy" if told.route == "policy" else "student"
        budget = request.environment.budget.expansions
        remedy = remedy_in_words(
            request.options, route, budget, partial(self._rank_with, request.state, told.item)
        )
        was_tried = told.route == "student" or (
            route == "policy" and self.answerer.has_instant_policy(request.state.model)
        )
        if (
            remedy
            or not was_tried
            or bar_to(request, request.state.graph.nodes.number(f"item:{told.item}"))
        ):
            return remedy
        return " No doubling of the budget brings it in."

    def _rank_with(self, state: State, item: str, options: Options, route: Route) -> int | None:
        request = self._request(state, options)
        if route == "policy" and not self.answerer.has_instant_policy(state.model):
            return None
        if bar_to(request, state.graph.nodes.number(f"item:{item}")):
            return None
        ((walk, by, _),) = self.answerer.finish([request], route)
        return rank_in(items_for(request.having(walk=walk), self.k, by), item)

    def _compared(self, request: Request, told: Explanation, since: datetime | str) -> Explanation:
        answerer = self.answerer
        route = self.route
        if since == PREVIOUS:
            when = "under the previous model"
            state = self.kept.previous()
            # An answerer holds one policy, and a second LLM would only fill the memory.
            answerer = Answerer(answerer.router, answerer.backends)
            route = route if answerer.has_instant_policy(state.model) else "student"
        else:
            when = f"as of {since}"
            state = self.kept.live.as_of(read_time(since))
        try:
            then, earlier = self._explained(answerer, state, request.options, route, told.item)
        except UnknownIdError as error:
            return replace(told, change=f"It cannot be compared {when}: {error.cause}.")
        return replace(
            told, earlier=earlier, change=change_in_words(when, then, earlier, request, told)
        )
