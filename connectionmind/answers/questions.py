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
    """Questions about the list that `recommend` gives for the same arguments."""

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

        asked: dict[str, object] = {"k": int(self.k)}
        if self.route != "auto":
            asked["route"] = self.route
        asked |= options.given
        if since is not None:
            asked["since"] = str(since)
            told = self._compared(request, told, since)
        return replace(told, asked=asked)

    def replay(self) -> Replay:
        state = self.kept.live.current()
        options = checked(state, self.k, self.given)
        request = self._request(state, options)
        (finished,) = self.answerer.finish([request], self.route)
        replayed = replay(request.having(walk=finished.walk), self.k, finished.route)
        replayed.route = finished.route
        replayed.fallback = finished.fallback

        goes_to_policy = self.answerer.router.wants_policy(request.node, "auto", state.model)
        usual_route = "policy" if goes_to_policy else "student"
        has_usual_route = bool(options.context) or finished.route == usual_route
        has_usual_budget = finished.walk.environment.budget == state.environment.budget
        replayed.is_served = has_usual_route and has_usual_budget and not options.without
        return replayed

    def _request(self, state: State, options: Options) -> Request:
        return Request.of(state, self.user, options, allow_unknown=self.allow_unknown)

    def _explained(
        self, answerer: Answerer, state: State, options: Options, route: Route, item: str
    ) -> tuple[Request, Explanation]:
        request = self._request(state, options)
        # An unknown item raises here, before a slow policy takes its walk.
        state.graph.nodes.number(f"item:{item}")
        (finished,) = answerer.finish([request], route)
        request = request.having(walk=finished.walk)
        told = explanation(request, item, self.k, finished.route)
        titles = titles_on(finished.walk.graph, told.paths + told.unused_paths)
        return request, replace(told, fallback=finished.fallback, titles=titles)

    def _remedy(self, request: Request, told: Explanation) -> str:
        """A sentence to append to the standing of an item that is not listed. It may be empty."""
        state = request.state
        route: Route = "policy" if told.route == "policy" else "student"
        budget = request.environment.budget.expansions
        rank_with = partial(self._rank_with, state, told.item)
        remedy = remedy_in_words(request.options, route, budget, rank_with)
        if remedy:
            return remedy

        # Larger budgets are not tried for a viewed item, a query, a slow policy or a barred item.
        is_instant_policy = route == "policy" and self.answerer.has_instant_policy(state.model)
        if told.route != "student" and not is_instant_policy:
            return ""
        if bar_to(request, state.graph.nodes.number(f"item:{told.item}")):
            return ""
        return " No doubling of the budget brings it in."

    def _rank_with(self, state: State, item: str, options: Options, route: Route) -> int | None:
        request = self._request(state, options)
        if route == "policy" and not self.answerer.has_instant_policy(state.model):
            return None
        if bar_to(request, state.graph.nodes.number(f"item:{item}")):
            return None
        (finished,) = self.answerer.finish([request], route)
        listed = items_for(request.having(walk=finished.walk), self.k, finished.route)
        return rank_in(listed, item)

    def _compared(self, request: Request, told: Explanation, since: datetime | str) -> Explanation:
        """`told`, with how the item stood earlier and what has changed."""
        answerer = self.answerer
        route = self.route
        if since == PREVIOUS:
            when = "under the previous model"
            state = self.kept.previous()
            # An answerer holds one policy, so the previous model needs its own. If that policy is
            # an LLM the student answers, since a second LLM would only fill the memory.
            answerer = Answerer(answerer.router, answerer.backends)
            if not answerer.has_instant_policy(state.model):
                route = "student"
        else:
            when = f"as of {since}"
            state = self.kept.live.as_of(read_time(since))
        try:
            then, earlier = self._explained(answerer, state, request.options, route, told.item)
        except UnknownIdError as error:
            return replace(told, change=f"It cannot be compared {when}: {error.cause}.")
        change = change_in_words(when, then, earlier, request, told)
        return replace(told, earlier=earlier, change=change)
