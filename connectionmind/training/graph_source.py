"""A data set's graphs and environments.

This needs no torch, so that an install that only serves can refresh a model.
"""

from collections.abc import Mapping

from connectionmind.datasets.dataset import Dataset
from connectionmind.exploration import Budget, Environment
from connectionmind.exploration.factors import Factors, FactorSettings
from connectionmind.exploration.features import Feature
from connectionmind.exploration.terms import Terms
from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.building import build_graph, build_nodes
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.words import Words
from connectionmind.policies.baselines import ItemNeighbours


class GraphSource:
    """Holds what no fold hides, and so is worked out only once: the items' words."""

    def __init__(self, dataset: Dataset, features: Mapping[str, Feature], seed: int) -> None:
        self.dataset = dataset
        self._features = features
        self._seed = seed
        self._words = Words(dataset, build_nodes(dataset))
        self.semantic: Edges = self._words.edges()

    def environment(self, graph: Graph, factors: FactorSettings, budget: Budget) -> Environment:
        """Item-kNN ranks in it until a ranker has been trained."""
        fitted = Factors.fit(graph, factors, self._seed)
        terms = Terms.of(graph, self._words.matrix)
        return Environment(graph, fitted, terms, self._features, ItemNeighbours(), budget)

    def graph(self, codes_of: Graph | None = None) -> Graph:
        return build_graph(self.dataset, semantic=self.semantic, codes_of=codes_of)
