"""The query stage, as the rest of the package sees it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import require_extra
from connectionmind.graphs.adjacency import Adjacency, Edges
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Relation
from connectionmind.tasks import Base, Task, Trained
from connectionmind.tasks.query.search import Search
from connectionmind.tasks.query.semantic import semantic_edges
from connectionmind.tasks.query.training import QueryTraining, require_query_log
from connectionmind.tasks.settings import QuerySettings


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
    graph, found = base.environment.graph, semantic_edges(search.index.items, search.index.vectors, base.report["seed"])
    lengths = graph.adjacency.ends - graph.adjacency.starts
    edges = Edges(np.repeat(np.arange(len(lengths), dtype=np.int32), lengths), *graph.adjacency[2:])
    by_words = edges.take(edges.relation == Relation.SEMANTIC)
    known = np.isin(*(each.source.astype(np.int64) << 32 | each.target for each in (found, by_words)))
    return replace(graph, adjacency=Adjacency.from_edges([edges, found.take(~known)], len(lengths)))


TASK = Task(_check, _train, _read, _with_semantic_edges)
