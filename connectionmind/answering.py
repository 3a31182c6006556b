"""From a request to its answers: each user's case goes to the policy, the student or a context stage."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from connectionmind.answers.asking import Options, as_list
from connectionmind.answers.context import for_query, for_viewing
from connectionmind.answers.listing import Case, to_recommendation, top_entries
from connectionmind.answers.types import Answer, Recommendation
from connectionmind.datasets.values import read_time
from connectionmind.errors import OptionError
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.views import GraphWithout
from connectionmind.graphs.visits import History
from connectionmind.live.state import LiveState
from connectionmind.model import Model
from connectionmind.policies.episode import Episode
from connectionmind.policies.walking import Walker
from connectionmind.router import PolicyUnavailable, Route, Router
from connectionmind.students.inference import Verdict

USERS_PER_BATCH = 32
Judgement = tuple[Episode | Verdict, str | None]
"""A model's view of a scene, and why the student stood in for the policy if it did."""


class Answerer:
    def __init__(self, model: Model, live: LiveState, router: Router, backend: str) -> None:
        self.model, self._live, self.graph, self.router, self.backend = model, live, live.graph, router, backend
        self.surveyor = replace(model.surveyor, graph=live.graph)
        self._walker: Walker | None = None
        self._loading_lock = threading.Lock()

    def load_policy(self) -> Walker:
        with self._loading_lock:
            if self._walker is None:
                self._walker = self._open_walker()
            return self._walker

    def _open_walker(self) -> Walker:
        if self.backend == "transformers":
            return self.model.policy.walker()
        from connectionmind.policies.loading import vllm_walker
        from connectionmind.policies.vllm_backends import check_backend

        check_backend(self.backend)
        if self.model.stored is None:
            raise OptionError("save the model before serving its policy with vLLM")
        return vllm_walker(self.model.stored.checked("policy"), self.backend, self.router.deadline * USERS_PER_BATCH)

    def options(self, given: Mapping[str, Any]) -> Options:
        options = Options(**given)
        if options.stage:
            self.model.stage(options.stage)  # opened here, where no other thread waits for the graph
        return options

    def case(self, user: str, options: Options) -> Case:
        with self.graph.lock:
            return self.case_in(self.graph, self.graph.nodes.number(f"user:{user}"), options)

    def case_in(self, graph: Graph, user: int, options: Options) -> Case:
        graph = GraphWithout(graph, as_list(options.without)) if options.without else graph
        surveyor = self.surveyor if graph is self.graph else replace(self.surveyor, graph=graph)
        return Case.of(surveyor, user, options.restrictions(graph))

    def history(self, graph: Graph, user: int) -> History:
        return self.model.visits.history(graph, user, self._live.editor.visits.get(user, ()))

    def _in_context(self, case: Case, k: int, options: Options) -> list[Recommendation]:
        with self.graph.lock:
            if options.query is not None:
                return for_query(self.model.stage("query"), case, options.query, k)
            trigger = self.graph.nodes.number(f"item:{options.viewing}")
            time = math.nan if options.at is None else read_time(options.at)
            history = self.history(case.surveyor.graph, case.user)
            return for_viewing(self.model.stage("viewing"), case, history, trigger, time, k)

    def judge(self, cases: Sequence[Case], route: Route) -> list[Judgement]:
        heavy = [number for number, case in enumerate(cases) if self.router.wants_policy(case.user, route)]
        judged: dict[int, Judgement] = {}
        fallback = None
        if heavy:
            try:
                scenes = [(cases[number].surveyor.graph, cases[number].scene) for number in heavy]
                episodes = self.router.walk(self.load_policy(), scenes)
                judged = {number: (episode, None) for number, episode in zip(heavy, episodes, strict=True)}
            except PolicyUnavailable as cause:
                fallback = str(cause)
        return [
            judged.get(number) or (self.model.student.judge(case.scene), fallback if number in heavy else None)
            for number, case in enumerate(cases)
        ]

    def answer(
        self, users: Sequence[str | None], cases: Sequence[Case], k: int, route: Route, options: Options
    ) -> list[Answer]:
        if k < 1:
            raise OptionError(f"k must be at least 1, not {k}")
        if options.stage:
            return [
                Answer(user, options.stage, self._in_context(case, k, options))
                for user, case in zip(users, cases, strict=True)
            ]
        answers = []
        for user, case, (view, fallback) in zip(users, cases, self.judge(cases, route), strict=True):
            with self.graph.lock:
                entries = top_entries(case, view, self.model.student, k)
                items = [to_recommendation(self.graph, entry) for entry in entries]
            answers.append(Answer(user, route_of(view), items, fallback))
        return answers


def route_of(view: Episode | Verdict) -> str:
    return "policy" if isinstance(view, Episode) else "student"
