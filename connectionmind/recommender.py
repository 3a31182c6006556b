"""The public face of a trained model."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from connectionmind.answers import browsing
from connectionmind.answers.browsing import Node
from connectionmind.answers.explaining import account_for
from connectionmind.answers.listing import Case, to_hops, to_recommendation, top_entries
from connectionmind.answers.replay import Decision, replay
from connectionmind.answers.types import Answer, Explanation, Hop
from connectionmind.errors import OptionError
from connectionmind.evidence.pool import Restrictions
from connectionmind.evidence.scene import Role
from connectionmind.graphs.editable import EditableGraph
from connectionmind.graphs.paths import shortest_paths
from connectionmind.graphs.schema import Kind
from connectionmind.graphs.views import GraphWithout, GraphWithVisitor, Part
from connectionmind.live.changes import Change
from connectionmind.live.editor import Editor
from connectionmind.live.journal import Journal
from connectionmind.model import Model
from connectionmind.policies.episode import Episode
from connectionmind.policies.walking import Walker
from connectionmind.progress import log
from connectionmind.router import DEADLINE_SECONDS, POLICY_SHARE, PolicyUnavailable, Route, Router
from connectionmind.storage.formats import load_model, save_model
from connectionmind.students.inference import Verdict

if TYPE_CHECKING:
    from connectionmind.datasets.dataset import Dataset
    from connectionmind.training.settings import Settings

T = TypeVar("T")
USERS_PER_BATCH = 32
Judgement = tuple[Episode | Verdict, str | None]
"""A model's view of a scene, and why the student stood in for the policy if it did."""


class Recommender:
    """Safe to share between threads. Ids are the caller's own, as text."""

    def __init__(
        self,
        model: Model,
        *,
        policy_share: float = POLICY_SHARE,
        deadline: float = DEADLINE_SECONDS,
        backend: str = "transformers",
    ) -> None:
        """`deadline` is the policy's seconds for each user. `backend` is "transformers", "vllm" or a URL."""
        self.model, self.backend = model, backend
        self.router = Router(model.activity_ranks, policy_share, deadline)
        self.graph = EditableGraph(model.surveyor.graph)
        self._surveyor = replace(model.surveyor, graph=self.graph)
        self._editor = Editor(self.graph)
        self._journal = Journal(model.stored.folder if model.stored else None)
        self._entries_read = 0
        self._unsaved_name = uuid.uuid4().hex
        self._applied = set(model.absorbed)
        self._walker: Walker | None = None
        self._posting_lock, self._loading_lock = threading.Lock(), threading.Lock()

    @classmethod
    def train(
        cls,
        dataset: Dataset,
        *,
        policy: str = "compact",
        seed: int = 0,
        minutes: float | None = None,
        settings: Settings | str | Path | None = None,
        journal_of: str | Path | None = None,
        work: str | Path | None = None,
    ) -> Recommender:
        """`journal_of` names a model folder whose posted changes are trained on as well.

        Finished stages are kept under the folder `work`, and reused by a call with the same data and options.
        """
        from connectionmind.live.absorbing import absorb
        from connectionmind.training.pipeline import Timetable, train_model
        from connectionmind.training.settings import Settings
        from connectionmind.training.workshop import Workshop, fingerprint

        timetable = Timetable(minutes)
        if not isinstance(settings, Settings):
            settings = (
                Settings() if settings is None and policy == "compact" else Settings.read(settings or "small-llm")
            )
        entries = Journal(Path(journal_of)).entries() if journal_of else []
        if entries:
            log.info("Taking in %s changes that were posted to %s", f"{len(entries):,}", journal_of)
        dataset, absorbed = absorb(dataset, entries)
        workshop = Workshop(Path(work) / fingerprint(dataset, policy, settings, seed, minutes) if work else None)
        recommender = cls(replace(train_model(dataset, policy, settings, seed, timetable, workshop), absorbed=absorbed))
        recommender._journal.adopt(entries)
        return recommender

    @classmethod
    def load(cls, folder: str | Path, **options: Any) -> Recommender:
        """Takes the constructor's options. Changes posted to the folder, then or later, show in every answer."""
        return cls(load_model(Path(folder)), **options)

    def save(self, folder: str | Path) -> None:
        """Changes already posted to `folder` are kept, and from now on this model's go there too."""
        with self._posting_lock, self.graph.lock:
            save_model(self.model, Path(folder))
            journal = Journal(Path(folder))
            journal.adopt(self._journal.entries())
            self._journal, self._entries_read = journal, 0

    @property
    def report(self) -> dict[str, Any]:
        """What each stage of training scored, and which checkpoints were kept."""
        return self.model.report

    @property
    def version(self) -> str:
        """Differs whenever the answers might: after retraining, and after each posted change."""
        with self.reading():
            trained = self.model.stored.manifest["parts"] if self.model.stored else self._unsaved_name
            return f"{trained}+{self._entries_read}"

    def users(self) -> list[str]:
        with self.reading() as graph:
            users = graph.of_kind(Kind.USER)
            return [graph.nodes.own_id(user) for user in users[graph.has(users)].tolist()]

    def goes_to_policy(self, user: str, route: Route = "auto") -> bool:
        with self.reading() as graph:
            return self.router.wants_policy(graph.nodes.number(f"user:{user}"), route)

    def recommend(self, user: str, k: int = 10, route: Route = "auto", **filters: Any) -> Answer:
        """The user's best `k` items. Takes the filters of `recommend_many`."""
        return next(self.recommend_many([user], k, route, **filters))

    def recommend_many(
        self,
        users: Iterable[str],
        k: int = 10,
        route: Route = "auto",
        *,
        repeats: bool = False,
        exclude: Collection[str] = (),
        only: Collection[str] | None = None,
        without: Collection[Part] = (),
    ) -> Iterator[Answer]:
        """One answer for each user, in order, computed in batches as they are asked for.

        `repeats` allows items that the user already likes; `exclude` and `only` take item ids. `without`
        answers as if some nodes ("user:275"), relations ("friend") or single edges (source, relation, target)
        were not in the graph.
        """
        remaining = iter(users)
        while batch := list(islice(remaining, USERS_PER_BATCH)):
            cases = [self._case(user, repeats, exclude, only, without) for user in batch]
            yield from self._answer([str(user) for user in batch], cases, k, route)

    def recommend_for_history(
        self,
        items: Collection[str],
        k: int = 10,
        route: Route = "auto",
        *,
        repeats: bool = False,
        exclude: Collection[str] = (),
        only: Collection[str] | None = None,
    ) -> Answer:
        """For someone known only by the items that they like. Nothing is stored."""
        with self.reading() as graph:
            liked = [graph.nodes.number(f"item:{item}") for item in _ids(items)]
            visitor = self._editor.visitor(len(set(liked)))
            surveyor = replace(self._surveyor, graph=GraphWithVisitor(graph, visitor, liked))
            case = Case.of(surveyor, visitor, self._restrictions(repeats, exclude, only))
        return self._answer([None], [case], k, route)[0]

    def explain(self, user: str, item: str, route: Route = "auto", *, without: Collection[Part] = ()) -> Explanation:
        """Why any item is, or is not, recommended to the user."""
        case = self._case(user, without=without)
        ((view, fallback),) = self._judge([case], route)
        with self.reading() as graph:
            node = graph.nodes.number(f"item:{item}")
            entries = top_entries(case, view, self.model.student, len(case.scene.rows(Role.ITEM)))
            rank, standing, reason, paths = account_for(case, entries, node)
            title, hops = graph.nodes.titles[node], to_hops(graph, paths)
        return Explanation(str(user), str(item), title, _route_of(view), rank, standing, reason, hops, fallback)

    def replay(self, user: str, k: int = 10, *, without: Collection[Part] = ()) -> list[list[Decision]]:
        """What the policy was offered, kept and dropped at each hop."""
        case = self._case(user, without=without)
        (episode,) = self.router.walk(self.load_policy(), [(case.surveyor.graph, case.scene)])
        return replay(self.graph, episode, k)

    def paths(
        self, source: str, target: str, limit: int = 10, relations: Collection[str] | None = None
    ) -> list[list[Hop]]:
        """The shortest paths, of up to three hops, between two nodes named like "user:8" or "tag:jazz"."""
        with self.reading() as graph:
            allowed = None if relations is None else [graph.relation_number(name) for name in _ids(relations)]
            ends = graph.nodes.number(source), graph.nodes.number(target)
            return to_hops(graph, shortest_paths(graph, *ends, limit, relations=allowed))

    def search(self, text: str, node_type: str | None = None, limit: int = 20) -> list[Node]:
        """Nodes whose id or title holds `text`, best match first."""
        with self.reading() as graph:
            pass  # the search reads every name, and must not hold up other threads' answers
        return browsing.search(graph, text, node_type, limit)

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
            return self._journal.append(changes)

    @contextmanager
    def reading(self) -> Iterator[EditableGraph]:
        """The graph, up to date with the journal and held still."""
        with self.graph.lock:
            for entry in self._journal.entries(after=self._entries_read):
                if entry.key not in self._applied:
                    self._editor.apply(entry)
                    self._applied.add(entry.key)
                self._entries_read = entry.number
            yield self.graph

    def load_policy(self) -> Walker:
        """Done by the first answer that needs the policy, outside its deadline; a server does it at start."""
        with self._loading_lock:
            if self._walker is None:
                from connectionmind.policies.loading import open_walker

                self._walker = open_walker(self.model, self.backend, self.router.deadline * USERS_PER_BATCH)
            return self._walker

    def _case(
        self,
        user: str,
        repeats: bool = False,
        exclude: Collection[str] = (),
        only: Collection[str] | None = None,
        without: Collection[Part] = (),
    ) -> Case:
        with self.reading() as graph:
            surveyor = self._surveyor
            if without:
                surveyor = replace(surveyor, graph=GraphWithout(graph, _ids(without)))
            return Case.of(surveyor, graph.nodes.number(f"user:{user}"), self._restrictions(repeats, exclude, only))

    def _restrictions(self, repeats: bool, exclude: Collection[str], only: Collection[str] | None) -> Restrictions:
        def numbers(items: Collection[str]) -> tuple[int, ...]:
            return tuple(self.graph.nodes.known("item", _ids(items)))

        return Restrictions(repeats, numbers(exclude), None if only is None else numbers(only))

    def _judge(self, cases: Sequence[Case], route: Route) -> list[Judgement]:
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

    def _answer(self, users: Sequence[str | None], cases: Sequence[Case], k: int, route: Route) -> list[Answer]:
        if k < 1:
            raise OptionError(f"k must be at least 1, not {k}")
        answers = []
        for user, case, (view, fallback) in zip(users, cases, self._judge(cases, route), strict=True):
            with self.graph.lock:
                entries = top_entries(case, view, self.model.student, k)
                items = [to_recommendation(self.graph, entry) for entry in entries]
            answers.append(Answer(user, _route_of(view), items, fallback))
        return answers


def _route_of(view: Episode | Verdict) -> str:
    return "policy" if isinstance(view, Episode) else "student"


def _ids(ids: Collection[T]) -> list[T]:
    if isinstance(ids, str):
        raise OptionError(f"expected a list, not the single text {ids!r}")
    return list(ids)
