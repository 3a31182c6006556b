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
    graph = base.environment.graph
    by_encoder = semantic_edges(search.index.items, search.index.vectors, base.report["seed"])

    nodes = np.arange(len(graph.nodes))
    owners, lists = graph.lists(nodes)
    _, all_edges = graph.read(owners, lists["relation"], lists["length"])
    by_words = all_edges.take(all_edges.relation == Relation.SEMANTIC)
    is_new = ~np.isin(by_encoder.pairs(), by_words.pairs())

    edges = [all_edges, by_encoder.take(is_new)]
    return replace(graph, stored=Adjacency.from_edges(edges, graph.kinds, graph.stats(nodes)))


def _with_stored_encoder(folder: Path, base: Base, settings: QuerySettings) -> Trained:
    training = QueryTraining(base, settings, base.report["seed"])
    encoder = Encoder.load(folder / "encoder")
    return Trained(training.search(math.inf, encoder), training.report)


TASK = Task(
    check=_check,
    train=_train,
    read=_read,
    answer=for_query,
    from_earlier_format=_with_stored_encoder,
    graph=_with_semantic_edges,
    with_items=Search.with_items,
)
