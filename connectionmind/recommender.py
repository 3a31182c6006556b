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
from connectionmind.answers.parsing import as_list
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
    """A trained model, which gives recommendations with their reasons and evidence paths.

    Make one with `train` or `load`. It is safe to share between threads. Once it is saved or
    loaded it can also be pickled, and the copy opens the same folder.

    Users and items are named by your own ids, as text. A call that takes any kind of node needs
    the node's type too, as in `"user:8"`, `"item:52"` or `"tag:jazz"`.
    """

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
        """Set up a trained model for answering.

        You seldom call this yourself: `load` calls it, and passes on its keyword options.

        Args:
            model: The trained parts.
            journal: The log of posted changes. By default it is the one in the model's folder, or
                one in memory if the model has no folder.
            own_parts: Your own `features`, `policy` and `student`, which are needed whenever the
                folder is opened again.
            policy_share: The share of the users, from 0 to 1, whom the route `"auto"` sends to
                the policy, the most active first. By default it is a tenth if validation found
                the policy better for them, and otherwise none. A chat model, or a policy that is
                given only at loading, gets a tenth by default.
            control_share: The share of those users, from 0 to 1, who stay on the student, so that
                `click_through` can compare the two.
            deadline: The seconds that the policy may take for each user, after which the student
                answers instead. The default is 10, or 60 for a chat model. The default policy is
                compiled, and has no deadline.
            backend: Where a pretrained policy runs: `"transformers"`, `"vllm"`, or the URL of a
                server.
            backend_model: The name of a chat model at the URL `backend`, to be the policy.
            plan_backend: Where the planner runs: `"transformers"`, `"vllm"`, or the URL of a
                server.
            wording: A TOML file of sentences that replace the default ones in reasons.

        Raises:
            OptionError: A share or the deadline is out of range, `backend_model` is given without
                a URL, or the wording file cannot be read or is not valid.
        """
        backends = Backends(backend, backend_model, plan_backend)
        if deadline is None:
            deadline = backends.usual_deadline
        self.router = Router(policy_share, deadline, bool(backend_model), control_share)
        """Decides whether the policy or the student answers a user."""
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
        """Train the ranker, the policy and the student on a dataset.

        Args:
            dataset: The data, as `read_dataset` gives it.
            policy: `"graph"` for the graph language model, the id or folder of a pretrained
                causal language model, or a policy of your own.
            student: A student of your own, which is used as it is given.
            rewards: GRPO's reward functions, each with its weight. They replace the built-in
                ones. Each takes a finished walk and the hidden items.
            features: Item features of your own, by name. They join the built-in ones.
            seed: The seed of the random draws.
            minutes: The time to share among the phases, each of which stops early to fit. Some
                steps always run, so a very short limit is overrun. By default there is no limit.
            settings: A `Settings`, the path of a TOML file, or the name of a preset. By default
                they are those that suit the policy.
            budget: How many lists one walk may read. It overrides `settings`.
            depth: How many rounds a walk has, from 1 to 3. It overrides `settings`.
            predict: Which interactions are hidden as labels: `"later"`, `"next"`, `"rest"` or
                `"any"`. It overrides `settings`.
            stages: The optional stages to train, out of `"viewing"`, `"query"` and `"plans"`.
            drop: The optional stages of an earlier model that are not to be trained again.
            journal_of: The folder of an earlier model. The changes that were posted to it join
                the data, and its optional stages are trained too.
            work: A folder in which finished phases are kept. A later call with the same data and
                options reuses them, unless it has parts of your own.

        Returns:
            The trained model. It is only in memory until you `save` it.

        Raises:
            OptionError: An argument or a setting is not valid.
            DataError: The data is too small to train on, or lacks what an optional stage needs.
            ModelError: A pretrained model, or the model in `journal_of`, cannot be opened.
        """
        # These bring in torch, which answering does not need.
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
        own_parts = {"features": features, "policy": own_policy, "student": student}
        return cls(model, journal, own_parts)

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
        """Open a saved model.

        Changes that are posted to the folder show in every answer, even if another process posts
        them later. A folder of format 1 or 2 is first upgraded, which trains it again. A folder
        holds no code, so any part of your own must be given again.

        Args:
            folder: The folder that `save` wrote.
            features: The item features of your own that the model was trained with.
            policy: The policy of your own that it was trained with, or another to take the place
                of its policy.
            student: The student of your own that it was trained with, or another to take the
                place of its student.
            **options: The constructor's keyword options: `policy_share`, `control_share`,
                `deadline`, `backend`, `backend_model`, `plan_backend` and `wording`.

        Returns:
            The model. Its policy and optional stages are read when they are first needed.

        Raises:
            ModelError: The folder holds no model, one of its files is missing or altered, its
                format is newer than this release, or it needs a part of your own that was not
                given.
            OptionError: An option is not valid.
        """
        own_parts = {"features": features, "policy": policy, "student": student}
        model, journal = open_model(Path(folder), own_parts)
        return cls(model, journal, own_parts, **options)

    @classmethod
    def rollback(cls, folder: str | Path, **options: Any) -> Recommender:
        """Go back to the model that the folder's last training replaced, and load it.

        The two models change places, so a second rollback undoes the first. Every post and
        deletion still holds.

        Args:
            folder: The model's folder.
            **options: The keyword arguments of `load`.

        Returns:
            The earlier model.

        Raises:
            ModelError: The folder holds no previous model, or cannot be read or written.
        """
        versions.rollback(Path(folder))
        return cls.load(folder, **options)

    def reopened(self) -> Recommender:
        """Open the model that this one's folder holds now, with the same options.

        Use it after another process has trained or refreshed the folder. This model must have
        been saved or loaded. A policy that has not changed is not loaded again.

        Returns:
            A new `Recommender`. This one goes on answering as before.

        Raises:
            OptionError: The model has not been saved.
            ModelError: The folder can no longer be opened.
        """
        if self.model.stored is None:
            raise OptionError("the model has not been saved, so it has no folder to open again")
        new = self.load(self.model.stored.folder, **self.options)
        new._answerer.take_policy_from(self._answerer)
        return new

    def save(self, folder: str | Path, *, allow_smaller: bool = False) -> None:
        """Write the model to a folder, where its posts go from then on.

        If the folder holds a model already, that one is kept for `rollback`, and what was posted
        to it still holds. Any of its optional stages that this model lacks is trained now, unless
        `train` was told to drop it.

        Args:
            folder: A new folder, an empty one, or a model's.
            allow_smaller: Whether to replace the folder's model even if this one has lost over a
                quarter of its interactions, or over half of its users.

        Raises:
            DataError: This model has lost that much and `allow_smaller` is false, or its data
                cannot teach one of the folder's optional stages.
            ModelError: The folder holds something other than a model, or cannot be written.
        """
        self._kept.save(Path(folder), allow_smaller)

    def post(self, *changes: Change, skip_removed: bool = False) -> Posted:
        """Store changes, all or none, and show them in the very next answer.

        For a saved or loaded model they are on disk when this returns. A retry counts once, but
        an `Interaction` is recognised only if it has an `id` or a `time`.

        Args:
            *changes: Each is an `Interaction`, `Friendship`, `NewUser`, `NewItem`,
                `Availability`, `DeleteUser` or `WithdrawItem`.
            skip_removed: Whether to leave out a change that names a deleted user or a withdrawn
                item, rather than refuse them all.

        Returns:
            How many changes were new, as an `int` whose `skipped` has the places of those that
                were left out.

        Raises:
            ConflictError: A change names a deleted user or a withdrawn item, or has the `id` of
                another interaction.
            UnknownIdError: A `DeleteUser`, `WithdrawItem` or `Availability` names an id that the
                model does not know.
            OptionError: A rating, a kind or an attribute has no meaning for this model.
            ModelError: The folder cannot be written.
        """
        return self._kept.post(changes, skip_removed)

    def post_feedback(self, *events: Feedback) -> Posted:
        """Record impressions and clicks, for `click_through`.

        Feedback changes no answer; for that, `post` an `Interaction`.

        Args:
            *events: The impressions and clicks. Those of a deleted user are left out.

        Returns:
            How many of them were new. Its `skipped` has the places of those that were left out.

        Raises:
            OptionError: The model has not been saved.
            ModelError: The log of feedback cannot be written.
        """
        return self._kept.post_feedback(events)

    def click_through(self) -> ClickThrough:
        """Work out click-through rates from the recorded feedback.

        Returns:
            The rates by model and route, and the policy's gain over its control.

        Raises:
            OptionError: The model has not been saved.
            ModelError: The log of feedback cannot be read.
        """
        return click_through(self._kept.feedback.counts())

    def refresh(self) -> int:
        """Build the stored graph again with what was posted, without training.

        Derived edges and trends then include the posts, and the rows of deleted users leave the
        folder.

        Returns:
            How many changes were folded in.

        Raises:
            OptionError: The model has not been saved.
            ModelError: The folder cannot be written, or another model was saved there meanwhile.
        """
        return self._kept.refresh()

    def erase(self, user: str) -> Receipt:
        """Delete a user, take them out of every file of the model's folder, and check each file.

        The networks have no parameters for a user, and are not trained again. Backups and exports
        outside the folder are yours to erase.

        Args:
            user: The user's id.

        Returns:
            A receipt, which says what each file was checked for.

        Raises:
            UnknownIdError: The folder has never known the user.
            OptionError: The model has not been saved.
            ModelError: A file still holds the user, or cannot be written or deleted. Call this
                again once the cause is gone.
        """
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
        """Recommend items to a user, each with its reason and evidence paths.

        Args:
            user: The user's id.
            k: How many items to list.
            route: Which model answers: `"policy"`, `"student"`, or `"auto"` to let the router
                decide. If the policy is too slow or fails, the student answers, and the answer's
                `fallback` says why. With `viewing` or `query` the route is ignored.
            allow_unknown: Whether a user whom the model does not know gets trending items, rather
                than an error.
            **options: The fields of `connectionmind.answers.options.Options`, which describes
                each. `repeats`, `exclude`, `only`, `where` and `cap` limit the items. `viewing`,
                `related`, `at` and `query` give a context. `without` and `budget` change the
                walk. `offset`, `diversity`, `pin`, `boost` and `new_share` arrange the list.

        Returns:
            The items, best first. There are fewer than `k` if too few may be offered.

        Raises:
            UnknownIdError: The model does not know the user, the viewed item, or something that
                `without` names.
            OptionError: `k`, the route or the value of an option is not valid.
            TypeError: There is no option of that name.
            NotTrainedError: `viewing` or `query` needs a stage that the model has not learned.
            ModelError: The policy is needed, and cannot be opened.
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
        """Fill several lists for one screen, with no item twice.

        Each shelf in turn is filled from the items that the earlier ones left. An item that a
        later shelf pins is kept for it.

        Args:
            user: The user's id.
            shelves: From 1 to 20 names, each with its `k` and its options, as in
                `{"Westerns": {"k": 4, "where": {"category": "Western"}}}`. The default `k` is 10.
            route: Which model answers, as in `recommend`.
            allow_unknown: Whether an unknown user gets trending items, as in `recommend`.
            **options: Those of `recommend`'s options that are for every shelf. A shelf's own
                value replaces the common one, except that both lists of `exclude` hold.

        Returns:
            Each shelf's answer, by its name.

        Raises:
            OptionError: There are too few or too many shelves, or one has an `offset`.
            ConnectionMindError: `recommend` would raise it for one of the shelves.
        """
        state = self._state()

        def answer(k: int, given: Mapping[str, Any]) -> Answer:
            return self._answerer.recommend(state, str(user), k, route, allow_unknown, given)

        return filled_shelves(shelves, options, answer)

    def recommend_many(
        self, users: Iterable[str], k: int = 10, route: Route = "auto", **options: Any
    ) -> Iterator[Answer]:
        """Recommend items to each of many users.

        The answers are worked out in batches as you iterate, and errors are raised only then. A
        user whom the model does not know gets trending items, and is named in that answer's
        `unknown`.

        Args:
            users: The users' ids.
            k: How many items to list for each.
            route: Which model answers, as in `recommend`.
            **options: The options of `recommend`, for every user.

        Returns:
            An iterator of one answer for each user, in order.

        Raises:
            ModelError: The route is `"policy"`, and the policy was too slow or failed. Unlike in
                `recommend`, the student's answer is not given instead.
            ConnectionMindError: `recommend` would raise it for these options.
        """
        if isinstance(users, str):
            raise OptionError(f"expected several users, not the single text {users!r}")
        return self._answerer.recommend_many(self._state, users, k, route, options)

    def recommend_for_history(
        self, items: Collection[str], k: int = 10, route: Route = "auto", **options: Any
    ) -> Answer:
        """Recommend items to someone who is known only by the items that they like.

        Nothing is stored.

        Args:
            items: The ids of those items, oldest first. Any that the model does not know is left
                out, and is named in the answer's `unknown`.
            k: How many items to list.
            route: Which model answers, as in `recommend`.
            **options: The options of `recommend`.

        Returns:
            An answer whose `user` is `None`.

        Raises:
            OptionError: `items` is a single string rather than a collection.
            ConnectionMindError: `recommend` would raise it for these options.
        """
        state = self._state()
        history = as_ids(as_list(items))
        return self._answerer.recommend_for_history(state, history, k, route, options)

    def similar(self, item: str, k: int = 10, **options: Any) -> Answer:
        """List the items that are most like one item, with paths that start from it.

        Likeness comes from shared fans, close text, and shared tags, categories and entities.
        What is chosen next or lies nearby counts for less.

        Args:
            item: The item's id.
            k: How many items to list.
            **options: Any of `exclude`, `only`, `where`, `cap` and `offset`, as in `recommend`.

        Returns:
            An answer whose `user` is `None`. Its `note` says so if nothing is like the item.

        Raises:
            UnknownIdError: The model does not know the item.
            OptionError: `k` or an option is not valid, or another option is given.
        """
        return self._answerer.similar(self._state(), str(item), k, options)

    def users_for(self, item: str, k: int = 10) -> Audience:
        """Find the users whose next new item is likeliest to be this one.

        Only a shortlist of users is scored: those who like related items, or whose friends like
        this one. It has up to 200, or three for each one asked for if that is more.

        Args:
            item: The item's id.
            k: How many users to list.

        Returns:
            An answer for each user, likeliest first, which holds only this item. Its score is
                that probability.

        Raises:
            UnknownIdError: The model does not know the item.
            OptionError: `k` is not a whole number from 1 up.
        """
        return self._answerer.users_for(self._state(), str(item), k)

    def plan(
        self, user: str, at: datetime | str | None = None, near: str | None = None
    ) -> Itinerary:
        """Plan the rest of a user's day, with a venue for each stop.

        Args:
            user: The user's id.
            at: When the plan starts, on the clock of the log. The default is now.
            near: The id of the venue where it starts. The default is the user's last one.

        Returns:
            The stops, in order.

        Raises:
            NotTrainedError: The model has not learned the stage `"plans"`.
            UnknownIdError: The model does not know the user or the venue.
            OptionError: The time cannot be read, there is no venue with coordinates to start
                from, or `near` is somebody else's private place.
        """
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
        """Say why an item is, or is not, in the list that `recommend` gives.

        For an item that is not listed, other requests are tried too, such as one without the
        filter or with a larger budget. The first that lists the item is named as a remedy.

        Args:
            user: The user's id.
            item: The id of any item.
            route: Which model answers, as in `recommend`.
            k: The length of the list.
            since: A time, or `"previous"` for the model that the last training replaced. The
                explanation then also says why the item has risen or fallen since.
            allow_unknown: Whether an unknown user gets trending items, as in `recommend`.
            **options: The options of `recommend`.

        Returns:
            The verdict and its causes, with the item's rank, reason and paths.

        Raises:
            UnknownIdError: The model does not know the user or the item.
            OptionError: `since` is given with `viewing` or `query`, cannot be read, is a time
                though the log has no dates, or is `"previous"` though the model is not saved.
            ModelError: `since` is `"previous"`, and the folder has no previous model that can be
                opened.
            ConnectionMindError: `recommend` would raise it for these arguments.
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
        """Show a user's walk round by round: what was offered, what was read, and what it found.

        Args:
            user: The user's id.
            k: The length of the list.
            route: Which model takes the walk, as in `recommend`. Here the default is the policy.
            allow_unknown: Whether an unknown user gets trending items, as in `recommend`.
            **options: The options of `recommend`.

        Returns:
            The decisions of each round, and last the leading items.

        Raises:
            UnknownIdError: The model does not know the user.
            ConnectionMindError: `recommend` would raise it for these arguments.
        """
        questions = Questions(
            self._answerer, self._kept, str(user), k, route, allow_unknown, options
        )
        return questions.replay()

    def paths(
        self, source: str, target: str, limit: int = 10, relations: Collection[str] | None = None
    ) -> Connections:
        """Find the shortest paths between two nodes.

        Args:
            source: The node to start from, named like `"user:8"` or `"tag:jazz"`.
            target: The node to end at.
            limit: The most paths to return.
            relations: The names of the relations that a path may use. By default it may use any.

        Returns:
            The paths. There are none if the nodes lie more than three hops apart.

        Raises:
            UnknownIdError: The graph has no such node or relation.
            OptionError: `relations` is a single string rather than a collection.
        """
        names = None if relations is None else as_list(relations)
        return browsing.paths(self.graph, source, target, limit, names)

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
        """Find the nodes that a pattern of relations leads to.

        From a user, `"friend > interacted and not interacted"` finds what their friends like and
        they do not.

        Args:
            start: A node, as in `"user:8"`, or every node of a type, as in `"user:*"`.
            pattern: Up to five relations, joined by `>` or given as a sequence. A `~` before one
                goes against its direction. Further parts, after `and` or `and not`, keep only
                some of the results.
            end: A node at which the paths must end. The results are then the nodes just before it.
            as_of: A time. The graph is searched as it stood just before it.
            limit: The most results to return.
            offset: How many results to skip, for later pages.
            order: `"count"` ranks the results by their number of paths, and `"weight"` by the
                summed weights of those paths' last hops.
            end_user: Whether to hide strangers, and any result that rests on a single one.

        Returns:
            A page of the results, each with its strongest paths.

        Raises:
            UnknownIdError: The graph has no such node, type or relation.
            OptionError: The pattern, `limit`, `offset` or `order` is not valid, a `not` part has
                too many paths to search, or `as_of` cannot be read or the log has no dates.
        """
        question = PatternQuestion(start, pattern, end, as_of, limit, offset, order, end_user)
        return matches(self._kept.live, question)

    def search(
        self,
        text: str,
        node_type: str | None = None,
        limit: int = 20,
        offset: int = 0,
        *,
        end_user: bool = False,
    ) -> Found:
        """Find the nodes whose id or title holds some words.

        Case, accents, punctuation and the order of the words do not matter. Whole matches come
        first, then those that begin with the text, and among equals the best connected.

        Args:
            text: The words to look for.
            node_type: The only type to search, such as `"item"`. By default all are searched.
            limit: The most nodes to return.
            offset: How many nodes to skip, for later pages.
            end_user: Whether to leave out users, private venues, and tags that only one person
                gives.

        Returns:
            The nodes. If none matches, its `suggestions` has those that may have been meant.
        """
        return browsing.search(self.graph, text, node_type, limit, offset, end_user)

    def neighbours(self, name: str, limit: int = 50, offset: int = 0) -> Neighbours:
        """Look up a node and its strongest edges.

        Args:
            name: The node, named like `"item:52"`.
            limit: The most edges of each relation to return.
            offset: How many edges of each relation to skip, for later pages.

        Returns:
            A pair of the node and its edges.

        Raises:
            UnknownIdError: The graph has no such node.
        """
        return browsing.neighbours(self.graph, name, limit, offset)

    def users(self) -> list[str]:
        """List the users.

        Returns:
            Their ids. Posted users are included, and deleted ones are not.
        """
        return browsing.users(self.graph)

    def goes_to_policy(self, user: str, route: Route = "auto") -> bool:
        """Say whether the router sends a user to the policy.

        Args:
            user: The user's id.
            route: The route that would be asked for, as in `recommend`.

        Returns:
            True for the policy, and false for the student.

        Raises:
            UnknownIdError: The model does not know the user.
            OptionError: The route is not valid.
        """
        state = self._state()
        node = state.graph.nodes.number(f"user:{user}")
        return self.router.wants_policy(node, route, state.model)

    def is_instant_for(self, user: str, route: Route = "auto") -> bool:
        """Say whether a plain answer for a user is sure not to wait for a slow policy.

        Args:
            user: The user's id, which the model need not know.
            route: The route that would be asked for, as in `recommend`.

        Returns:
            True if the student would answer, or if the policy is loaded and is the compiled graph
                model or a fixed rule.
        """
        return self._answerer.is_instant_for(self._state(), user, route)

    def users_active_since(self, entry: int) -> set[str]:
        """Find the users for whom an interaction was posted after some point.

        Args:
            entry: The number after the `+` in an earlier value of `version`.

        Returns:
            Their ids.
        """
        entries = self._kept.live.journal.entries(after=entry)
        return {each.change.user for each in entries if isinstance(each.change, Interaction)}

    def try_writing(self) -> None:
        """Check that a post could be written now. Nothing is changed.

        Raises:
            ModelError: The journal is locked, the disk is full, or permission is lacking.
        """
        self._kept.live.journal.try_writing()

    def load_policy(self) -> AnyPolicy:
        """Open the policy now, as a server does when it starts.

        Otherwise the first answer that needs the policy opens it, outside its deadline.

        Returns:
            The policy.

        Raises:
            ModelError: The policy cannot be opened, or cannot run on the chosen back end.
            OptionError: The back end is not valid, or is vLLM though the model is not saved.
        """
        return self._answerer.policy(self.model)

    def load_stages(self) -> None:
        """Open the optional stages now, rather than at their first use.

        Raises:
            ModelError: A stage's files are missing or altered.
        """
        for name in self.model.tasks:
            self.model.task(name, self._answerer.backends.plans)

    @property
    def model(self) -> Model:
        """The trained parts, without the changes that were posted since they were built."""
        return self._kept.live.model

    @property
    def graph(self) -> Graph:
        """A snapshot of the graph with every posted change. Later changes do not alter it."""
        return self._state().graph

    @property
    def environment(self) -> Environment:
        """The environment, whose `reset` starts a walk that you can take a `step` at a time."""
        return self._state().environment

    @property
    def report(self) -> dict[str, Any]:
        """What each phase of training scored, its curves, and which checkpoints were kept."""
        return self.model.report

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments with which `load` gives a model that answers as this one does."""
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
        """A text that changes whenever the answers might.

        It is `model_version`, a `+`, and the number of the latest posted change.
        """
        state = self._state()
        return f"{state.model.version}+{state.entries_read}"

    @property
    def model_version(self) -> str:
        """A text that changes with each training, and with each refresh that folds changes in."""
        return self.model.version

    @property
    def filters(self) -> list[str]:
        """The names that the options `where` and `cap` can use, such as `"category"`."""
        return self._state().attributes.names

    @property
    def removed(self) -> Removals:
        """The deleted users and withdrawn items. Test for one with `"user:8" in model.removed`."""
        return self._state().removed

    @property
    def is_refresh_due(self) -> bool:
        """Whether `refresh` has anything to fold in or to remove.

        Raises:
            OptionError: The model has not been saved.
        """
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
