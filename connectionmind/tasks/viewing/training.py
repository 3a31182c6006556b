"""Cases from consecutive interactions, and the cascade trained on them."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl
import torch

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
from connectionmind.tasks.viewing import inner_product
from connectionmind.tasks.viewing.cascade import RECALLED, Cascade
from connectionmind.tasks.viewing.cidm import Cidm
from connectionmind.tasks.viewing.dtin import Dtin
from connectionmind.tasks.viewing.habits import Habits, graph_candidates
from connectionmind.tasks.viewing.inner_product import (
    SHARE_WITHOUT_TIME,
    InnerProductNetwork,
    LabelledRequests,
    catch_up,
    fit_network,
)
from connectionmind.tasks.viewing.towers import Towers
from connectionmind.tasks.viewing.vocabulary import HISTORY_LENGTH, ItemVocabulary
from connectionmind.training.stage_settings import ViewingSettings

Network = TypeVar("Network", bound=InnerProductNetwork)

USUAL_OUTING_GAP = 6 * HOUR
LEAST_SHARE_FOLLOWED = 0.3
"""In a slow log, an outing's gap is lengthened until it takes in this share of all the gaps."""
CUTOFF_QUANTILES = (0.25, 0.4, 0.55, 0.7, 0.85)
"""They cut the cases into stretches of time, each of which is seen from the log before it.

The last stretch is for validation.
"""
FEWEST_CASES = 50


class Cases(NamedTuple):
    """`times` is when the user went on from the trigger to the target."""

    users: Array
    triggers: Array
    targets: Array
    times: Array


class RankingCase(NamedTuple):
    """One case's candidates, and the request that they are ranked for."""

    candidates: Candidates
    history: Array
    trigger: int
    time: float


def require_sequences(dataset: Dataset) -> None:
    if not dataset.has_times:
        raise DataError(
            "the viewing stage learns which item follows which, "
            "so the interactions need a time column"
        )
    likings = dataset.interactions.filter(pl.col("strength") > 0).drop_nulls("time")
    in_order = likings.sort("time", maintain_order=True)
    previous_item = pl.col("item").shift().over("user")
    count = in_order.select((pl.col("item") != previous_item).sum()).item()
    if count < FEWEST_CASES:
        raise DataError(
            "too little data for the viewing stage: "
            f"only {count} times does a user go on to another item"
        )


class ViewingTraining:
    """`cascade` runs the steps in order. The benchmark also runs them for other networks.

    A case is known by the row of `visits` that holds its trigger. The next row holds its target.
    """

    def __init__(
        self, dataset: Dataset, graph: Graph, settings: ViewingSettings, seed: int
    ) -> None:
        require_sequences(dataset)
        self.dataset = dataset
        self.graph = graph
        self.settings = settings
        self.seed = seed
        self.visits = Visits.of(dataset, graph)
        self.vocabulary = ItemVocabulary.of(dataset, graph)
        self._random = np.random.default_rng(seed)

        self.within = _longest_outing_gap(self.visits)
        self._case_rows = self.visits.followed(self.within)
        self._case_times = self.visits.times[self._case_rows + 1]
        self.cutoffs = _cutoffs(self._case_times, log_end=self.visits.times.max())
        if len(self._case_rows) < FEWEST_CASES or len(self.cutoffs) < 2:
            raise DataError(
                "too little data for the viewing stage: "
                "it takes users who go on to other items, over time"
            )

        validation_rows = self._sample_rows(self.cutoffs[-1], math.inf, settings.validation_cases)
        self.validation = self._cases(validation_rows)
        self._before_validation = self.visits.before(self.cutoffs[-1])
        self.validation_scores: dict[str, float] = {}
        self.report: dict[str, Any] = {
            "cases": len(self._case_rows),
            "validation_ndcg@10": self.validation_scores,
        }

    def cascade(self, deadline: float = math.inf) -> Cascade:
        recall = self.network("CIDM", self._new_recall, deadline=share_of(deadline, 0.3))
        prerank = self.network("three towers", self._new_prerank, deadline=share_of(deadline, 0.2))
        self._make_ranking_lists(share_of(deadline, 0.6))
        rank = self.ranker("DTIN", with_trigger=True, deadline=deadline)
        self.report["learned"] = self._validation_lists.is_beaten_by(self.validation_scores["DTIN"])
        habits = Habits(self.visits, self.vocabulary, self.within)
        return Cascade(habits, recall, prerank, rank)

    def _new_recall(self) -> Cidm:
        return Cidm(self.vocabulary, self.settings.additions)

    def _new_prerank(self) -> Towers:
        return Towers(self.vocabulary)

    def network(
        self,
        name: str,
        new: Callable[[], Network],
        until: float | None = None,
        deadline: float = math.inf,
    ) -> Network:
        """A recall or pre-rank network, trained on the cases before `until`.

        By default it learns from all but the validation cases, and then briefly from the latest.
        """
        settings = self.settings
        end = self.cutoffs[-1] if until is None else until
        rows = self._sample_rows(-math.inf, end, settings.recall_cases)
        training = self._training_requests(rows)
        known = self._before_validation
        histories = [known.items[known.rows_of(user)] for user in self.validation.users]
        validation = self._labelled(histories, self.validation)

        torch.manual_seed(self.seed)
        network = new()
        steps = step_count(
            settings.recall_epochs, len(rows), inner_product.BATCH_SIZE, settings.fewest_steps
        )
        self.validation_scores[name] = fit_network(
            name, network, training, validation, steps, self.seed, share_of(deadline, 0.9)
        )
        if until is None:
            # Without this, the items that are newest in the log would never be recalled.
            latest_rows = self._sample_rows(self.cutoffs[-2], math.inf, settings.recall_cases)
            catch_up(name, network, self._training_requests(latest_rows), self.seed, deadline)
        return network

    def _make_ranking_lists(self, deadline: float) -> None:
        """No count and no recall network has seen the case whose list it helps to make."""
        recall = self.network(
            "early CIDM", self._new_recall, until=self.cutoffs[0], deadline=share_of(deadline, 0.3)
        )
        validation = self._ranking_cases(
            self.cutoffs[-1], self.validation, recall, 0, share_of(deadline, 0.2)
        )

        stretches = list(pairwise(self.cutoffs))
        per_stretch = math.ceil(self.settings.ranking_cases / len(stretches))
        training = []
        for number, (start, end) in enumerate(stretches):
            cases = self._cases(self._sample_rows(start, end, per_stretch))
            own_deadline = share_of(deadline, 1 / (len(stretches) - number))
            training += self._ranking_cases(start, cases, recall, SHARE_WITHOUT_TIME, own_deadline)

        # The ranker can learn only from a list that holds its target.
        training = [case for case in training if case.candidates.wanted[0] in case.candidates.items]
        if not training:
            raise DataError(
                "too little data for the viewing stage: "
                "no later visit could be recalled from earlier ones"
            )
        self._training_lists = self._stacked(training)
        self._validation_lists = self._stacked(validation)

    def ranker(self, name: str, with_trigger: bool, deadline: float = math.inf) -> Dtin:
        """Trained on the lists that `cascade` makes."""
        settings = self.settings
        training = self._training_lists
        torch.manual_seed(self.seed)
        ranker = Dtin(self.vocabulary, with_trigger)
        ranker.standardise.fit(training)
        steps = step_count(
            settings.ranking_epochs, len(training), lists.BATCH_SIZE, settings.fewest_steps
        )
        self.validation_scores[name] = fit_ranker(
            name, ranker, training, self._validation_lists, steps, self.seed, deadline
        )
        return ranker

    def test_lists(self, cases: Cases, recall: Cidm) -> CandidateLists:
        """For cases that come after the whole log."""
        after_the_log = int(self.visits.times.max()) + 1
        return self._stacked(self._ranking_cases(after_the_log, cases, recall, 0, math.inf))

    def _ranking_cases(
        self, cutoff: int, cases: Cases, recall: Cidm, share_without_time: float, deadline: float
    ) -> list[RankingCase]:
        """The cases' candidates and features, from the log before the cutoff."""
        log.info(
            "Viewing: candidates for %s cases, from the log before them", f"{len(cases.users):,}"
        )
        semantic = self.graph.semantic_edges()
        graph = build_graph(self.dataset, cutoff, nodes_of=self.dataset, semantic=semantic)
        known = self.visits.before(cutoff)
        habits = Habits(known, self.vocabulary, self.within)
        history_of = {user: known.history(graph, user) for user in set(cases.users.tolist())}

        has_no_time = self._random.random(len(cases.times)) < share_without_time
        times = np.where(has_no_time, np.nan, cases.times)
        histories = [history_of[user].items for user in cases.users]
        requests = self.vocabulary.requests(histories, cases.triggers, times)
        recalled = self.vocabulary.items(recall.top(requests, RECALLED))  # [cases, RECALLED]

        rows = zip(cases.users, cases.triggers, cases.targets, times, recalled, strict=True)
        found = []
        for user, trigger, target, time, by_recall in track(rows, "cases", len(times)):
            history = history_of[user]
            by_graph = graph_candidates(graph, history, trigger)
            items, _ = relabel(np.concatenate([by_graph, by_recall]))
            # In a small catalogue, even the padding slot is recalled.
            items = items[(items != trigger) & (items >= self.vocabulary.first_item)]
            features = habits.describe(graph, history, trigger, time, items).astype(np.float16)
            candidates = Candidates(items, features, wanted=np.array([target]))
            found.append(RankingCase(candidates, history.items, trigger, time))
            if len(found) >= FEWEST_CASES and is_past(deadline):
                break
        return found

    def _stacked(self, cases: Sequence[RankingCase]) -> CandidateLists:
        candidates, histories, triggers, times = zip(*cases, strict=True)
        requests = self.vocabulary.requests(histories, np.array(triggers), np.array(times))
        return CandidateLists.of(candidates, requests)

    def _sample_rows(self, start: float, end: float, most: int) -> Array:
        """Cases from this stretch of time, in a random order."""
        in_stretch = (self._case_times >= start) & (self._case_times < end)
        return self._random.permutation(self._case_rows[in_stretch])[:most]

    def _cases(self, rows: Array) -> Cases:
        visits = self.visits
        return Cases(
            users=visits.users[rows],
            triggers=visits.items[rows],
            targets=visits.items[rows + 1],
            times=visits.times[rows + 1].astype(float),
        )

    def _training_requests(self, rows: Array) -> LabelledRequests:
        """Each one's history is the user's visits before its trigger."""
        visits = self.visits
        users_first_rows = np.searchsorted(visits.users, visits.users[rows])
        starts = np.maximum(users_first_rows, rows - HISTORY_LENGTH)
        histories = [visits.items[start:row] for start, row in zip(starts, rows, strict=True)]
        return self._labelled(histories, self._cases(rows))

    def _labelled(self, histories: Sequence[Array], cases: Cases) -> LabelledRequests:
        requests = self.vocabulary.requests(histories, cases.triggers, cases.times)
        targets = torch.from_numpy(self.vocabulary.slots(cases.targets))
        return LabelledRequests(requests, targets)


def _longest_outing_gap(visits: Visits) -> float:
    """The most milliseconds from one visit to the next, for the two to make a case."""
    gaps = np.diff(visits.times)[visits.followed(math.inf)]
    gap_of_this_log = np.quantile(gaps, LEAST_SHARE_FOLLOWED) if len(gaps) else 0
    return float(max(USUAL_OUTING_GAP, gap_of_this_log))


def _cutoffs(case_times: Array, log_end: int) -> list[int]:
    # A cutoff with no case before it would leave nothing to learn from.
    later = case_times[case_times > case_times.min(initial=log_end)]
    if not len(later):
        return []
    return np.unique(np.quantile(later, CUTOFF_QUANTILES, method="nearest")).tolist()
