"""Training the query stage.

Part of the query log is hidden from the encoder and from the counts, and the ranker learns on
that part. Some of its users are kept for validation.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import torch

from connectionmind.answers.options import Restrictions
from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.splits import split_per_user
from connectionmind.errors import DataError
from connectionmind.exploration import Environment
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
from connectionmind.tasks.query.candidates import CandidateFinder, Query, understand
from connectionmind.tasks.query.category_words import CategoryWords
from connectionmind.tasks.query.coverage import coverage_report, coverage_text
from connectionmind.tasks.query.encoder import Encoder, Side
from connectionmind.tasks.query.index import Choice, Index, choices_in, commonest_terms
from connectionmind.tasks.query.ranker import QueryRanker
from connectionmind.tasks.query.search import Search
from connectionmind.tasks.query.texts import ItemTexts, query_log
from connectionmind.tasks.query.tuning import Retrieval, tune_encoder
from connectionmind.tasks.query.words import WordIndex
from connectionmind.training.stage_settings import Injection, QuerySettings
from connectionmind.training.stages import Base

FEWEST_CHOICES = 40
HIDDEN_SHARE = 0.25
VALIDATION_SHARE = 0.2
"""Of the users who have hidden choices."""
ITEMS_FOR_HARD_NEGATIVES = 6000
BORROWED_PER_SEARCH = 0.1
"""Other users' searches that a user is given, for each of their own.

People log only what suits their taste. From that alone, the ranker would put a doubtful match
that suits the user above the best matches.
"""
CHOICES_SAMPLED = 2000
TERMS_SAMPLED = 1000
LEAST_SYNONYM_COSINE = 0.7

Searches = dict[int, dict[str, list[int]]]
"""The items that each user chose for each of their queries."""


def require_query_log(dataset: Dataset) -> None:
    _, searches = query_log(dataset)
    if searches.height < FEWEST_CHOICES:
        raise DataError(
            f"the query stage needs {FEWEST_CHOICES} searches to learn from, "
            f"and the data gives {searches.height}: "
            "add a queries table, or tags, categories or titles for the items"
        )
    is_described = any(dataset.items[column].count() for column in ("title", "text", "category"))
    if dataset.tags.is_empty() and not is_described:
        raise DataError(
            "the query stage needs text for the items: titles, texts, categories or tags"
        )


def ranker_name(injection: Injection) -> str:
    """Its name in the log and in the report."""
    return f"query ranker, {injection}"


class QueryTraining:
    """`search` runs the steps in order. The benchmark runs them one at a time, with variants."""

    def __init__(self, base: Base, settings: QuerySettings, seed: int) -> None:
        require_query_log(base.dataset)
        self.dataset = base.dataset
        self.graph = base.environment.graph
        self.settings = settings
        self.seed = seed
        self._random = np.random.default_rng(seed)

        source, searches = query_log(self.dataset)
        log.info("Queries: %s rows from %s", f"{searches.height:,}", source)
        hidden = _hidden_pairs(self.dataset, searches, seed)
        known = self.dataset.without(hidden)
        # The language model has read the hidden pairs, and so would give them away.
        self._student = unguided(base.student)
        self._fold = self._fold_environment(base, known)

        pair = ["user", "item"]
        known_rows = searches.join(hidden, on=pair, how="anti", maintain_order="left")
        hidden_rows = searches.join(hidden, on=pair, how="semi", maintain_order="left")
        self.choices = choices_in(searches, self.graph)
        self._known_choices = choices_in(known_rows, self.graph)
        self._hidden_choices = choices_in(hidden_rows, self.graph)

        users = self._random.permutation(sorted({choice.user for choice in self._hidden_choices}))
        if len(users) < 2 or not self._known_choices:
            raise DataError(
                "too little data for the query stage: it takes several users with searches or tags"
            )
        self._validation_users = set(users[: math.ceil(VALIDATION_SHARE * len(users))].tolist())
        validation_choices = [
            choice for choice in self._hidden_choices if choice.user in self._validation_users
        ]
        self._known_texts = ItemTexts(known, self.graph)
        self._retrieval = Retrieval(validation_choices, self._known_texts, self._random)

        self._vector_cache: dict[tuple[Encoder, str, str], Array] = {}
        self.validation_scores: dict[str, float] = {}
        self.report: dict[str, Any] = {"log": source, "validation_ndcg@10": self.validation_scores}

    def _fold_environment(self, base: Base, known: Dataset) -> Environment:
        """The base's environment, with its graph and ALS factors made from `known` alone."""
        semantic = self.graph.semantic_edges()
        graph = build_graph(known, nodes_of=self.dataset, semantic=semantic, codes_of=self.graph)
        factor_settings = FactorSettings(**base.report["tuned"]["factors"])
        factors = Factors.fit(graph, factor_settings, self.seed)
        terms = Terms.of(graph, Words(self.dataset, graph.nodes).matrix)
        return replace(
            base.environment, graph=graph, factors=factors, terms=terms, ranker=self._student
        )

    def search(self, deadline: float = math.inf, encoder: Encoder | None = None) -> Search:
        """Trains the whole stage. An `encoder` that is given was tuned before."""
        if encoder is None:
            encoder = self.encoder(share_of(deadline, 0.4))
        training, validation = self.ranking_lists(encoder, share_of(deadline, 0.5))
        injection = self.settings.injection
        ranker = self.ranker(injection, training, validation, share_of(deadline, 0.5))
        score = self.validation_scores[ranker_name(injection)]
        self.report["learned"] = validation.is_beaten_by(score)
        return self.assemble(encoder, ranker)

    def encoder(self, deadline: float = math.inf) -> Encoder:
        """The tuned encoder, unless the untuned one validates better."""
        untuned = Encoder.pretrained(self.settings.encoder)
        untuned_score = self._retrieval.scores(untuned)[untuned.width]
        self.validation_scores["untuned encoder"] = untuned_score
        log.info("  untuned encoder: validation NDCG@10 %.4f", untuned_score)

        steps = self.settings.encoder_steps
        is_a_stand_in_log = self.report["log"].endswith("of liked items")
        should_tune = not is_a_stand_in_log if steps is None else steps > 0
        encoder = untuned
        if should_tune:
            tuned, tuned_score = self.tuned(untuned, self.settings, deadline)
            self.validation_scores["tuned encoder"] = tuned_score
            if tuned_score >= untuned_score:
                encoder = tuned
        self.report["tuned"] = encoder is not untuned
        self.report["width"] = encoder.width
        return encoder

    def tuned(
        self, untuned: Encoder, settings: QuerySettings, deadline: float = math.inf
    ) -> tuple[Encoder, float]:
        """A tuned copy, and its validation NDCG@10."""
        # Hard negatives come from the items that somebody chose for some query. The rest have so
        # little text that this alone would tell them apart.
        chosen = sorted({choice.item for choice in self._known_choices})
        shuffled = np.random.default_rng(self.seed).permutation(chosen)
        items = shuffled[:ITEMS_FOR_HARD_NEGATIVES].tolist()
        vectors = self._encoded(untuned, [self._known_texts.of(item) for item in items], "item")

        encoder = copy.deepcopy(untuned)
        score = tune_encoder(
            encoder,
            self._known_choices,
            self._known_texts,
            dict(zip(items, vectors, strict=True)),
            self._retrieval,
            settings,
            self.seed,
            deadline,
        )
        return encoder, score

    def ranking_lists(
        self, encoder: Encoder, deadline: float = math.inf
    ) -> tuple[CandidateLists, CandidateLists]:
        """The candidates of the hidden searches, for training and for validation."""
        graph = self._fold.graph
        index = self._index(encoder, graph, self._known_choices, self._known_texts)
        searches = self._hidden_searches()
        texts = sorted({text for own_searches in searches.values() for text in own_searches})
        vectors = self._encoded(encoder, texts, "query")
        queries = {
            text: understand(index, graph, text, vector)
            for text, vector in zip(texts, vectors, strict=True)
        }

        training, validation = self._candidates(searches, queries, index, deadline)
        if not training or not validation:
            raise DataError(
                "too little data for the query stage: "
                "no hidden search could be answered from the others"
            )
        training_lists = CandidateLists.of(training)
        self.report["coverage"] = coverage_report(training_lists, vectors, index.vectors)
        log.info("%s", coverage_text(self.report["coverage"]))
        return training_lists, CandidateLists.of(validation)

    def _hidden_searches(self) -> Searches:
        """Those of users in a random order, until there are enough."""
        searches: Searches = defaultdict(lambda: defaultdict(list))
        for user, query, item in self._hidden_choices:
            searches[user][query].append(item)
        users = self._random.permutation(list(searches)).tolist()
        running_total = np.cumsum([len(searches[user]) for user in users])
        last_needed = np.searchsorted(running_total, self.settings.ranking_cases)
        return {user: searches[user] for user in users[: last_needed + 2]}

    def _candidates(
        self, searches: Searches, queries: Mapping[str, Query], index: Index, deadline: float
    ) -> tuple[list[Candidates], list[Candidates]]:
        """For training and for validation."""
        lendable: list[tuple[str, list[int]]] = []
        for user, own_searches in searches.items():
            if user not in self._validation_users:
                lendable += own_searches.items()

        training: list[Candidates] = []
        validation: list[Candidates] = []
        for user, own_searches in track(searches.items(), "users' queries", len(searches)):
            (walk,) = play(self._student, [self._fold.reset(user)])
            finder = CandidateFinder(walk, index, Restrictions())
            is_for_validation = user in self._validation_users
            cases = list(own_searches.items())
            if not is_for_validation:
                count = self._random.poisson(BORROWED_PER_SEARCH * len(cases))
                borrowed = self._random.integers(len(lendable), size=count)
                cases += [lendable[number] for number in borrowed]

            for text, wanted in cases:
                found = finder.candidates(queries[text])
                case = Candidates(found.items, found.features.astype(np.float16), np.array(wanted))
                if is_for_validation:
                    validation.append(case)
                elif np.isin(wanted, case.items).any():
                    training.append(case)
            if training and validation and is_past(deadline):
                break
        return training, validation

    def ranker(
        self,
        injection: Injection,
        training: CandidateLists,
        validation: CandidateLists,
        deadline: float = math.inf,
    ) -> QueryRanker:
        torch.manual_seed(self.seed)
        ranker = QueryRanker(injection)
        ranker.fit_inputs(training)
        settings = self.settings
        steps = step_count(
            settings.ranking_epochs, len(training), BATCH_SIZE, settings.fewest_steps
        )
        name = ranker_name(injection)
        score = fit_ranker(name, ranker, training, validation, steps, self.seed, deadline)
        self.validation_scores[name] = score
        return ranker

    def assemble(self, encoder: Encoder, ranker: QueryRanker) -> Search:
        """The stage over all of the data."""
        index = self._index(encoder, self.graph, self.choices, ItemTexts(self.dataset, self.graph))
        return Search(
            encoder=encoder,
            index=index,
            words=WordIndex.of(self.dataset, self.graph),
            category_words=CategoryWords(self.dataset, self.graph),
            ranker=ranker,
            matching_cosine=self._matching_cosine(encoder, index),
            synonym_cosine=self._synonym_cosine(index),
        )

    def _matching_cosine(self, encoder: Encoder, index: Index) -> float:
        """The median cosine of a hidden search's query with the item that was chosen."""
        numbers = self._random.permutation(len(self._hidden_choices))[:CHOICES_SAMPLED]
        sample = [self._hidden_choices[number] for number in numbers]
        query_vectors = self._encoded(encoder, [choice.query for choice in sample], "query")
        item_vectors = index.vectors_of(np.array([choice.item for choice in sample]))
        cosines = (query_vectors * item_vectors).sum(axis=1)  # 0 where a vector is missing
        return float(np.median(cosines[cosines != 0])) if cosines.any() else 1.0

    def _synonym_cosine(self, index: Index) -> float:
        """Just above the 99th percentile of the cosines between terms, and never very low."""
        vectors = self._random.permutation(index.term_vectors)[:TERMS_SAMPLED]
        each_pair = np.triu_indices(len(vectors), 1)
        cosines = (vectors @ vectors.T)[each_pair]
        cosines = np.append(cosines, LEAST_SYNONYM_COSINE)  # a single term has no pair
        percentile = float(np.quantile(cosines, 0.99, method="higher"))
        return max(percentile + 1e-4, LEAST_SYNONYM_COSINE)

    def _index(
        self, encoder: Encoder, graph: Graph, choices: Sequence[Choice], texts: ItemTexts
    ) -> Index:
        item_texts = [texts.of(item) for item in graph.of_kind(Kind.ITEM).tolist()]
        item_vectors = self._encoded(encoder, item_texts, "item")
        terms = commonest_terms(graph, choices)
        return Index(graph, choices, item_vectors, terms, self._encoded(encoder, terms, "query"))

    def _encoded(self, encoder: Encoder, texts: Sequence[str], side: Side) -> Array:
        """Most texts are the same with and without the hidden rows, and are encoded once."""
        cache = self._vector_cache
        new_texts = [text for text in dict.fromkeys(texts) if (encoder, side, text) not in cache]
        for text, vector in zip(new_texts, encoder.encode(new_texts, side), strict=True):
            cache[encoder, side, text] = vector
        return np.stack([cache[encoder, side, text] for text in texts])


def _hidden_pairs(dataset: Dataset, searches: pl.DataFrame, seed: int) -> pl.DataFrame:
    # A search counts as a liking here, so that pairs known only from the query log are hidden too.
    as_likings = searches.select("user", "item", strength=1.0)
    interactions = pl.concat([dataset.interactions, as_likings], how="diagonal")
    return split_per_user(replace(dataset, interactions=interactions), 0, HIDDEN_SHARE, seed).test
