"""The query stage, as the rest of the package sees it."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import require_extra
from connectionmind.graphs.adjacency import Adjacency
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Relation
from connectionmind.tasks.query.answers import for_query
from connectionmind.tasks.query.encoder import Encoder
from connectionmind.tasks.query.search import Search
from connectionmind.tasks.query.semantic import semantic_edges
from connectionmind.tasks.query.training import QueryTraining, require_query_log
from connectionmind.training.stage_settings import QuerySettings
from connectionmind.training.stages import Base, Task, Trained


def _check(dataset: Dataset) -> None:
    require_extra("sentence_transformers", "query")
    require_extra("peft", "query")
    require_query_log(dataset)


def _train(base: Base, settings: QuerySettings, seed: int, deadline: float) -> Trained:
    training = QueryTraining(base, settings, seed)
    return Trained(training.search(deadline), training.report)


def _read(folder: Path, base: Base, backend: str) -> Search:
    return Search.read_part(folder, base.dataset, base.environment.graph)


def _with_semantic_edges(search: Search, base: Base) -> Graph:
    """The encoder's edges join those that shared words gave."""
    graph, found = (
        base.environment.graph,
        semantic_edges(search.index.items, search.index.vectors, base.report["seed"]),
    )
    nodes = np.arange(len(graph.nodes))
    owners, lists = graph.lists(nodes)
    edges = graph.read(owners, lists["relation"], lists["length"])[1]
    by_words = edges.take(edges.relation == Relation.SEMANTIC)
    known = np.isin(found.pairs(), by_words.pairs())
    return replace(
        graph,
        stored=Adjacency.from_edges([edges, found.take(~known)], graph.kinds, graph.stats(nodes)),
    )


def _with_stored_encoder(folder: Path, base: Base, settings: QuerySettings) -> Trained:
    training = QueryTraining(base, settings, base.report["seed"])
    return Trained(training.search(math.inf, Encoder.load(folder / "encoder")), training.report)


TASK = Task(
    _check, _train, _read, for_query, _with_stored_encoder, _with_semantic_edges, Search.with_items
)
