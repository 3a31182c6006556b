"""The public face of a trained model."""

from __future__ import annotations

import math
import threading
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.values import as_ids, read_time
from connectionmind.errors import ModelError, OptionError
from connectionmind.explanations import browsing
from connectionmind.explanations.browsing import Node
from connectionmind.explanations.citing import to_hops
from connectionmind.explanations.listing import recommendations
from connectionmind.explanations.replay import Replay, replay
from connectionmind.explanations.why_not import explanation
from connectionmind.exploration import Environment, Walk
from connectionmind.exploration.features import Feature
from connectionmind.folders import open_parts
from connectionmind.graphs.changes import Change, Interaction
from connectionmind.graphs.editable import EditableGraph
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.paths import shortest_paths
from connectionmind.graphs.schema import Kind
from connectionmind.graphs.views import GraphWithout, GraphWithVisitor, Part
from connectionmind.graphs.visits import History
from connectionmind.options import Options, as_list
from connectionmind.policies import AnyPolicy, play
from connectionmind.policies.baselines import BASELINES
from connectionmind.policies.llm.agent import ChatAgent
from connectionmind.policies.llm.chat import Chat
from connectionmind.policies.llm.client import is_url
from connectionmind.policies.rewards import REWARDS, Reward
from connectionmind.progress import log
from connectionmind.results import Answer, Explanation, Hop, Itinerary, Recommendation
from connectionmind.router import CHAT_DEADLINE_SECONDS, DEADLINE_SECONDS, POLICY_SHARE, USERS_PER_BATCH, Route, Router
from connectionmind.storage import migrations, saving
from connectionmind.storage.absorbing import absorb
from connectionmind.storage.formats import read_model
from connectionmind.storage.journal import Journal
from connectionmind.storage.live import LiveState
from connectionmind.students.inference import Student
from connectionmind.tasks import TASKS, require_learned
from connectionmind.training.model import Model

if TYPE_CHECKING:
    from connectionmind.training.settings import Settings


class Recommender:
    """Safe to share between threads. Ids are the caller's own, as text."""

    def __init__(
        self,
        model: Model,
        *,
        policy_share: float | None = None,
        deadline: float | None = None,
        backend: str = "transformers",
        backend_model: str | None = None,
        plan_backend: str = "transformers",
    ) -> None:
        """`deadline` is the policy's seconds for each user. A back end is "transformers", "vllm" or a URL.

        With `backend_model`, that chat model at the URL `backend` is the policy.
        By default the policy gets the heaviest tenth of the users, or none if it validated below the fixed rule.
        """
        self.backend, self.backend_model, self.plan_backend = backend, backend_model, plan_backend
        if backend_model and not is_url(backend):
            raise OptionError("a back end's model goes with the URL of its chat endpoint, as http://127.0.0.1:8001/v1")
        if deadline is None:
            deadline = CHAT_DEADLINE_SECONDS if backend_model else DEADLINE_SECONDS
        self._live = LiveState(model, Journal(model.stored.folder if model.stored else None))
        share = (
            POLICY_SHARE * bool(backend_model or model.report["policy_learned"])
            if policy_share is None
            else policy_share
        )
        self.router = Router(model.activity_ranks, share, deadline)
        self._policy: AnyPolicy | None = None
        self._own_parts: dict[str, Any] = {}
        self._loading_lock, self._posting_lock = threading.Lock(), threading.Lock()
        self._unsaved_name = uuid.uuid4().hex

    @classmethod
    def train(
        cls,
        dataset: Dataset,
        *,
        policy: str | AnyPolicy = "compact",
        student: Student | None = None,
        rewards: Mapping[Reward, float] = REWARDS,
        features: Mapping[str, Feature] | None = None,
        seed: int = 0,
        minutes: float | None = None,
        settings: Settings | str | Path | None = None,
        budget: int | None = None,
        depth: int | None = None,
        predict: str | None = None,
        stages: Collection[str] = (),
        drop: Collection[str] = (),
        journal_of: str | Path | None = None,
        work: str | Path | None = None,
    ) -> Recommender:
        """`features` join the built-in ones. `budget`, `depth` and `predict` override those of `settings`.

        `stages` may name "viewing", "query" and "plans". `journal_of` names a model folder whose posted changes and
        optional stages are trained as well, but for those in `drop`. Finished phases are kept under the folder
        `work`, and reused by a call with the same data and options.
        """
        from connectionmind.training.optional import train_all, with_stored_settings
        from connectionmind.training.pipeline import Method
        from connectionmind.training.settings import Settings

        settings = Settings.of(settings, policy)
        overrides: dict[str, Any] = {"budget": budget, "depth": depth, "predict": predict}
        settings = replace(settings, **{name: value for name, value in overrides.items() if value is not None})
        if wrong := set(as_list(drop)) - (set(TASKS) - set(as_list(stages))):
            raise OptionError(f"{min(wrong)!r} cannot be dropped: it is no optional stage, or was also asked for")
        earlier = saving.stored_report(Path(journal_of)) if journal_of else {}
        entries = Journal(Path(journal_of)).entries() if journal_of else []
        if entries:
            log.info("Taking in %s changes that were posted to %s", f"{len(entries):,}", journal_of)
        dataset, absorbed = absorb(dataset, entries)
        tasks = {*as_list(stages), *saving.tasks_in(earlier)} - set(drop)
        method = Method.of(policy=policy, student=student, rewards=rewards, features=features)
        settings = with_stored_settings(settings, earlier)
        model = train_all(dataset, method, settings, seed, minutes, sorted(tasks), Path(work) if work else None)
        model.absorbed, model.report["dropped"] = absorbed, sorted(drop)
        recommender = cls(model)
        recommender._live.journal.adopt(entries)
        return recommender

    @classmethod
    def load(
        cls,
        folder: str | Path,
        *,
        features: Mapping[str, Feature] | None = None,
        policy: AnyPolicy | None = None,
        student: Student | None = None,
        **options: Any,
    ) -> Recommender:
        """Takes the constructor's options. Changes posted to the folder, then or later, show in every answer.

        A folder holds no code, so parts of your own are given again. A folder of an earlier format is upgraded.
        """
        folder = Path(folder)
        if migrations.is_outdated(stored := open_parts(folder)):
            if not migrations.can_upgrade(folder):
                log.warning("%s cannot be written, so its upgrade lasts only as long as this process", folder)
                recommender = cls(migrations.retrained(stored, Journal(folder)), **options)
                recommender._live.journal = Journal(folder)
                return recommender
            migrations.upgrade(folder)
            stored = open_parts(folder)
        recommender = cls(read_model(stored, features or {}, policy, student), **options)
        recommender._own_parts = {"features": features, "policy": policy, "student": student}
        return recommender

    def save(self, folder: str | Path) -> None:
        """What was posted to `folder` is kept, as are its optional stages. From now on this model's posts go there."""
        with self._posting_lock, self.graph.lock:
            self._live = saving.save(self._live, Path(folder))
            self.router.ranks = self.model.activity_ranks

    @property
    def model(self) -> Model:
        return self._live.model

    @property
    def graph(self) -> EditableGraph:
        return self._live.graph

    @property
    def environment(self) -> Environment:
        """For taking walks of your own, with `reset` and `step`."""
        self._live.catch_up()
        return self._live.environment

    @property
    def report(self) -> dict[str, Any]:
        """What each phase of training scored, its curves, and which checkpoints were kept."""
        return self.model.report

    @property
    def options(self) -> dict[str, Any]:
        """With which another process opens the model to give the same answers."""
        routing = {"policy_share": self.router.policy_share, "deadline": self.router.deadline}
        return routing | {"backend": self.backend, "backend_model": self.backend_model} | self._own_parts

    @property
    def version(self) -> str:
        """Differs whenever the answers might: after retraining, and after each posted change."""
        with self.reading():
            trained = self.model.stored.manifest["parts"] if self.model.stored else self._unsaved_name
            return f"{trained}+{self._live.entries_read}"

    @property
    def removed(self) -> frozenset[str]:
        """The names of the deleted users and withdrawn items, as in "user:8"."""
        with self.reading():
            return frozenset(self._live.editor.removed)

    def users_active_since(self, entry: int) -> set[str]:
        """Those who posted an interaction after the number that `version` ends in."""
        changes = (each.change for each in self._live.journal.entries(after=entry))
        return {change.user for change in changes if isinstance(change, Interaction)}

    def users(self) -> list[str]:
        with self.reading() as graph:
            users = graph.of_kind(Kind.USER)
            return [graph.nodes.own_id(user) for user in users[graph.has(users)].tolist()]

    def goes_to_policy(self, user: str, route: Route = "auto") -> bool:
        with self.reading() as graph:
            return self.router.wants_policy(graph.nodes.number(f"user:{user}"), route)

    def recommend(self, user: str, k: int = 10, route: Route = "auto", **options: Any) -> Answer:
        """The user's best `k` items. `options` are the fields of `Options`."""
        return next(self.recommend_many([user], k, route, **options))

    def recommend_many(
        self, users: Iterable[str], k: int = 10, route: Route = "auto", **options: Any
    ) -> Iterator[Answer]:
        """One answer for each user, in order, computed in batches as they are asked for."""
        asked, remaining = self._checked(k, options), map(str, users)
        while batch := list(islice(remaining, USERS_PER_BATCH)):
            yield from self._answers(batch, [self._reset(user, asked) for user in batch], k, route, asked)

    def recommend_for_history(
        self, items: Collection[str], k: int = 10, route: Route = "auto", **options: Any
    ) -> Answer:
        """For someone known only by the items that they like, oldest first. Nothing is stored."""
        asked = self._checked(k, options)
        with self.reading() as graph:
            liked = [graph.nodes.number(f"item:{item}") for item in as_ids(as_list(items))]
            visitor = self._live.editor.visitor()
            walk = self._reset(visitor, asked, GraphWithVisitor(graph, visitor, liked))
        return self._answers([None], [walk], k, route, asked)[0]

    def plan(self, user: str, at: datetime | str | None = None, near: str | None = None) -> Itinerary:
        """The rest of the user's day, from the venue `near` or their last one, at a time on the log's clock or now."""
        planner, time = self._task("plans"), read_time(datetime.now() if at is None else at)
        from connectionmind.tasks.plans.itinerary import plan_day

        (walk,) = play(self.model.student, [self._reset(str(user), Options())])
        return plan_day(planner, walk, self._history(walk), time, near)

    def explain(
        self, user: str, item: str, route: Route = "auto", *, without: Collection[Part] = (), budget: int | None = None
    ) -> Explanation:
        """Why any item is, or is not, recommended to the user."""
        walk = self._reset(str(user), Options(without=without, budget=budget))
        ((walk, by, fallback),) = self.router.finish([walk], route, self.load_policy, self.model.student)
        with walk.graph.lock:
            return explanation(walk, walk.graph.nodes.number(f"item:{item}"), by, fallback)

    def replay(
        self,
        user: str,
        k: int = 10,
        *,
        route: Route = "policy",
        without: Collection[Part] = (),
        budget: int | None = None,
    ) -> Replay:
        """What the model was offered and read in each round, and then the leading items."""
        walk = self._reset(str(user), Options(without=without, budget=budget))
        ((walk, by, fallback),) = self.router.finish([walk], route, self.load_policy, self.model.student)
        with walk.graph.lock:
            replayed = replay(walk, k)
        replayed.route, replayed.fallback = by, fallback
        return replayed

    def paths(
        self, source: str, target: str, limit: int = 10, relations: Collection[str] | None = None
    ) -> list[list[Hop]]:
        """The shortest paths, of up to three hops, between two nodes named like "user:8" or "tag:jazz"."""
        with self.reading() as graph:
            allowed = (
                None if relations is None else [c for name in as_list(relations) for c in graph.relation_codes(name)]
            )
            ends = graph.nodes.number(source), graph.nodes.number(target)
            return to_hops(graph, shortest_paths(graph, *ends, limit, relations=allowed))

    def search(self, text: str, node_type: str | None = None, limit: int = 20) -> list[Node]:
        """Nodes whose id or title holds `text`, best match first."""
        self._live.catch_up()
        # Not under the graph's lock: this reads every name, and must not hold up other threads' answers.
        return browsing.search(self.graph, text, node_type, limit)

    def neighbours(self, name: str, limit: int = 50) -> tuple[Node, list[Hop]]:
        """A node, and its strongest edges: up to `limit` of each relation."""
        with self.reading() as graph:
            node = graph.nodes.number(name)
            return browsing.node_at(graph, node), browsing.neighbours(graph, node, limit)

    def post(self, *changes: Change) -> int:
        """Store the changes, all or none, and show them in the very next answer.

        Returns how many were new: a retry counts once. For a saved or loaded model they are on disk by then.
        """
        with self._posting_lock:
            return self._live.post(changes)

    def reading(self) -> AbstractContextManager[EditableGraph]:
        """The graph, up to date with the journal and held still."""
        return self._live.reading()

    def load_stages(self) -> None:
        """Open the optional stages now, and not at their first use."""
        for name in self.model.tasks:
            self.model.task(name, self.plan_backend)

    def load_policy(self) -> AnyPolicy:
        """Done by the first answer that needs the policy, outside its deadline; a server does it at start."""
        with self._loading_lock:
            self._policy = self._policy or self._open_policy()
            return self._policy

    def _open_policy(self) -> AnyPolicy:
        timeout = self.router.deadline * USERS_PER_BATCH
        if self.backend_model:
            chat = Chat(self.backend, self.backend_model, timeout, retries=2)
            return ChatAgent(chat, self.report["settings"]["titles"])
        if self.backend == "transformers":
            return BASELINES.get(self.report["kept"]["policy"]) or self.model.policy
        from connectionmind.policies.llm.engines import check_backend
        from connectionmind.policies.llm.pretrained import TokenAgent

        check_backend(self.backend)
        if self.report["policy"] == "compact":
            raise ModelError(
                "vLLM serves pretrained policies only, and this model has the compact one; "
                "for a chat model as its policy, give --backend-model too"
            )
        if self.model.stored is None:
            raise OptionError("save the model before serving its policy with vLLM")
        return TokenAgent.on_vllm(self.model.part("policy"), self.backend, timeout)

    def _task(self, name: str) -> Any:
        require_learned(name, self.report.get(name, {}))
        return self.model.task(name, self.plan_backend)

    def _checked(self, k: int, given: Mapping[str, Any]) -> Options:
        if k < 1:
            raise OptionError(f"k must be at least 1, not {k}")
        options = Options(**given)
        if options.task:
            self._task(options.task)  # opened here, where no other thread waits for the graph
        return options

    def _reset(self, user: str | int, options: Options, view: Graph | None = None) -> Walk:
        with self.reading() as graph:
            environment = self._live.environment
            if options.without:
                view = GraphWithout(view or graph, as_list(options.without))
            environment = replace(environment, graph=view) if view else environment
            environment = environment.with_budget(options.budget) if options.budget else environment
            return environment.reset(user)

    def _answers(
        self, users: Sequence[str | None], walks: Sequence[Walk], k: int, route: Route, options: Options
    ) -> list[Answer]:
        finished = self.router.finish(walks, "student" if options.task else route, self.load_policy, self.model.student)
        return [
            Answer(user, options.task or by, self._items(walk, k, by, options), fallback, *walk.action_counts)
            for user, (walk, by, fallback) in zip(users, finished, strict=True)
        ]

    def _items(self, walk: Walk, k: int, ranked_by: str, options: Options) -> list[Recommendation]:
        with walk.graph.lock:
            restrictions = options.restrictions(walk.graph)
            if options.query is not None:
                from connectionmind.tasks.query.answers import for_query

                return for_query(self._task("query"), walk, restrictions, options.query, k)
            if options.viewing is not None:
                from connectionmind.tasks.viewing.answers import for_viewing

                trigger = walk.graph.nodes.number(f"item:{options.viewing}")
                time = math.nan if options.at is None else read_time(options.at)
                return for_viewing(self._task("viewing"), walk, restrictions, self._history(walk), trigger, time, k)
            return recommendations(walk, restrictions, k, ranked_by)

    def _history(self, walk: Walk) -> History:
        with walk.graph.lock:
            return self.model.visits.history(walk.graph, walk.user, self._live.editor.visits.get(walk.user, ()))
