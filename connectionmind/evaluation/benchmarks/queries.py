"""The query stage against exact match and the untuned encoder, and the three ways of injecting its features."""

import copy
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from connectionmind.answers.options import Restrictions
from connectionmind.evaluation.audit import Audit
from connectionmind.evaluation.benchmarks.stage import (
    SEED,
    Results,
    StageBenchmark,
    path_figures,
    timed,
)
from connectionmind.policies import play
from connectionmind.recommender import Recommender
from connectionmind.students.guided import unguided
from connectionmind.support.arrays import strongest
from connectionmind.support.compiled import Array
from connectionmind.support.metrics import mean_metrics, ndcg
from connectionmind.tasks.lists import CandidateLists, scores_of
from connectionmind.tasks.query.encoder import Encoder
from connectionmind.tasks.query.matching import Matching, understand
from connectionmind.tasks.query.ranker import INJECTIONS
from connectionmind.tasks.query.search import Search
from connectionmind.tasks.query.texts import normalised
from connectionmind.tasks.query.training import QueryTraining
from connectionmind.training.rebuilding import attach
from connectionmind.training.stages import Trained

RARE_BELOW = 5


def run(benchmark: StageBenchmark) -> Results:
    table, model = benchmark.cases("user", "query", "item"), benchmark.model
    graph = model.environment.graph
    nodes = graph.nodes
    wanted = defaultdict(set)
    for user, query, item in table.iter_rows():
        wanted[nodes.number(f"user:{user}"), normalised(query)].add(
            nodes.find(f"item:{item}") or item
        )
    texts = sorted({query for _, query in wanted})

    started = time.monotonic()
    training = QueryTraining(model, benchmark.settings.query, SEED)
    encoder = training.encoder()
    lists = training.ranking_lists(encoder)
    search = training.assemble(encoder, training.ranker(benchmark.settings.query.injection, *lists))
    minutes, report = (time.monotonic() - started) / 60, copy.deepcopy(training.report)
    uses, validation = (
        Counter(choice.query for choice in training.choices),
        training.report["validation_ndcg@10"],
    )
    results: Results = {"training": {"minutes": minutes, **report}}

    def record(name: str, tops: Sequence[Array], **more: Any) -> None:
        rows = []
        for items, top in zip(wanted.values(), tops, strict=True):
            hits = [item in items for item in top.tolist()]
            rows.append(
                {
                    "ndcg@10": float(ndcg(hits, len(items))),
                    "ndcg@5": float(ndcg(hits, len(items), 5)),
                    "wrong first": hits[:1] != [True],
                }
            )
        rare = [
            row for row, (_, query) in zip(rows, wanted, strict=True) if uses[query] < RARE_BELOW
        ]
        of_rare = (
            {f"rare {key}": value for key, value in mean_metrics(rare).items()} if rare else {}
        )
        results[name] = {**mean_metrics(rows), **of_rare, **more}

    def unmet(user: int, items: Array) -> Array:
        return items[~np.isin(items, graph.seen_items(user))][:10]

    def compare(
        label: str,
        stage: Search,
        injections: Sequence[Any],
        fitted: tuple[CandidateLists, CandidateLists],
    ) -> None:
        index, vectors = stage.index, stage.encoder.encode(texts, "query")
        queries = {
            text: understand(index, graph, text, vector)
            for text, vector in zip(texts, vectors, strict=True)
        }
        record(
            f"{label}, cosine alone",
            [unmet(user, queries[query].nearest) for user, query in wanted],
        )
        student = unguided(model.student)
        environment = model.environment.having(ranker=student)
        walks = {
            user: play(student, [environment.reset(user)])[0]
            for user in {user for user, _ in wanted}
        }
        matchings = (Matching(walks[user], index, Restrictions()) for user, _ in wanted)
        test = CandidateLists.of(
            [
                each.candidates(queries[query])
                for each, (_, query) in zip(matchings, wanted, strict=True)
            ]
        )
        for injection in injections:
            tops = test.best(scores_of(training.ranker(injection, *fitted), test), 10).items.numpy()
            record(
                f"{label}, {injection}",
                list(tops),
                validation=validation[f"query ranker, {injection}"],
            )

    exact = {text: search.index.chosen_for(text) for text in texts}
    ordered = {
        text: items[strongest(counts, len(counts))] for text, (items, counts) in exact.items()
    }
    filled = [
        unmet(
            user,
            np.concatenate(
                [ordered[query], graph.popular[:100][~np.isin(graph.popular[:100], ordered[query])]]
            ),
        )
        for user, query in wanted
    ]
    record(
        "exact match",
        filled,
        cases=len(wanted),
        rare_cases=sum(uses[query] < RARE_BELOW for _, query in wanted),
    )
    compare("tuned encoder" if report["tuned"] else "untuned encoder", search, INJECTIONS, lists)
    settings, untuned = (
        benchmark.settings.query,
        Encoder.pretrained(benchmark.settings.query.encoder),
    )
    other_pooling = "tuned without markers" if settings.markers else "tuned with markers"
    others = {"untuned encoder": untuned} if report["tuned"] else {}
    others[other_pooling], results["training"][other_pooling] = training.tuned(
        untuned, replace(settings, markers=not settings.markers)
    )
    for label, other in others.items():
        compare(
            label,
            training.assemble(other, search.ranker),
            [settings.injection],
            training.ranking_lists(other),
        )

    attach(model, "query", Trained(search, report))
    recommender, audit = Recommender(model), Audit(benchmark.dataset, with_encoder=True)
    requests = [(graph.nodes.own_id(user), query) for user, query in wanted]
    # A search finds the user's own items too, and only new ones are held out.
    own = {
        user: list(map(nodes.own_id, graph.seen_items(nodes.number(f"user:{user}")).tolist()))
        for user, _ in requests
    }
    answers, latency = timed(
        lambda case: recommender.recommend(case[0], query=case[1], exclude=own[case[0]]), requests
    )
    verdicts = (
        [audit.is_true(str(answer.user), entry.item, path, searched=True) for path in entry.paths]
        for answer in answers
        for entry in answer
    )
    tops = [
        np.array([nodes.number(f"item:{entry.item}") for entry in answer]) for answer in answers
    ]
    record("through recommend", tops, **latency, **path_figures(verdicts))
    recommender.save(benchmark.out / "query-model")
    return results
