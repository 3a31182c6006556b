"""A graph as the arrays that a model folder holds."""

from collections.abc import Mapping

import numpy as np

from connectionmind.datasets.meanings import DISLIKE
from connectionmind.graphs.adjacency import Adjacency, Edges, lists_in, node_records
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import LIST, NODE, Kind, Relation, Stat
from connectionmind.support.compiled import Array


def graph_arrays(graph: Graph) -> dict[str, Array]:
    """safetensors has no records, so their bytes are stored as integers."""
    records = {
        "nodes": graph.stored.nodes.view(np.int64),
        "lists": graph.stored.lists.view(np.int64),
    }
    return graph.stored._asdict() | records | {"kinds": graph.kinds, "places": graph.places}


def adjacency_in(arrays: Mapping[str, Array]) -> Adjacency:
    columns = (arrays[name] for name in Adjacency._fields[2:])
    return Adjacency(arrays["nodes"].view(NODE), arrays["lists"].view(LIST), *columns)


def from_format_3(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """It had a relation for each edge and a span of edges for each node, and no row for the visitor."""
    relations, weights = arrays["relation"], arrays["weight"]
    weights[(relations == Relation.SEEN) & (weights < 0)] = DISLIKE
    kinds = np.append(arrays["kinds"], np.int32(Kind.USER))
    sources = np.arange(len(arrays["ends"]), dtype=np.int32).repeat(
        arrays["ends"] - arrays["starts"]
    )
    owners, lists = lists_in(
        Edges(sources, relations, *(arrays[name] for name in Edges._fields[2:])), kinds, 0
    )
    stats = np.pad(arrays["stats"][:, : len(Stat)], ((0, 1), (0, 0)))
    return {
        "nodes": node_records(stats, np.bincount(owners, minlength=len(kinds))),
        "lists": lists,
        "kinds": kinds,
        "places": np.pad(arrays["places"], ((0, 1), (0, 0)), constant_values=np.nan),
    }
