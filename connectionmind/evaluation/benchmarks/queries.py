"""The query stage beside exact match, other encoders and each injection of its features."""

import copy
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from connectionmind.answers.options import Restrictions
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
from connectionmind.policies import play
from connectionmind.recommender import Recommender
from connectionmind.students.guided import unguided
from connectionmind.support.arrays import strongest
from connectionmind.support.compiled import Array
from connectionmind.support.metrics import mean_metrics, ndcg
from connectionmind.tasks.lists import CandidateLists, scores_of
from connectionmind.tasks.query.candidates import CandidateFinder, understand
from connectionmind.tasks.query.encoder import Encoder
from connectionmind.tasks.query.index import Index
from connectionmind.tasks.query.ranker import INJECTIONS
from connectionmind.tasks.query.search import Search
from connectionmind.tasks.query.texts import normalised
from connectionmind.tasks.query.training import QueryTraining, ranker_name
from connectionmind.training.rebuilding import attach
from connectionmind.training.stage_settings import Injection
from connectionmind.training.stages import Trained

RARE_BELOW = 5
"""A query is rare if the training log has fewer choices for it."""
POPULAR_ITEMS_READ = 100

HeldOutSearches = dict[tuple[int, str], set[int | str]]
"""The items wanted for each user and query. One that the graph lacks stays an id, and is missed."""


def run(benchmark: StageBenchmark) -> Results:
    table = benchmark.cases("user", "query", "item")
    model = benchmark.model
    settings = benchmark.settings.query
    searches = _held_out_searches(table, model.environment.graph)

    started = time.monotonic()
    training = QueryTraining(model, settings, SEED)
    encoder = training.encoder()
    ranking_lists = training.ranking_lists(encoder)
    ranker = training.ranker(settings.injection, *ranking_lists)
    search = training.assemble(encoder, ranker)
    minutes = (time.monotonic() - started) / 60
    # The variants below write to the training's report too.
    report = copy.deepcopy(training.report)

    comparison = QueryComparison(benchmark, training, searches)
    results = comparison.results
    results["training"] = {"minutes": minutes, **report}
    comparison.add_exact_match(search.index)
    label = "tuned encoder" if report["tuned"] else "untuned encoder"
    comparison.add_encoder(label, search, INJECTIONS, ranking_lists)

    untuned = Encoder.pretrained(settings.encoder)
    other_encoders = {"untuned encoder": untuned} if report["tuned"] else {}
    other_pooling = "tuned without markers" if settings.markers else "tuned with markers"
    retuned, score = training.tuned(untuned, replace(settings, markers=not settings.markers))
    other_encoders[other_pooling] = retuned
    results["training"][other_pooling] = score
    for label, other in other_encoders.items():
        other_search = training.assemble(other, ranker)
        other_lists = training.ranking_lists(other)
        comparison.add_encoder(label, other_search, [settings.injection], other_lists)

    attach(model, "query", Trained(search, report))
    recommender = Recommender(model)
    comparison.add_recommend(recommender)
    recommender.save(benchmark.out / "query-model")
    return results


def _held_out_searches(table: pl.DataFrame, graph: Graph) -> HeldOutSearches:
    searches: HeldOutSearches = defaultdict(set)
    for user, query, item in table.iter_rows():
        search = (graph.nodes.number(f"user:{user}"), normalised(query))
        searches[search].add(graph.nodes.find(f"item:{item}") or item)
    return searches


class QueryComparison:
    """Scores one contender after another on the same held-out searches."""

    def __init__(
        self, benchmark: StageBenchmark, training: QueryTraining, searches: HeldOutSearches
    ) -> None:
        self._benchmark = benchmark
        self._training = training
        self._graph = training.graph
        self._searches = searches
        self._texts = sorted({text for _, text in searches})
        uses = Counter(choice.query for choice in training.choices)
        self._is_rare = [uses[text] < RARE_BELOW for _, text in searches]
        self.results: Results = {}

    def add_exact_match(self, index: Index) -> None:
        """What was most often chosen for the same text, filled up with popular items."""
        popular = self._graph.popular[:POPULAR_ITEMS_READ]
        rankings = {}
        for text in self._texts:
            items, counts = index.chosen_for(text)
            chosen = items[strongest(counts, len(counts))]
            rankings[text] = np.concatenate([chosen, popular[~np.isin(popular, chosen)]])
        tops = [self._first_new(user, rankings[text]) for user, text in self._searches]
        self._record("exact match", tops, cases=len(tops), rare_cases=sum(self._is_rare))

    def add_encoder(
        self,
        label: str,
        search: Search,
        injections: Sequence[Injection],
        ranking_lists: tuple[CandidateLists, CandidateLists],
    ) -> None:
        """Its cosine alone, and then a ranker for each injection, trained on these lists."""
        vectors = search.encoder.encode(self._texts, "query")
        queries = {
            text: understand(search.index, self._graph, text, vector)
            for text, vector in zip(self._texts, vectors, strict=True)
        }
        nearest = [self._first_new(user, queries[text].nearest) for user, text in self._searches]
        self._record(f"{label}, cosine alone", nearest)

        model = self._benchmark.model
        student = unguided(model.student)
        environment = model.environment.having(ranker=student)
        users = {user for user, _ in self._searches}
        walks = {user: play(student, [environment.reset(user)])[0] for user in users}
        candidates = []
        for user, text in self._searches:
            finder = CandidateFinder(walks[user], search.index, Restrictions())
            candidates.append(finder.candidates(queries[text]))
        test_lists = CandidateLists.of(candidates)

        for injection in injections:
            ranker = self._training.ranker(injection, *ranking_lists)
            tops = test_lists.best(scores_of(ranker, test_lists), 10).items.numpy()
            validation = self._training.validation_scores[ranker_name(injection)]
            self._record(f"{label}, {injection}", list(tops), validation=validation)

    def add_recommend(self, recommender: Recommender) -> None:
        """The public call, with its latency and an audit of its paths."""
        nodes = self._graph.nodes
        requests = [(nodes.own_id(user), text) for user, text in self._searches]
        # A search finds the user's own items too, and only new ones are held out.
        seen_by = {}
        for user, _ in self._searches:
            seen = self._graph.seen_items(user).tolist()
            seen_by[nodes.own_id(user)] = [nodes.own_id(item) for item in seen]

        def answer_to(request: tuple[str, str]) -> Answer:
            user, text = request
            return recommender.recommend(user, query=text, exclude=seen_by[user])

        audit = Audit(self._benchmark.dataset, with_encoder=True)
        answers, latency = timed(answer_to, requests)
        tops = []
        verdicts = []
        for answer in answers:
            tops.append(np.array([nodes.number(f"item:{entry.item}") for entry in answer]))
            asker = str(answer.user)
            for entry in answer:
                verdicts.append(
                    [audit.is_true(asker, entry.item, path, searched=True) for path in entry.paths]
                )
        self._record("through recommend", tops, **latency, **path_figures(verdicts))

    def _first_new(self, user: int, items: Array) -> Array:
        is_new = ~np.isin(items, self._graph.seen_items(user))
        return items[is_new][:10]

    def _record(self, name: str, tops: Sequence[Array], **more: float) -> None:
        """`tops` has the contender's best items for each search."""
        rows = []
        for wanted, top in zip(self._searches.values(), tops, strict=True):
            hits = [item in wanted for item in top.tolist()]
            row = {
                "ndcg@10": float(ndcg(hits, len(wanted))),
                "ndcg@5": float(ndcg(hits, len(wanted), 5)),
                "wrong first": not any(hits[:1]),
            }
            rows.append(row)

        figures = mean_metrics(rows)
        rare_rows = [row for row, is_rare in zip(rows, self._is_rare, strict=True) if is_rare]
        if rare_rows:
            for metric, value in mean_metrics(rare_rows).items():
                figures[f"rare {metric}"] = value
        self.results[name] = figures | more
