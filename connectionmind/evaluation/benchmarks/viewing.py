"""Each network of the viewing cascade with and without the trigger, beside three counting rules."""

import time
from collections import defaultdict
from datetime import UTC, datetime
from functools import partial

import numpy as np
import polars as pl
import torch
from scipy.sparse import csr_matrix

from connectionmind.answers.results import Answer
from connectionmind.evaluation.audit import Audit
from connectionmind.evaluation.benchmarks.stage import (
    SEED,
    Results,
    StageBenchmark,
    path_figures,
    timed,
)
from connectionmind.graphs.graph import Graph
from connectionmind.recommender import Recommender
from connectionmind.support.arrays import strongest
from connectionmind.support.compiled import Array
from connectionmind.support.metrics import ndcg
from connectionmind.tasks.lists import scores_of
from connectionmind.tasks.viewing.cascade import PRERANKED, Cascade
from connectionmind.tasks.viewing.cidm import ADDITIONS, Cidm
from connectionmind.tasks.viewing.towers import Towers
from connectionmind.tasks.viewing.training import Cases, ViewingTraining
from connectionmind.training.rebuilding import attach
from connectionmind.training.stages import Trained

PADDING = -1
UNKNOWN_NODE = -2
"""It differs from the padding, so that a short list never hits a target that the graph lacks."""

TopTens = dict[str, Array]
"""For each contender, [cases, 10] graph numbers."""


def run(benchmark: StageBenchmark) -> Results:
    table = benchmark.cases("user", "time", "viewing", "item")
    model = benchmark.model
    graph = model.environment.graph
    table = table.filter([f"item:{item}" in graph.nodes for item in table["viewing"]])
    cases = Cases(
        users=_numbers(graph, "user", table["user"]),
        triggers=_numbers(graph, "item", table["viewing"]),
        targets=_numbers(graph, "item", table["item"]),
        times=table["time"].to_numpy().astype(float),
    )

    started = time.monotonic()
    training = ViewingTraining(benchmark.dataset, graph, benchmark.settings.viewing, SEED)
    cascade = training.cascade()
    minutes = (time.monotonic() - started) / 60

    results: Results = {}
    tops = _by_counting_rules(training, cases) | _by_networks(training, cascade, cases)
    for name, top in tops.items():
        results[name] = _accuracy(training, top, cases.targets)
        if name in training.validation_scores:
            results[name]["validation"] = training.validation_scores[name]

    attach(model, "viewing", Trained(cascade, training.report))
    recommender = Recommender(model)
    top, figures = _by_recommend(recommender, Audit(benchmark.dataset), graph, table)
    results["cascade, through recommend"] = {
        **_accuracy(training, top, cases.targets),
        "cases": len(top),
        **figures,
        "minutes": minutes,
    }
    recommender.save(benchmark.out / "viewing-model")
    return results


def _numbers(graph: Graph, kind: str, ids: pl.Series) -> Array:
    nodes = [graph.nodes.find(f"{kind}:{own_id}") for own_id in ids]
    return np.array([UNKNOWN_NODE if node is None else node for node in nodes], np.int32)


def _accuracy(training: ViewingTraining, top: Array, targets: Array) -> dict[str, float]:
    hits = top == targets[:, None]  # [cases, 10]
    leaves = training.vocabulary.leaf[training.vocabulary.slots(top)]  # 0 is no category
    category_counts = [len(set(row) - {0}) for row in leaves.tolist()]
    return {
        "ndcg@10": float(ndcg(hits, 1).mean()),
        "hit@10": float(hits.any(axis=1).mean()),
        "categories in the top 10": float(np.mean(category_counts)),
    }


def _by_counting_rules(training: ViewingTraining, cases: Cases) -> TopTens:
    visits = training.visits
    vocabulary = training.vocabulary
    size = len(vocabulary)
    slots = vocabulary.slots(visits.items)
    departures = visits.followed(training.within)
    transitions = (slots[departures], slots[departures + 1])
    onward = csr_matrix((np.ones(len(departures)), transitions), (size, size))
    either_way = (onward + onward.T).tocsr()
    items = vocabulary.items(np.arange(1, size))

    tops = defaultdict(list)
    trigger_slots = vocabulary.slots(cases.triggers)
    for user, trigger, slot in zip(cases.users, cases.triggers, trigger_slots, strict=True):
        # Each of these is [items], and leaves out slot 0.
        own_visits = np.bincount(slots[visits.rows_of(user)], minlength=size)[1:]
        from_trigger = onward[slot].toarray()[0, 1:]
        with_trigger = either_way[slot].toarray()[0, 1:]
        km = np.nan_to_num(training.graph.kilometres(trigger, items))
        combined = (own_visits + 0.1) * (with_trigger + 0.1) / np.sqrt(km + 0.3)
        rules = {
            "own visits": own_visits,
            "transitions": from_trigger,
            "visits, transitions and distance": combined,
        }
        for name, scores in rules.items():
            without_trigger = np.where(items == trigger, -1, scores)
            tops[name].append(items[strongest(without_trigger, 10)])
    return {name: np.stack(rows) for name, rows in tops.items()}


def _by_networks(training: ViewingTraining, cascade: Cascade, cases: Cases) -> TopTens:
    """The cascade's own networks, and variants of them that are trained here."""
    vocabulary = training.vocabulary
    lists = training.test_lists(cases, cascade.recall)
    tops = {}

    # The recall networks choose among all the items.
    variants = {"plain sequence model": (), "CIDM": None, "CIDM with every addition": ADDITIONS}
    for name, additions in variants.items():
        if additions is None:
            recall = cascade.recall
        else:
            recall = training.network(name, partial(Cidm, vocabulary, additions))
        tops[name] = vocabulary.items(recall.top(lists.request, 10))

    # The pre-rank networks choose among the candidates.
    slots = torch.from_numpy(vocabulary.slots(lists.items.numpy()))
    two_towers = training.network("two towers", partial(Towers, vocabulary, with_trigger=False))
    for name, towers in (("two towers", two_towers), ("three towers", cascade.prerank)):
        scores = towers.scores(lists.request, slots)
        tops[name] = lists.best(scores, 10).items.numpy()

    # The rankers choose among those that the cascade's towers pass on.
    preranked = lists.best(cascade.prerank.scores(lists.request, slots), PRERANKED)
    din = training.ranker("DIN", with_trigger=False)
    for name, ranker in (("DIN", din), ("DTIN", cascade.rank)):
        scores = scores_of(ranker, preranked)
        tops[name] = preranked.best(scores, 10).items.numpy()
    return tops


def _by_recommend(
    recommender: Recommender, audit: Audit, graph: Graph, table: pl.DataFrame
) -> tuple[Array, dict[str, float]]:
    """The public call's [cases, 10] items, and the figures of its latency and its paths."""
    requests = [
        (user, viewing, datetime.fromtimestamp(milliseconds / 1000, UTC))
        for user, milliseconds, viewing, _ in table.iter_rows()
    ]

    def answer_to(request: tuple[str, str, datetime]) -> Answer:
        user, viewing, at = request
        return recommender.recommend(user, viewing=viewing, at=at)

    answers, latency = timed(answer_to, requests)
    tops = []
    verdicts = []
    for (user, viewing, _), answer in zip(requests, answers, strict=True):
        items = [graph.nodes.number(f"item:{entry.item}") for entry in answer]
        tops.append((items + [PADDING] * 10)[:10])
        for entry in answer:
            verdicts.append(
                [audit.is_true(user, entry.item, path, viewing=viewing) for path in entry.paths]
            )
    return np.array(tops), latency | path_figures(verdicts)
