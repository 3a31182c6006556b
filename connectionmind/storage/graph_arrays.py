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
    """The arrays that format 3 laid out otherwise. Its dislikes are rewritten in place.

    That format has no lists, but a relation for each edge and a span of edges for each node. It
    also has no row for the visitor, which is added as the last node.
    """
    relations = arrays["relation"]  # [edges]
    weights = arrays["weight"]  # [edges]
    weights[(relations == Relation.SEEN) & (weights < 0)] = DISLIKE

    degrees = arrays["ends"] - arrays["starts"]  # [nodes]
    sources = np.arange(len(degrees), dtype=np.int32).repeat(degrees)  # [edges]
    other_columns = [arrays[name] for name in Edges._fields[2:]]
    kinds = np.append(arrays["kinds"], np.int32(Kind.USER))  # [nodes + 1]
    owners, lists = lists_in(Edges(sources, relations, *other_columns), kinds, 0)

    one_more_row = ((0, 1), (0, 0))
    stats = np.pad(arrays["stats"][:, : len(Stat)], one_more_row)  # [nodes + 1, stats]
    return {
        "nodes": node_records(stats, np.bincount(owners, minlength=len(kinds))),
        "lists": lists,
        "kinds": kinds,
        "places": np.pad(arrays["places"], one_more_row, constant_values=np.nan),
    }
