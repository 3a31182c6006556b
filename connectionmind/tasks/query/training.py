"""The query stage's training: part of the log is hidden from the encoder, and the ranker learns on that part."""

import copy
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import torch

from connectionmind.answers.options import Restrictions
from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.splits import split_per_user
from connectionmind.errors import DataError
from connectionmind.exploration.factors import Factors, FactorSettings
from connectionmind.exploration.terms import Terms
from connectionmind.graphs.building import build_graph
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind
from connectionmind.graphs.words import Words
from connectionmind.policies import play
from connectionmind.students.guided import unguided
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import is_past, share_of, step_count
from connectionmind.support.progress import log, track
from connectionmind.tasks.lists import BATCH_SIZE, CandidateLists, Candidates, fit_ranker
from connectionmind.tasks.query.coverage import coverage_report, coverage_text
from connectionmind.tasks.query.encoder import Encoder, Side
from connectionmind.tasks.query.index import Index, commonest_terms, numbered
from connectionmind.tasks.query.kinds import Kinds
from connectionmind.tasks.query.matching import Matching, understand
from connectionmind.tasks.query.ranker import QueryRanker
from connectionmind.tasks.query.search import Search, word_index
from connectionmind.tasks.query.texts import ItemTexts, query_log
from connectionmind.tasks.query.tuning import Choice, Retrieval, tune_encoder
from connectionmind.training.stage_settings import Injection, QuerySettings
from connectionmind.training.stages import Base

HIDDEN_SHARE, VALIDATION_SHARE = 0.25, 0.2
MINED_ITEMS, FEWEST_CHOICES = 6000, 40
BORROWED = 0.1
"""Other users' searches that a user is given, for each of their own.

People log only what suits their taste. From that alone the ranker would put a doubtful match that suits it above
the best ones.
"""
LEAST_SYNONYM_COSINE = 0.7
Wanted = dict[int, dict[str, list[int]]]
"""The items that each user chose for each of their queries."""


def require_query_log(dataset: Dataset) -> None:
    if (rows := query_log(dataset)[1].height) < FEWEST_CHOICES:
        raise DataError(
            f"the query stage needs {FEWEST_CHOICES} searches to learn from, and the data gives {rows}: "
            "add a queries table, or tags, categories or titles for the items"
        )
    if dataset.tags.is_empty() and not any(
        dataset.items[column].count() for column in ("title", "text", "category")
    ):
        raise DataError(
            "the query stage needs text for the items: titles, texts, categories or tags"
        )


class QueryTraining:
    def __init__(self, base: Base, settings: QuerySettings, seed: int) -> None:
        dataset, graph = base.dataset, base.environment.graph
        require_query_log(dataset)
        self.dataset, self.graph, self.settings, self.seed = dataset, graph, settings, seed
        self._random = np.random.default_rng(seed)
        source, searches = query_log(dataset)
        log.info("Queries: %s rows from %s", f"{searches.height:,}", source)
        # A search counts as a liking here, so that pairs known only from the query log are hidden too.
        met = pl.concat(
            [dataset.interactions, searches.select("user", "item", strength=1.0)], how="diagonal"
        )
        hidden = split_per_user(replace(dataset, interactions=met), 0, HIDDEN_SHARE, seed).test
        self._known = dataset.without(hidden)
        fold = build_graph(
            self._known, nodes_of=dataset, semantic=graph.semantic_edges(), codes_of=graph
        )
        factors = Factors.fit(fold, FactorSettings(**base.report["tuned"]["factors"]), seed)
        terms = Terms.of(fold, Words(dataset, fold.nodes).matrix)
        # The language model has read the hidden pairs, and so would give them away.
        self._student = unguided(base.student)
        self._environment = replace(
            base.environment, graph=fold, factors=factors, terms=terms, ranker=self._student
        )
        self.choices = numbered(searches, graph)
        self._known_choices, self._hidden_choices = (
            numbered(
                searches.join(hidden, on=["user", "item"], how=how, maintain_order="left"), graph
            )
            for how in ("anti", "semi")
        )
        users = self._random.permutation(sorted({choice.user for choice in self._hidden_choices}))
        if len(users) < 2 or not self._known_choices:
            raise DataError(
                "too little data for the query stage: it takes several users with searches or tags"
            )
        self._validators = set(users[: math.ceil(VALIDATION_SHARE * len(users))].tolist())
        self._texts = ItemTexts(self._known, graph)
        self._retrieval = Retrieval(
            [c for c in self._hidden_choices if c.user in self._validators],
            self._texts,
            self._random,
        )
        self._vectors: dict[tuple[Encoder, str, str], Array] = {}
        self.report: dict[str, Any] = {"log": source, "validation_ndcg@10": {}}

    def search(self, deadline: float = math.inf, encoder: Encoder | None = None) -> Search:
        """`encoder` is one that was tuned before."""
        encoder = encoder or self.encoder(share_of(deadline, 0.4))
        training, validation = self.ranking_lists(encoder, share_of(deadline, 0.5))
        ranker = self.ranker(self.settings.injection, training, validation, share_of(deadline, 0.5))
        self.report["learned"] = validation.is_beaten_by(
            self.report["validation_ndcg@10"][f"query ranker, {self.settings.injection}"]
        )
        return self.assemble(encoder, ranker)

    def encoder(self, deadline: float = math.inf) -> Encoder:
        """The tuned encoder, unless the untuned one validates better."""
        untuned, scores = (
            Encoder.pretrained(self.settings.encoder),
            self.report["validation_ndcg@10"],
        )
        scores["untuned encoder"] = self._retrieval.scores(untuned)[untuned.width]
        log.info("  untuned encoder: validation NDCG@10 %.4f", scores["untuned encoder"])
        encoder, steps = untuned, self.settings.encoder_steps
        if steps or (steps is None and not self.report["log"].endswith("of liked items")):
            tuned, scores["tuned encoder"] = self.tuned(untuned, self.settings, deadline)
            encoder = tuned if scores["tuned encoder"] >= scores["untuned encoder"] else untuned
        self.report |= {"tuned": encoder is not untuned, "width": encoder.width}
        return encoder

    def tuned(
        self, untuned: Encoder, settings: QuerySettings, deadline: float = math.inf
    ) -> tuple[Encoder, float]:
        """A tuned copy, and its validation NDCG@10."""
        # Items that somebody chose for something: the rest would be told apart by their thin text alone.
        chosen = sorted({choice.item for choice in self._known_choices})
        items = np.random.default_rng(self.seed).permutation(chosen)[:MINED_ITEMS].tolist()
        vectors = dict(
            zip(
                items,
                self._encoded(untuned, [self._texts.of(item) for item in items], "item"),
                strict=True,
            )
        )
        encoder = copy.deepcopy(untuned)
        return encoder, tune_encoder(
            encoder,
            self._known_choices,
            self._texts,
            vectors,
            self._retrieval,
            settings,
            self.seed,
            deadline,
        )

    def ranking_lists(
        self, encoder: Encoder, deadline: float = math.inf
    ) -> tuple[CandidateLists, CandidateLists]:
        """For training and for validation."""
        graph = self._environment.graph
        index = self._index(encoder, graph, self._known_choices, self._texts)
        wanted = self._hidden_searches()
        texts = sorted({query for own in wanted.values() for query in own})
        vectors = self._encoded(encoder, texts, "query")
        queries = {
            text: understand(index, graph, text, vector)
            for text, vector in zip(texts, vectors, strict=True)
        }
        training: list[Candidates] = []
        validation: list[Candidates] = []
        lent = [
            case
            for user, own in wanted.items()
            if user not in self._validators
            for case in own.items()
        ]
        for user, own in track(wanted.items(), "users' queries", len(wanted)):
            (walk,) = play(self._student, [self._environment.reset(user)])
            matching, cases = Matching(walk, index, Restrictions()), list(own.items())
            if user not in self._validators:
                borrowed = self._random.integers(
                    len(lent), size=self._random.poisson(BORROWED * len(cases))
                )
                cases += [lent[number] for number in borrowed]
            for text, items in cases:
                found = matching.candidates(queries[text])
                found = Candidates(found.items, found.features.astype(np.float16), np.array(items))
                if user in self._validators:
                    validation.append(found)
                elif np.isin(items, found.items).any():
                    training.append(found)
            if training and validation and is_past(deadline):
                break
        if not training or not validation:
            raise DataError(
                "too little data for the query stage: no hidden search could be answered from the others"
            )
        lists = CandidateLists.of(training)
        self.report["coverage"] = coverage_report(lists, vectors, index.vectors)
        log.info("%s", coverage_text(self.report["coverage"]))
        return lists, CandidateLists.of(validation)

    def ranker(
        self,
        injection: Injection,
        training: CandidateLists,
        validation: CandidateLists,
        deadline: float = math.inf,
    ) -> QueryRanker:
        torch.manual_seed(self.seed)
        ranker, name = QueryRanker(injection), f"query ranker, {injection}"
        ranker.fit_inputs(training)
        steps = step_count(
            self.settings.ranking_epochs, len(training), BATCH_SIZE, self.settings.fewest_steps
        )
        self.report["validation_ndcg@10"][name] = fit_ranker(
            name, ranker, training, validation, steps, self.seed, deadline
        )
        return ranker

    def assemble(self, encoder: Encoder, ranker: QueryRanker) -> Search:
        """The stage over all of the data."""
        index = self._index(encoder, self.graph, self.choices, ItemTexts(self.dataset, self.graph))
        sample = [
            self._hidden_choices[number]
            for number in self._random.permutation(len(self._hidden_choices))[:2000]
        ]
        queries = self._encoded(encoder, [choice.query for choice in sample], "query")
        cosines = (queries * index.vectors_of(np.array([choice.item for choice in sample]))).sum(
            axis=1
        )
        matching = float(np.median(cosines[cosines != 0])) if cosines.any() else 1.0
        terms = self._random.permutation(index.term_vectors)[:1000]
        between = np.append((terms @ terms.T)[np.triu_indices(len(terms), 1)], LEAST_SYNONYM_COSINE)
        synonym = max(
            float(np.quantile(between, 0.99, method="higher")) + 1e-4, LEAST_SYNONYM_COSINE
        )
        return Search(
            encoder,
            index,
            word_index(self.dataset, self.graph),
            Kinds(self.dataset, self.graph),
            ranker,
            matching,
            synonym,
        )

    def _hidden_searches(self) -> Wanted:
        """Of users in a random order, until there are enough."""
        wanted: Wanted = defaultdict(lambda: defaultdict(list))
        for user, query, item in self._hidden_choices:
            wanted[user][query].append(item)
        users = self._random.permutation(list(wanted)).tolist()
        enough = np.searchsorted(
            np.cumsum([len(wanted[user]) for user in users]), self.settings.ranking_cases
        )
        return {user: wanted[user] for user in users[: enough + 2]}

    def _index(
        self, encoder: Encoder, graph: Graph, choices: Sequence[Choice], texts: ItemTexts
    ) -> Index:
        vectors = self._encoded(
            encoder, [texts.of(item) for item in graph.of_kind(Kind.ITEM).tolist()], "item"
        )
        terms = commonest_terms(graph, choices)
        return Index(graph, choices, vectors, terms, self._encoded(encoder, terms, "query"))

    def _encoded(self, encoder: Encoder, texts: Sequence[str], side: Side) -> Array:
        """Most texts are the same with and without the hidden rows, and are encoded once."""
        new = [text for text in dict.fromkeys(texts) if (encoder, side, text) not in self._vectors]
        self._vectors |= {
            (encoder, side, text): row
            for text, row in zip(new, encoder.encode(new, side), strict=True)
        }
        return np.stack([self._vectors[encoder, side, text] for text in texts])
