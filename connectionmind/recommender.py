"""The public face of a trained model. Each call hands its work on."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from connectionmind.answers import browsing
from connectionmind.answers.answerer import Answerer
from connectionmind.answers.backends import Backends
from connectionmind.answers.browsing import Connections, Found, Neighbours
from connectionmind.answers.clicks import ClickThrough, click_through
from connectionmind.answers.explanation import Explanation
from connectionmind.answers.matches import Matches, Order, PatternQuestion, matches
from connectionmind.answers.options import as_list
from connectionmind.answers.questions import Questions
from connectionmind.answers.replay import Replay
from connectionmind.answers.results import Answer, Audience, Itinerary
from connectionmind.answers.router import Route, Router
from connectionmind.answers.shelves import Shelves, filled_shelves
from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.values import as_ids
from connectionmind.errors import OptionError
from connectionmind.exploration import Environment
from connectionmind.exploration.features import Feature
from connectionmind.graphs.changes import Change, DeleteUser, Interaction
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.removals import Removals
from connectionmind.policies import AnyPolicy
from connectionmind.policies.rewards import REWARDS, Reward
from connectionmind.storage import versions
from connectionmind.storage.erasure import Receipt
from connectionmind.storage.feedback import Feedback
from connectionmind.storage.journal import Journal, Posted
from connectionmind.storage.keeping import KeptModel, open_model
from connectionmind.storage.live import State
from connectionmind.students.inference import Student
from connectionmind.support.wording import Wording
from connectionmind.training.model import Model
from connectionmind.training.settings import DEFAULT_POLICY, Settings


class Recommender:
    """Safe to share between threads. Ids are the caller's own, as text."""

    def __init__(
        self,
        model: Model,
        journal: Journal | None = None,
        own_parts: Mapping[str, Any] | None = None,
        *,
        policy_share: float | None = None,
        control_share: float = 0,
        deadline: float | None = None,
        backend: str = "transformers",
        backend_model: str | None = None,
        plan_backend: str = "transformers",
        wording: str | Path | None = None,
    ) -> None:
        """`deadline` is the policy's seconds for each user. A back end is "transformers", "vllm" or a URL.

        With `backend_model`, that chat model at the URL `backend` is the policy.
        `wording` is a TOML file of sentences for the reasons.
        `control_share` of the policy's users are held on the student, to compare their clicks.
        By default the policy gets the heaviest tenth of the users if validation found it better for them, or else none.
        """
        backends = Backends(backend, backend_model, plan_backend)
        self.router = Router(
            policy_share,
            backends.usual_deadline if deadline is None else deadline,
            bool(backend_model),
            control_share,
        )
        self._answerer = Answerer(self.router, backends)
        journal = journal or Journal(model.stored.folder if model.stored else None)
        self._kept = KeptModel(model, journal, Wording(wording), own_parts or {})

    @classmethod
    def train(
        cls,
        dataset: Dataset,
        *,
        policy: str | AnyPolicy = DEFAULT_POLICY,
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
        from connectionmind.storage.retraining import train_after
        from connectionmind.training.method import Method

        overrides: dict[str, Any] = {"budget": budget, "depth": depth, "predict": predict}
        given = {name: value for name, value in overrides.items() if value is not None}
        model, journal = train_after(
            Path(journal_of) if journal_of else None,
            dataset,
            Method.of(policy=policy, student=student, rewards=rewards, features=features),
            replace(Settings.of(settings, policy), **given),
            seed,
            minutes,
            as_list(stages),
            as_list(drop),
            Path(work) if work else None,
        )
        own_policy = None if isinstance(policy, str) else policy
        return cls(model, journal, {"features": features, "policy": own_policy, "student": student})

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
        own_parts = {"features": features, "policy": policy, "student": student}
        return cls(*open_model(Path(folder), own_parts), own_parts, **options)

    @classmethod
    def rollback(cls, folder: str | Path, **options: Any) -> Recommender:
        """Go back to the model that the folder's last training replaced, and `load` it. Posts and deletions stay."""
        versions.rollback(Path(folder))
        return cls.load(folder, **options)

    def reopened(self) -> Recommender:
        """The model that the folder now holds, with the same options. An unchanged policy is not loaded again."""
        assert self.model.stored
        new = self.load(self.model.stored.folder, **self.options)
        new._answerer.take_policy_from(self._answerer)
        return new

    def save(self, folder: str | Path, *, allow_smaller: bool = False) -> None:
        """What was posted to `folder` is kept, as are its optional stages. From now on this model's posts go there.

        A model that the folder held is kept for `rollback`. If this one has lost much of that one's interactions or
        users, it is refused without `allow_smaller`.
        """
        self._kept.save(Path(folder), allow_smaller)

    def post(self, *changes: Change, skip_removed: bool = False) -> Posted:
        """Store the changes, all or none, and show them in the very next answer.

        Returns how many were new: a retry counts once. For a saved or loaded model they are on disk by then.
        With `skip_removed`, a change that names a deleted user or a withdrawn item is left out and is no error; the
        result's `skipped` has its place.
        """
        return self._kept.post(changes, skip_removed)

    def post_feedback(self, *events: Feedback) -> int:
        """Record impressions and clicks. Returns how many were new; a deleted user's are left out."""
        return self._kept.post_feedback(events)

    def click_through(self) -> ClickThrough:
        """Of the recorded impressions, by route and model, and of the policy against its control."""
        return click_through(self._kept.feedback.counts())

    def refresh(self) -> int:
        """Fold what was posted into the stored graph, without training. Returns how many changes that was."""
        return self._kept.refresh()

    def erase(self, user: str) -> Receipt:
        """Delete the user, take them out of every file of the model's folder, and check each file for them."""
        return self._kept.erase(DeleteUser(user=user))

    def recommend(
        self,
        user: str,
        k: int = 10,
        route: Route = "auto",
        *,
        allow_unknown: bool = False,
        **options: Any,
    ) -> Answer:
        """The user's best `k` items. `options` are the fields of `Options`.

        With `allow_unknown`, a user whom the model does not know gets trending items, and is no error.
        """
        return self._answerer.recommend(self._state(), str(user), k, route, allow_unknown, options)

    def shelves(
        self,
        user: str,
        shelves: Mapping[str, Mapping[str, Any]],
        route: Route = "auto",
        *,
        allow_unknown: bool = False,
        **options: Any,
    ) -> Shelves:
        """A list for each named shelf, with no item twice. A shelf gives `k` and options, beside those for all."""
        answer = partial(self._answerer.recommend, self._state(), str(user))
        return filled_shelves(
            shelves, options, lambda k, given: answer(k, route, allow_unknown, given)
        )

    def recommend_many(
        self, users: Iterable[str], k: int = 10, route: Route = "auto", **options: Any
    ) -> Iterator[Answer]:
        """One answer for each user, in order, computed in batches as they are asked for. An unknown one is named.

        If the route names the policy and that fails, so does this.
        """
        return self._answerer.recommend_many(self._state, users, k, route, options)

    def recommend_for_history(
        self, items: Collection[str], k: int = 10, route: Route = "auto", **options: Any
    ) -> Answer:
        """For someone known only by the items that they like, oldest first. Nothing is stored."""
        return self._answerer.recommend_for_history(
            self._state(), as_ids(as_list(items)), k, route, options
        )

    def similar(self, item: str, k: int = 10, **options: Any) -> Answer:
        """The items most like one, with paths from it. `options` are exclude, only, where, cap and offset."""
        return self._answerer.similar(self._state(), str(item), k, options)

    def users_for(self, item: str, k: int = 10) -> Audience:
        """The users whose next new item is likeliest to be this one. That chance is each answer's one score."""
        return self._answerer.users_for(self._state(), str(item), k)

    def plan(
        self, user: str, at: datetime | str | None = None, near: str | None = None
    ) -> Itinerary:
        """The rest of the user's day, from the venue `near` or their last one, at a time on the log's clock or now."""
        return self._answerer.plan(self._state(), str(user), at, near)

    def explain(
        self,
        user: str,
        item: str,
        route: Route = "auto",
        *,
        k: int = 10,
        since: datetime | str | None = None,
        allow_unknown: bool = False,
        **options: Any,
    ) -> Explanation:
        """Why any item is, or is not, in the list that `recommend` gives for the same arguments.

        With `since`, a time or "previous" for the model before the last training, also why it rose or fell.
        """
        questions = Questions(
            self._answerer, self._kept, str(user), k, route, allow_unknown, options
        )
        return questions.explain(str(item), since)

    def replay(
        self,
        user: str,
        k: int = 10,
        *,
        route: Route = "policy",
        allow_unknown: bool = False,
        **options: Any,
    ) -> Replay:
        """What was offered and read in each round, and then the leading items. It takes `recommend`'s options."""
        return Questions(
            self._answerer, self._kept, str(user), k, route, allow_unknown, options
        ).replay()

    def paths(
        self, source: str, target: str, limit: int = 10, relations: Collection[str] | None = None
    ) -> Connections:
        """The shortest paths, of up to three hops, between two nodes named like "user:8" or "tag:jazz"."""
        return browsing.paths(
            self.graph, source, target, limit, None if relations is None else as_list(relations)
        )

    def match(
        self,
        start: str,
        pattern: str | Sequence[str],
        end: str | None = None,
        as_of: datetime | str | None = None,
        limit: int = 20,
        *,
        offset: int = 0,
        order: Order = "count",
        end_user: bool = False,
    ) -> Matches:
        """The nodes that a pattern such as "friend > interacted and not interacted" leads to from `start`.

        `start` is a node, or every node of a type, as in "user:*". With a fixed `end`, the results are the nodes just
        before it. With `as_of`, the graph is as it stood before that time. `order` is by the count of paths, or by the
        weight of their last hops. With `end_user`, no result is a stranger or rests on a single one.
        """
        return matches(
            self._kept.live,
            PatternQuestion(start, pattern, end, as_of, limit, offset, order, end_user),
        )

    def search(
        self,
        text: str,
        node_type: str | None = None,
        limit: int = 20,
        offset: int = 0,
        *,
        end_user: bool = False,
    ) -> Found:
        """Nodes whose id or title holds the words of `text`, whatever their case, accents and punctuation.

        With `end_user`, it finds no user, no private venue, and no tag that one person alone gives.
        """
        return browsing.search(self.graph, text, node_type, limit, offset, end_user)

    def neighbours(self, name: str, limit: int = 50, offset: int = 0) -> Neighbours:
        """A node, and its strongest edges: up to `limit` of each relation, after the first `offset`."""
        return browsing.neighbours(self.graph, name, limit, offset)

    def users(self) -> list[str]:
        return browsing.users(self.graph)

    def goes_to_policy(self, user: str, route: Route = "auto") -> bool:
        state = self._state()
        return self.router.wants_policy(
            state.graph.nodes.number(f"user:{user}"), route, state.model
        )

    def is_instant_for(self, user: str, route: Route = "auto") -> bool:
        """Whether a plain answer for them waits for no language model."""
        return self._answerer.is_instant_for(self._state(), user, route)

    def users_active_since(self, entry: int) -> set[str]:
        """Those who posted an interaction after the number that `version` ends in."""
        changes = (each.change for each in self._kept.live.journal.entries(after=entry))
        return {change.user for change in changes if isinstance(change, Interaction)}

    def try_writing(self) -> None:
        """Raises the ModelError that a post would now, if the folder cannot be written."""
        self._kept.live.journal.try_writing()

    def load_policy(self) -> AnyPolicy:
        """Done by the first answer that needs the policy, outside its deadline; a server does it at start."""
        return self._answerer.policy(self.model)

    def load_stages(self) -> None:
        """Open the optional stages now, and not at their first use."""
        for name in self.model.tasks:
            self.model.task(name, self._answerer.backends.plans)

    @property
    def model(self) -> Model:
        return self._kept.live.model

    @property
    def graph(self) -> Graph:
        """A snapshot with every change that has been posted. Later ones do not alter it."""
        return self._state().graph

    @property
    def environment(self) -> Environment:
        """For taking walks of your own, with `reset` and `step`."""
        return self._state().environment

    @property
    def report(self) -> dict[str, Any]:
        """What each phase of training scored, its curves, and which checkpoints were kept."""
        return self.model.report

    @property
    def options(self) -> dict[str, Any]:
        """With which another process opens the model to give the same answers."""
        backends = self._answerer.backends
        return {
            "policy_share": self.router.asked_share,
            "control_share": self.router.control_share,
            "deadline": self.router.deadline,
            "backend": backends.policy,
            "backend_model": backends.chat_model,
            "plan_backend": backends.plans,
            "wording": self._kept.live.wording.file,
            **self._kept.own_parts,
        }

    @property
    def version(self) -> str:
        """Differs whenever the answers might: after retraining, and after each posted change."""
        state = self._state()
        return f"{state.model.version}+{state.entries_read}"

    @property
    def model_version(self) -> str:
        """Differs after each training and each refresh."""
        return self.model.version

    @property
    def filters(self) -> list[str]:
        """What `where` and `cap` can name."""
        return self._state().attributes.names

    @property
    def removed(self) -> Removals:
        """The deleted users and withdrawn items. Ask it as in `"user:8" in model.removed`."""
        return self._state().removed

    @property
    def is_refresh_due(self) -> bool:
        """Whether there is anything to fold in or to remove."""
        return self._kept.is_refresh_due()

    def __reduce__(self) -> tuple[Callable[[], Recommender], tuple[()]]:
        """A copy, such as another process gets, opens the model's folder."""
        if self.model.stored is None:
            raise OptionError(
                "save the model before copying or pickling it: a copy opens its folder with load"
            )
        return partial(type(self).load, self.model.stored.folder, **self.options), ()

    def _state(self) -> State:
        return self._kept.live.current()
