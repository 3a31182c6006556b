"""The public face of a trained model."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from connectionmind.answering import USERS_PER_BATCH, Answerer, route_of
from connectionmind.answers import browsing
from connectionmind.answers.asking import Options, as_list
from connectionmind.answers.browsing import Node
from connectionmind.answers.explaining import account_for
from connectionmind.answers.listing import to_hops, top_entries
from connectionmind.answers.replay import Decision, replay
from connectionmind.answers.types import Answer, Explanation, Hop, Itinerary
from connectionmind.datasets.values import read_time
from connectionmind.evidence.scene import Role
from connectionmind.graphs.editable import EditableGraph
from connectionmind.graphs.paths import shortest_paths
from connectionmind.graphs.schema import Kind
from connectionmind.graphs.views import GraphWithVisitor, Part
from connectionmind.live.changes import Change
from connectionmind.live.journal import Journal
from connectionmind.live.state import LiveState
from connectionmind.model import OPTIONAL_STAGES, Model
from connectionmind.policies.walking import Walker
from connectionmind.progress import log
from connectionmind.router import DEADLINE_SECONDS, POLICY_SHARE, Route, Router
from connectionmind.storage.formats import load_model

if TYPE_CHECKING:
    from connectionmind.datasets.dataset import Dataset
    from connectionmind.training.settings import Settings


class Recommender:
    """Safe to share between threads. Ids are the caller's own, as text."""

    def __init__(
        self,
        model: Model,
        *,
        policy_share: float = POLICY_SHARE,
        deadline: float = DEADLINE_SECONDS,
        backend: str = "transformers",
        plan_backend: str = "transformers",
    ) -> None:
        """`deadline` is the policy's seconds for each user. A back end is "transformers", "vllm" or a URL."""
        self.model, self.backend, self.plan_backend = model, backend, plan_backend
        self.router = Router(model.activity_ranks, policy_share, deadline)
        self._live = LiveState(model)
        self.graph = self._live.graph
        self._answerer = Answerer(model, self._live, self.router, backend)
        self._unsaved_name = uuid.uuid4().hex

    @classmethod
    def train(
        cls,
        dataset: Dataset,
        *,
        policy: str = "compact",
        seed: int = 0,
        minutes: float | None = None,
        settings: Settings | str | Path | None = None,
        stages: Collection[str] = (),
        journal_of: str | Path | None = None,
        work: str | Path | None = None,
    ) -> Recommender:
        """`stages` may name "viewing", "query" and "plans".

        `journal_of` names a model folder whose posted changes are trained on as well.
        Finished stages are kept under the folder `work`, and reused by a call with the same data and options.
        """
        from connectionmind.live.absorbing import absorb
        from connectionmind.training.pipeline import train_all
        from connectionmind.training.settings import Settings

        if not isinstance(settings, Settings):
            settings = (
                Settings() if settings is None and policy == "compact" else Settings.read(settings or "small-llm")
            )
        entries = Journal(Path(journal_of)).entries() if journal_of else []
        if entries:
            log.info("Taking in %s changes that were posted to %s", f"{len(entries):,}", journal_of)
        dataset, absorbed = absorb(dataset, entries)
        model = train_all(dataset, policy, settings, seed, minutes, as_list(stages), Path(work) if work else None)
        recommender = cls(replace(model, absorbed=absorbed))
        recommender._live.journal.adopt(entries)
        return recommender

    @classmethod
    def load(cls, folder: str | Path, **options: Any) -> Recommender:
        """Takes the constructor's options. Changes posted to the folder, then or later, show in every answer."""
        return cls(load_model(Path(folder)), **options)

    def save(self, folder: str | Path) -> None:
        """Changes already posted to `folder` are kept, and from now on this model's go there too."""
        self._live.save(Path(folder))

    @property
    def report(self) -> dict[str, Any]:
        """What each stage of training scored, and which checkpoints were kept."""
        return self.model.report

    @property
    def options(self) -> dict[str, Any]:
        """With which another process opens the model to give the same answers."""
        return {"policy_share": self.router.policy_share, "deadline": self.router.deadline, "backend": self.backend}

    @property
    def version(self) -> str:
        """Differs whenever the answers might: after retraining, and after each posted change."""
        with self.reading():
            trained = self.model.stored.manifest["parts"] if self.model.stored else self._unsaved_name
            return f"{trained}+{self._live.entries_read}"

    def users(self) -> list[str]:
        with self.reading() as graph:
            users = graph.of_kind(Kind.USER)
            return [graph.nodes.own_id(user) for user in users[graph.has(users)].tolist()]

    def goes_to_policy(self, user: str, route: Route = "auto") -> bool:
        with self.reading() as graph:
            return self.router.wants_policy(graph.nodes.number(f"user:{user}"), route)

    def recommend(self, user: str, k: int = 10, route: Route = "auto", **options: Any) -> Answer:
        """The user's best `k` items. `options` are the fields of `answers.asking.Options`."""
        return next(self.recommend_many([user], k, route, **options))

    def recommend_many(
        self, users: Iterable[str], k: int = 10, route: Route = "auto", **options: Any
    ) -> Iterator[Answer]:
        """One answer for each user, in order, computed in batches as they are asked for."""
        asked, remaining = self._answerer.options(options), iter(users)
        while batch := list(islice(remaining, USERS_PER_BATCH)):
            self._live.catch_up()
            yield from self._answerer.answer(
                [str(user) for user in batch], [self._answerer.case(user, asked) for user in batch], k, route, asked
            )

    def recommend_for_history(
        self, items: Collection[str], k: int = 10, route: Route = "auto", **options: Any
    ) -> Answer:
        """For someone known only by the items that they like, oldest first. Nothing is stored."""
        asked = self._answerer.options(options)
        with self.reading() as graph:
            liked = [graph.nodes.number(f"item:{item}") for item in as_list(items)]
            visitor = self._live.editor.visitor(len(set(liked)))
            case = self._answerer.case_in(GraphWithVisitor(graph, visitor, liked), visitor, asked)
        return self._answerer.answer([None], [case], k, route, asked)[0]

    def plan(self, user: str, at: datetime | str | None = None, near: str | None = None) -> Itinerary:
        """The rest of the user's day, from the venue `near` or their last one, at a time on the log's clock or now."""
        from connectionmind.answers.itinerary import plan_day

        planner = self.model.stage("plans", self.plan_backend)
        time = read_time(datetime.now() if at is None else at)
        with self.reading() as graph:
            node = graph.nodes.number(f"user:{user}")
            history = self._answerer.history(graph, node)
        return plan_day(
            planner, self._answerer.surveyor, self.model.student, self.graph.lock, node, history, time, near
        )

    def explain(self, user: str, item: str, route: Route = "auto", *, without: Collection[Part] = ()) -> Explanation:
        """Why any item is, or is not, recommended to the user."""
        self._live.catch_up()
        case = self._answerer.case(user, Options(without=without))
        ((view, fallback),) = self._answerer.judge([case], route)
        with self.reading() as graph:
            node = graph.nodes.number(f"item:{item}")
            entries = top_entries(case, view, self.model.student, len(case.scene.rows(Role.ITEM)))
            rank, standing, reason, paths = account_for(case, entries, node)
            title, hops = graph.nodes.titles[node], to_hops(graph, paths)
        return Explanation(str(user), str(item), title, route_of(view), rank, standing, reason, hops, fallback)

    def replay(self, user: str, k: int = 10, *, without: Collection[Part] = ()) -> list[list[Decision]]:
        """What the policy was offered, kept and dropped at each hop."""
        self._live.catch_up()
        case = self._answerer.case(user, Options(without=without))
        (episode,) = self.router.walk(self.load_policy(), [(case.surveyor.graph, case.scene)])
        return replay(self.graph, episode, k)

    def paths(
        self, source: str, target: str, limit: int = 10, relations: Collection[str] | None = None
    ) -> list[list[Hop]]:
        """The shortest paths, of up to three hops, between two nodes named like "user:8" or "tag:jazz"."""
        with self.reading() as graph:
            allowed = None if relations is None else [graph.relation_number(name) for name in as_list(relations)]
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
        return self._live.post(changes)

    def reading(self) -> AbstractContextManager[EditableGraph]:
        """The graph, up to date with the journal and held still."""
        return self._live.reading()

    def load_stages(self) -> None:
        """Open the optional stages now, and not at their first use."""
        for name in filter(self.model.has_stage, OPTIONAL_STAGES):
            self.model.stage(name, self.plan_backend)

    def load_policy(self) -> Walker:
        """Done by the first answer that needs the policy, outside its deadline; a server does it at start."""
        return self._answerer.load_policy()
