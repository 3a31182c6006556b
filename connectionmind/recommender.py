"""The public face of a trained model."""

from __future__ import annotations

import gc
import threading
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from connectionmind import answering
from connectionmind.backends import open_policy
from connectionmind.catalogue.audience import likely_users
from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.values import as_ids, read_time
from connectionmind.errors import OptionError
from connectionmind.explanations import browsing
from connectionmind.explanations.browsing import Found, Matches, Node
from connectionmind.explanations.citing import to_hops
from connectionmind.explanations.replay import Replay, replay
from connectionmind.exploration import Environment
from connectionmind.exploration.features import Feature
from connectionmind.folders import StoredParts, open_parts, read_manifest, sweep
from connectionmind.graphs.changes import Change, DeleteUser, Interaction
from connectionmind.graphs.editable import EditableGraph
from connectionmind.graphs.paths import shortest_paths
from connectionmind.graphs.removals import Removals
from connectionmind.graphs.schema import Kind
from connectionmind.graphs.views import Part
from connectionmind.options import Options, Restrictions, as_list
from connectionmind.policies import AnyPolicy, play
from connectionmind.policies.llm.client import is_url
from connectionmind.policies.rewards import REWARDS, Reward
from connectionmind.progress import log
from connectionmind.request import Request
from connectionmind.results import Answer, Explanation, Hop, Itinerary
from connectionmind.router import (
    CHAT_DEADLINE_SECONDS,
    DEADLINE_SECONDS,
    POLICY_SHARE,
    USERS_PER_BATCH,
    Finished,
    Route,
    Router,
    require_route,
)
from connectionmind.storage import erasure, migrations, refreshing, saving, versions
from connectionmind.storage.absorbing import absorb_into_export, keys_absorbed
from connectionmind.storage.erasure import Receipt
from connectionmind.storage.formats import read_model
from connectionmind.storage.item_details import earlier_of
from connectionmind.storage.journal import Journal, Posted
from connectionmind.storage.live import LiveState
from connectionmind.students.inference import Student
from connectionmind.tasks import TASKS, require_learned
from connectionmind.training.model import Model
from connectionmind.wording import Wording

if TYPE_CHECKING:
    from connectionmind.training.settings import Settings

FEWEST_ASKED, ASKED_FOR_EACH = 200, 3
"""`users_for` walks for so many users: at least, and for each one that it returns."""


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
        wording: str | Path | None = None,
    ) -> None:
        """`deadline` is the policy's seconds for each user. A back end is "transformers", "vllm" or a URL.

        With `backend_model`, that chat model at the URL `backend` is the policy.
        `wording` is a TOML file of sentences for the reasons.
        By default the policy gets the heaviest tenth of the users, or none if it validated below the fixed rule.
        """
        self.backend, self.backend_model, self.plan_backend = backend, backend_model, plan_backend
        if backend_model and not is_url(backend):
            raise OptionError("a back end's model goes with the URL of its chat endpoint, as http://127.0.0.1:8001/v1")
        if deadline is None:
            deadline = CHAT_DEADLINE_SECONDS if backend_model else DEADLINE_SECONDS
        self._live = LiveState(model, Journal(model.stored.folder if model.stored else None), Wording(wording))
        share = (
            POLICY_SHARE * bool(backend_model or model.report["policy_learned"])
            if policy_share is None
            else policy_share
        )
        self.router = Router(model.activity_ranks, share, deadline)
        self._policy_share = policy_share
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
        rows = dataset.interactions.height
        dataset = absorb_into_export(dataset, entries, earlier_of(Path(journal_of), entries) if journal_of else None)
        tasks = {*as_list(stages), *saving.tasks_in(earlier)} - set(drop)
        method = Method.of(policy=policy, student=student, rewards=rewards, features=features)
        settings = with_stored_settings(settings, earlier)
        model = train_all(dataset, method, settings, seed, minutes, sorted(tasks), Path(work) if work else None)
        model.absorbed = keys_absorbed(entries)
        model.report |= {"dropped": sorted(drop), "rows": rows}
        recommender = cls(model)
        recommender._live.journal.adopt(entries)
        recommender._live.editor.removed = recommender._live.journal.removals()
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

    def reopened(self) -> Recommender:
        """The model that the folder now holds, with the same options. An unchanged policy is not loaded again."""
        assert self.model.stored
        options: dict[str, Any] = self.options | {"policy_share": self._policy_share}
        new = self.load(self.model.stored.folder, **options)
        assert new.model.stored
        # After a refresh a second copy of the weights, or a second vLLM, would only fill the GPU.
        ours, theirs = (
            {n: file for n, file in m.manifest["files"].items() if n.startswith("policy/")}
            for m in (self.model.stored, new.model.stored)
        )
        if ours == theirs and new.report["kept"] == self.report["kept"] and new.graph.relations == self.graph.relations:
            new._policy = self._policy
        return new

    def save(self, folder: str | Path, *, allow_smaller: bool = False) -> None:
        """What was posted to `folder` is kept, as are its optional stages. From now on this model's posts go there.

        A model that the folder held is kept for `rollback`. If this one has lost much of that one's interactions or
        users, it is refused without `allow_smaller`.
        """
        with self._posting_lock, self.graph.lock:
            self._live = saving.save(self._live, Path(folder), allow_smaller)
            self.router.ranks = self.model.activity_ranks
        self._tidy()

    @classmethod
    def rollback(cls, folder: str | Path, **options: Any) -> Recommender:
        """Go back to the model that the folder's last training replaced, and `load` it. Posts and deletions stay."""
        versions.rollback(Path(folder))
        return cls.load(folder, **options)

    def refresh(self) -> int:
        """Fold what was posted into the stored graph, without training. Returns how many changes that was."""
        folder = self._folder("a refresh rewrites its folder")
        if count := refreshing.refresh(self.model, self._live.journal):
            self._reopen()
        if self._live.journal.removals().user_digests:
            erasure.drop_earlier_formats(folder)
        self._tidy()
        return count

    def erase(self, user: str) -> Receipt:
        """Delete the user, take them out of every file of the model's folder, and check each file for them."""
        folder = self._folder("erasing rewrites its folder")
        deletion = DeleteUser(user=user)
        journal = self._live.journal
        if read_manifest(folder)["parts"] != self.model_version:
            self._reopen()
        with self.reading() as graph:
            is_unknown = f"user:{deletion.user}" not in graph.nodes.numbers
        if is_unknown and erasure.is_in_any_file(folder, journal, deletion.user):
            journal.append([deletion], self.model.meanings)  # only an earlier model knows them
        else:
            self.post(deletion)
        self.refresh()
        return erasure.finish_erasing(folder, journal, deletion.user)

    @property
    def is_refresh_due(self) -> bool:
        """Whether there is anything to fold in or to remove."""
        journal = self._live.journal
        folder = self._folder("a refresh rewrites its folder")
        return bool(refreshing.due(self.model, journal)) or not erasure.is_tidy(folder, journal)

    def _folder(self, why: str) -> Path:
        if self.model.stored is None:
            raise OptionError(f"save the model first: {why}")
        return self.model.stored.folder

    def _opened(self, stored: StoredParts) -> Model:
        own = self._own_parts
        features = own.get("features") or self.environment.features
        return read_model(stored, features, own.get("policy"), own.get("student"))

    def _reopen(self) -> None:
        model = self._opened(open_parts(self._folder("it has no folder")))
        if model.training != self.model.training:
            self._policy = None
        with self._posting_lock, self.graph.lock:
            self._live = LiveState(model, self._live.journal, self._live.environment.wording)
            self.router.ranks = model.activity_ranks

    def _tidy(self) -> None:
        """Leave no file in the folder that is out of use, or that holds a user whom the present model is rid of."""
        folder = self._folder("it has no folder")
        erasure.purge_previous(folder, self._live.journal, self._opened)
        gc.collect()  # a replaced model holds its files open for as long as a cycle holds it
        sweep(folder)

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
        routing: dict[str, Any] = {"policy_share": self.router.policy_share, "deadline": self.router.deadline}
        routing["plan_backend"] = self.plan_backend
        return (
            routing
            | {
                "backend": self.backend,
                "backend_model": self.backend_model,
                "wording": self._live.environment.wording.file,
            }
            | self._own_parts
        )

    @property
    def version(self) -> str:
        """Differs whenever the answers might: after retraining, and after each posted change."""
        with self.reading():
            return f"{self.model_version}+{self._live.entries_read}"

    @property
    def model_version(self) -> str:
        """Differs after each training and each refresh."""
        return self.model.stored.manifest["parts"] if self.model.stored else self._unsaved_name

    @property
    def filters(self) -> list[str]:
        """What `where` and `cap` can name."""
        with self.reading():
            return self._live.attributes.names

    @property
    def removed(self) -> Removals:
        """The deleted users and withdrawn items. Ask it as in `"user:8" in model.removed`."""
        with self.reading():
            return self._live.editor.removed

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

    def recommend(
        self, user: str, k: int = 10, route: Route = "auto", *, allow_unknown: bool = False, **options: Any
    ) -> Answer:
        """The user's best `k` items. `options` are the fields of `Options`.

        With `allow_unknown`, a user whom the model does not know gets trending items, and is no error.
        """
        asked = self._checked(k, options)
        request = Request.of(self._live, str(user), asked, allow_unknown=allow_unknown)
        return self._answers([request], k, route, asked)[0]

    def recommend_many(
        self, users: Iterable[str], k: int = 10, route: Route = "auto", **options: Any
    ) -> Iterator[Answer]:
        """One answer for each user, in order, computed in batches as they are asked for. An unknown one is named.

        If the route names the policy and that fails, so does this.
        """
        asked, remaining = self._checked(k, options), map(str, users)
        while batch := list(islice(remaining, USERS_PER_BATCH)):
            requests = [Request.of(self._live, user, asked, allow_unknown=True) for user in batch]
            for answer in self._answers(requests, k, route, asked):
                require_route(answer, route)
                yield answer

    def recommend_for_history(
        self, items: Collection[str], k: int = 10, route: Route = "auto", **options: Any
    ) -> Answer:
        """For someone known only by the items that they like, oldest first. Nothing is stored."""
        asked = self._checked(k, options)
        return self._answers([Request.of(self._live, None, asked, as_ids(as_list(items)))], k, route, asked)[0]

    def similar(self, item: str, k: int = 10, **options: Any) -> Answer:
        """The items most like one, for no user; paths start from it. `options` are exclude, only, where and cap."""
        if others := options.keys() - {"exclude", "only", "where", "cap"}:
            raise OptionError(f"{min(others)} does not apply to the items like an item")
        asked = self._checked(k, options)
        with self.reading():
            items = answering.similar_to(self._live, str(item), k, asked)
        return self._signed(Answer(None, "similar", items, note=answering.note_on(items, "similar")))

    def users_for(self, item: str, k: int = 10) -> list[Answer]:
        """The users whose next new item is likeliest to be this one. That chance is each answer's one score."""
        self._checked(k, {})
        with self.reading() as graph:
            node = graph.nodes.number(f"item:{item}")
            users = list(map(graph.nodes.own_id, likely_users(graph, node, max(FEWEST_ASKED, ASKED_FOR_EACH * k))))
        answers = []
        for user in users:
            live, _, walk, unknown = Request.of(self._live, user, Options(), allow_unknown=True)
            play(live.model.student, [walk])
            with walk.graph.lock:
                if not unknown and (entry := answering.chance_of(walk, str(item))):
                    answers.append(self._signed(Answer(user, "student", [entry])))
        return sorted(answers, key=lambda answer: -answer[0].score)[:k]

    def plan(self, user: str, at: datetime | str | None = None, near: str | None = None) -> Itinerary:
        """The rest of the user's day, from the venue `near` or their last one, at a time on the log's clock or now."""
        planner, time = self._task("plans"), read_time(self._now() if at is None else at)
        from connectionmind.tasks.plans.itinerary import plan_day

        live, _, walk, _ = Request.of(self._live, str(user), Options())
        play(live.model.student, [walk])
        with walk.graph.lock:
            restrictions = answering.with_repeats(live, walk, Restrictions(repeats=True))
        return plan_day(planner, walk, restrictions, answering.history_of(live, walk), time, near)

    def explain(self, user: str, item: str, route: Route = "auto", *, k: int = 10, **options: Any) -> Explanation:
        """Why any item is, or is not, among the user's best `k`. `options` are without, budget, and a context."""
        if others := options.keys() - {"without", "budget", "viewing", "related", "at", "query"}:
            raise OptionError(f"{min(others)} does not apply to an explanation")
        asked = self._checked(k, options)
        request = Request.of(self._live, str(user), asked)
        ((walk, by, fallback),) = self._finish([request], route, asked)
        with walk.graph.lock:
            return answering.explained(request.live, self._stage(asked), walk, str(item), k, by, fallback, asked)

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
        asked = Options(without=without, budget=budget)
        ((walk, by, fallback),) = self._finish([Request.of(self._live, str(user), asked)], route, asked)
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

    def match(
        self,
        start: str,
        pattern: str | Sequence[str],
        end: str | None = None,
        as_of: datetime | str | None = None,
        limit: int = 20,
    ) -> Matches:
        """The nodes that a pattern such as "friend > friend > interacted" leads to from `start`, by their paths.

        With a fixed `end`, the nodes just before it. With `as_of`, in the graph as it stood before that time.
        """
        if limit < 1:
            raise OptionError(f"the limit must be at least 1, not {limit}")
        if as_of is not None:
            past, dataset = self._live.as_of(read_time(as_of))
            return browsing.matches(past, start, pattern, end, limit, lambda: dataset.tags)
        with self.reading() as graph:
            return browsing.matches(graph, start, pattern, end, limit, lambda: self.model.dataset.tags)

    def search(self, text: str, node_type: str | None = None, limit: int = 20, offset: int = 0) -> Found:
        """Nodes whose id or title holds `text`, whatever their case and accents; best match first."""
        self._live.catch_up()
        # Not under the graph's lock: this reads every name, and must not hold up other threads' answers.
        return browsing.search(self.graph, text, node_type, limit, offset)

    def neighbours(self, name: str, limit: int = 50, offset: int = 0) -> tuple[Node, list[Hop]]:
        """A node, and its strongest edges: up to `limit` of each relation, after the first `offset`."""
        with self.reading() as graph:
            node = graph.nodes.number(name)
            return browsing.node_at(graph, node), browsing.neighbours(graph, node, limit, offset)

    def post(self, *changes: Change, skip_removed: bool = False) -> Posted:
        """Store the changes, all or none, and show them in the very next answer.

        Returns how many were new: a retry counts once. For a saved or loaded model they are on disk by then.
        With `skip_removed`, a change that names a deleted user or a withdrawn item is left out and is no error; the
        result's `skipped` has its place.
        """
        with self._posting_lock:
            return self._live.post(changes, skip_removed)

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
            timeout = self.router.deadline * USERS_PER_BATCH
            self._policy = self._policy or open_policy(self.model, self.backend, self.backend_model, timeout)
            return self._policy

    def _now(self) -> datetime:
        """On the log's clock. One whose times have no zone is taken to be in this machine's."""
        return datetime.now(UTC if self.model.meanings.is_utc else None)

    def _task(self, name: str) -> Any:
        require_learned(name, self.report.get(name, {}))
        return self.model.task(name, self.plan_backend)

    def _checked(self, k: int, given: Mapping[str, Any]) -> Options:
        if k < 1:
            raise OptionError(f"k must be at least 1, not {k}")
        options = Options(**given)
        self._stage(options)  # opened here, where no other thread waits for the graph
        if options.repeats:
            _ = self.model.repeats  # likewise fitted here
        return options

    def _stage(self, options: Options) -> Any:
        return self._task(options.context) if options.context in TASKS else None

    def _finish(self, requests: Sequence[Request], route: Route, options: Options) -> list[Finished]:
        walks = [request.walk for request in requests]
        return self.router.finish(walks, "student" if options.context else route, self.load_policy, self.model.student)

    def _answers(self, requests: Sequence[Request], k: int, route: Route, options: Options) -> list[Answer]:
        walked = zip(requests, self._finish(requests, route, options), strict=True)
        return [
            self._signed(request.answer(finished, self._stage(options), k, options)) for request, finished in walked
        ]

    def _signed(self, answer: Answer) -> Answer:
        return replace(answer, model_version=self.model_version, model_trained=self.model.trained)
