"""Each stage of the viewing cascade beside its trigger-free parent, and the whole beside three counting rules."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_matrix

from connectionmind.evaluation.audit import Audit
from connectionmind.evaluation.benchmarks.stage import (
    SEED,
    Results,
    StageBenchmark,
    path_figures,
    timed,
)
from connectionmind.recommender import Recommender
from connectionmind.support.arrays import strongest
from connectionmind.support.compiled import Array
from connectionmind.support.metrics import ndcg
from connectionmind.tasks.lists import scores_of
from connectionmind.tasks.viewing.cascade import PRERANKED
from connectionmind.tasks.viewing.cidm import ADDITIONS, Cidm
from connectionmind.tasks.viewing.towers import Towers
from connectionmind.tasks.viewing.training import Cases, ViewingTraining
from connectionmind.training.rebuilding import attach
from connectionmind.training.stages import Trained


def run(benchmark: StageBenchmark) -> Results:
    table, model = benchmark.cases("user", "time", "viewing", "item"), benchmark.model
    graph = model.environment.graph
    table = table.filter([f"item:{item}" in graph.nodes for item in table["viewing"]])
    columns = (("user", "user"), ("item", "viewing"), ("item", "item"))
    users, triggers, targets = (
        np.array(
            [
                -2 if (node := graph.nodes.find(f"{kind}:{each}")) is None else node
                for each in table[column]
            ],
            np.int32,
        )
        for kind, column in columns
    )
    cases = Cases(users, triggers, targets, table["time"].to_numpy().astype(float))

    started = time.monotonic()
    training = ViewingTraining(benchmark.dataset, graph, benchmark.settings.viewing, SEED)
    cascade, catalogue = training.cascade(), training.catalogue
    minutes = (time.monotonic() - started) / 60
    results: Results = {}

    def record(name: str, top: Array, **more: Any) -> None:
        hits, validation = top == targets[:, None], training.report["validation_ndcg@10"].get(name)
        categories = [len(set(row) - {0}) for row in catalogue.leaf[catalogue.slots(top)].tolist()]
        results[name] = {
            "ndcg@10": float(ndcg(hits, 1).mean()),
            "hit@10": float(hits.any(axis=1).mean()),
            "categories in the top 10": float(np.mean(categories)),
            **({} if validation is None else {"validation": validation}),
            **more,
        }

    for name, top in _counting_rules(training, cases):
        record(name, top)
    lists = training.test_lists(cases, cascade.recall)
    own = benchmark.settings.viewing.additions
    variants = {"plain sequence model": (), "CIDM": own, "CIDM with every addition": ADDITIONS}
    for name, additions in variants.items():
        recall = (
            cascade.recall
            if name == "CIDM"
            else training.matcher(name, partial(Cidm, catalogue, additions))
        )
        record(name, catalogue.items(recall.top(lists.request, 10)))
    slots = torch.from_numpy(catalogue.slots(lists.items.numpy()))
    two_towers = training.matcher("two towers", partial(Towers, catalogue, with_trigger=False))
    for name, towers in (("two towers", two_towers), ("three towers", cascade.prerank)):
        record(name, lists.best(towers.scores(lists.request, slots), 10).items.numpy())
    lists = lists.best(cascade.prerank.scores(lists.request, slots), PRERANKED)
    for name, ranker in (
        ("DIN", training.ranker("DIN", with_trigger=False)),
        ("DTIN", cascade.rank),
    ):
        record(name, lists.best(scores_of(ranker, lists), 10).items.numpy())

    attach(model, "viewing", Trained(cascade, training.report))
    recommender, audit = Recommender(model), Audit(benchmark.dataset)
    requests = [
        (user, viewing, datetime.fromtimestamp(at / 1000, UTC))
        for user, at, viewing, _ in table.iter_rows()
    ]
    answers, latency = timed(
        lambda case: recommender.recommend(case[0], viewing=case[1], at=case[2]), requests
    )
    verdicts = (
        [audit.is_true(user, entry.item, path, viewing=viewing) for path in entry.paths]
        for (user, viewing, _), answer in zip(requests, answers, strict=True)
        for entry in answer
    )
    top = np.array(
        [
            ([graph.nodes.number(f"item:{entry.item}") for entry in answer] + [-1] * 10)[:10]
            for answer in answers
        ]
    )
    record(
        "cascade, through recommend",
        top,
        cases=len(top),
        **latency,
        **path_figures(verdicts),
        minutes=minutes,
    )
    recommender.save(benchmark.out / "viewing-model")
    return results


def _counting_rules(training: ViewingTraining, cases: Cases) -> Iterator[tuple[str, Array]]:
    visits, catalogue, graph = training.visits, training.catalogue, training.graph
    slots, rows, size = (
        catalogue.slots(visits.items),
        visits.followed(training.within),
        len(catalogue),
    )
    onward = csr_matrix((np.ones(len(rows)), (slots[rows], slots[rows + 1])), (size, size))
    either, items = (onward + onward.T).tocsr(), catalogue.items(np.arange(1, size))
    tops = []
    for user, trigger, slot in zip(
        cases.users, cases.triggers, catalogue.slots(cases.triggers), strict=True
    ):
        own = np.bincount(slots[visits.rows_of(user)], minlength=size)[1:]
        km = np.nan_to_num(graph.kilometres(trigger, items))
        rules = (
            own,
            onward[slot].toarray()[0, 1:],
            (own + 0.1) * (either[slot].toarray()[0, 1:] + 0.1) / np.sqrt(km + 0.3),
        )
        tops.append(
            [items[strongest(np.where(items == trigger, -1, scores), 10)] for scores in rules]
        )
    return zip(
        ("own visits", "transitions", "visits, transitions and distance"),
        np.stack(tops, axis=1),
        strict=True,
    )
