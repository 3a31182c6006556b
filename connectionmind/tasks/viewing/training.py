"""Cases from consecutive interactions, and the cascade trained on them."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl
import torch
from torch import Tensor

from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import DataError
from connectionmind.graphs.building import build_graph
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.visits import HOUR, Visits
from connectionmind.support.arrays import relabel
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import is_past, share_of, step_count
from connectionmind.support.progress import log, track
from connectionmind.tasks import lists
from connectionmind.tasks.lists import CandidateLists, Candidates, fit_ranker
from connectionmind.tasks.viewing import matching
from connectionmind.tasks.viewing.cascade import RECALLED, Cascade
from connectionmind.tasks.viewing.catalogue import HISTORY_LENGTH, Catalogue, Requests
from connectionmind.tasks.viewing.cidm import Cidm
from connectionmind.tasks.viewing.dtin import Dtin
from connectionmind.tasks.viewing.habits import Habits, graph_candidates
from connectionmind.tasks.viewing.matching import TIME_HIDDEN, Matcher, catch_up, fit_matcher
from connectionmind.tasks.viewing.towers import Towers
from connectionmind.training.stage_settings import ViewingSettings

M = TypeVar("M", bound=Matcher)
OUTING, LEAST_SHARE_FOLLOWED = 6 * HOUR, 0.3
"""A visit follows another within six hours; in a slower log, within the time that takes in 30% of the gaps."""
CUTOFFS = (0.25, 0.4, 0.55, 0.7, 0.85)
"""Quantiles of the cases' times. Each later stretch is seen from the log before it; the last one validates."""
FEWEST_CASES = 50


class Cases(NamedTuple):
    """`times` is when the user went on from the trigger to the target."""

    users: Array
    triggers: Array
    targets: Array
    times: Array


def require_sequences(dataset: Dataset) -> None:
    if not dataset.has_times:
        raise DataError(
            "the viewing stage learns which item follows which, so the interactions need a time column"
        )
    rows = (
        dataset.interactions.filter(pl.col("strength") > 0)
        .drop_nulls("time")
        .sort("time", maintain_order=True)
    )
    if (
        count := rows.select((pl.col("item") != pl.col("item").shift().over("user")).sum()).item()
    ) < FEWEST_CASES:
        raise DataError(
            f"too little data for the viewing stage: only {count} times does a user go on to another item"
        )


class ViewingTraining:
    def __init__(
        self, dataset: Dataset, graph: Graph, settings: ViewingSettings, seed: int
    ) -> None:
        require_sequences(dataset)
        self.dataset, self.graph, self.settings, self.seed = dataset, graph, settings, seed
        self.visits, self.catalogue = Visits.of(dataset, graph), Catalogue.of(dataset, graph)
        times, self._random = self.visits.times, np.random.default_rng(seed)
        gaps = np.diff(times)[self.visits.followed(math.inf)]
        self.within = float(
            max(OUTING, np.quantile(gaps, LEAST_SHARE_FOLLOWED) if len(gaps) else 0)
        )
        self._rows = self.visits.followed(self.within)
        self._times = times[self._rows + 1]
        # A cutoff with no case before it would leave nothing to learn from.
        later = self._times[self._times > self._times.min(initial=times.max())]
        self.cutoffs = (
            np.unique(np.quantile(later, CUTOFFS, method="nearest")).tolist() if len(later) else []
        )
        if len(self._rows) < FEWEST_CASES or len(self.cutoffs) < 2:
            raise DataError(
                "too little data for the viewing stage: it takes users who go on to other items, over time"
            )
        self.validation = self._cases(
            self._between(self.cutoffs[-1], math.inf, settings.validation_cases)
        )
        self._known = self.visits.before(self.cutoffs[-1])
        self.report: dict[str, Any] = {"cases": len(self._rows), "validation_ndcg@10": {}}

    def cascade(self, deadline: float = math.inf) -> Cascade:
        recall = self.matcher("CIDM", self.new_recall, deadline=share_of(deadline, 0.3))
        prerank = self.matcher(
            "three towers", lambda: Towers(self.catalogue), deadline=share_of(deadline, 0.2)
        )
        self.make_ranking_lists(share_of(deadline, 0.6))
        rank = self.ranker("DTIN", True, deadline)
        self.report["learned"] = self._ranking_lists[1].is_beaten_by(
            self.report["validation_ndcg@10"]["DTIN"]
        )
        return Cascade(Habits(self.visits, self.catalogue, self.within), recall, prerank, rank)

    def new_recall(self) -> Cidm:
        return Cidm(self.catalogue, self.settings.additions)

    def matcher(
        self,
        name: str,
        new: Callable[[], M],
        until: float | None = None,
        deadline: float = math.inf,
    ) -> M:
        """Trained on the cases before `until`: by default all but the validation cases, and then briefly on those."""
        settings = self.settings
        rows = self._between(
            -math.inf, self.cutoffs[-1] if until is None else until, settings.recall_cases
        )
        histories = [self._known.items[self._known.rows_of(user)] for user in self.validation.users]
        torch.manual_seed(self.seed)
        matcher, steps = (
            new(),
            step_count(
                settings.recall_epochs, len(rows), matching.BATCH_SIZE, settings.fewest_steps
            ),
        )
        score = fit_matcher(
            name,
            matcher,
            self._from_log(rows),
            self._requests(histories, self.validation),
            steps,
            self.seed,
            share_of(deadline, 0.9),
        )
        self.report["validation_ndcg@10"][name] = score
        if until is None:
            # Or the items that are newest in the log would never be recalled.
            latest = self._from_log(
                self._between(self.cutoffs[-2], math.inf, settings.recall_cases)
            )
            catch_up(name, matcher, latest, self.seed, deadline)
        return matcher

    def make_ranking_lists(self, deadline: float = math.inf) -> None:
        """For training and for validation. No count and no recall has seen the case that it serves."""
        recall = self.matcher(
            "early CIDM", self.new_recall, self.cutoffs[0], share_of(deadline, 0.3)
        )
        validation = self._lists(
            self.cutoffs[-1], self.validation, recall, 0, share_of(deadline, 0.2)
        )
        stretches = list(pairwise(self.cutoffs))
        training = []
        for number, (start, end) in enumerate(stretches):
            cases = self._cases(
                self._between(start, end, math.ceil(self.settings.ranking_cases / len(stretches)))
            )
            training += self._lists(
                start, cases, recall, TIME_HIDDEN, share_of(deadline, 1 / (len(stretches) - number))
            )
        training = [case for case in training if case[0].wanted[0] in case[0].items]
        if not training:
            raise DataError(
                "too little data for the viewing stage: no later visit could be recalled from earlier ones"
            )
        self._ranking_lists = self._stacked(training), self._stacked(validation)

    def ranker(self, name: str, with_trigger: bool, deadline: float = math.inf) -> Dtin:
        training, validation = self._ranking_lists
        torch.manual_seed(self.seed)
        ranker = Dtin(self.catalogue, with_trigger)
        ranker.standardise.fit(training)
        steps = step_count(
            self.settings.ranking_epochs,
            len(training),
            lists.BATCH_SIZE,
            self.settings.fewest_steps,
        )
        self.report["validation_ndcg@10"][name] = fit_ranker(
            name, ranker, training, validation, steps, self.seed, deadline
        )
        return ranker

    def test_lists(self, cases: Cases, recall: Cidm) -> CandidateLists:
        """For cases that come after the whole log."""
        return self._stacked(
            self._lists(int(self.visits.times.max()) + 1, cases, recall, 0, math.inf)
        )

    def _lists(
        self, cutoff: int, cases: Cases, recall: Cidm, time_hidden: float, deadline: float
    ) -> list[tuple[Candidates, Array, int, float]]:
        log.info(
            "Viewing: candidates for %s cases, from the log before them", f"{len(cases.users):,}"
        )
        graph = build_graph(
            self.dataset, cutoff, nodes_of=self.dataset, semantic=self.graph.semantic_edges()
        )
        known = self.visits.before(cutoff)
        habits = Habits(known, self.catalogue, self.within)
        histories = {user: known.history(graph, user) for user in set(cases.users.tolist())}
        times = np.where(self._random.random(len(cases.times)) < time_hidden, np.nan, cases.times)
        requests = self.catalogue.requests(
            [histories[user].items for user in cases.users], cases.triggers, times
        )
        rows = zip(
            cases.users,
            cases.triggers,
            cases.targets,
            times,
            recall.top(requests, RECALLED),
            strict=True,
        )
        found = []
        for user, trigger, target, time, slots in track(rows, "cases", len(times)):
            history = histories[user]
            items = relabel(
                np.concatenate(
                    [graph_candidates(graph, history, trigger), self.catalogue.items(slots)]
                )
            )[0]
            items = items[items != trigger]
            features = habits.describe(graph, history, trigger, time, items).astype(np.float16)
            found.append(
                (Candidates(items, features, np.array([target])), history.items, trigger, time)
            )
            if len(found) >= FEWEST_CASES and is_past(deadline):
                break
        return found

    def _stacked(self, found: Sequence[tuple[Candidates, Array, int, float]]) -> CandidateLists:
        candidates, histories, triggers, times = zip(*found, strict=True)
        return CandidateLists.of(
            candidates, self.catalogue.requests(histories, np.array(triggers), np.array(times))
        )

    def _between(self, start: float, end: float, most: int) -> Array:
        return self._random.permutation(self._rows[(self._times >= start) & (self._times < end)])[
            :most
        ]

    def _cases(self, rows: Array) -> Cases:
        visits = self.visits
        return Cases(
            visits.users[rows],
            visits.items[rows],
            visits.items[rows + 1],
            visits.times[rows + 1].astype(float),
        )

    def _from_log(self, rows: Array) -> tuple[Requests, Tensor]:
        """Each with the user's visits up to its trigger."""
        visits = self.visits
        starts = np.maximum(
            np.searchsorted(visits.users, visits.users[rows]), rows - HISTORY_LENGTH
        )
        return self._requests(
            [visits.items[start:row] for start, row in zip(starts, rows, strict=True)],
            self._cases(rows),
        )

    def _requests(self, histories: Sequence[Array], cases: Cases) -> tuple[Requests, Tensor]:
        targets = torch.from_numpy(self.catalogue.slots(cases.targets))
        return self.catalogue.requests(histories, cases.triggers, cases.times), targets
