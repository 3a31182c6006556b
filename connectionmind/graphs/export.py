"""The graph in other libraries' terms."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.paths import steps_of
from connectionmind.graphs.schema import NO_TIME, Kind, Relation, inverse, uniform_fan_out
from connectionmind.support.compiled import Array

if TYPE_CHECKING:
    import networkx as nx
    from torch_geometric.data import HeteroData


def _contents(graph: Graph, similar_users: int) -> tuple[Array, Edges]:
    """The nodes that are still there, and their edges, without reversed directed relations."""
    caps = uniform_fan_out()
    caps[Kind.USER, Relation.SIMILAR_USER] = similar_users
    nodes = np.flatnonzero(graph.has(np.arange(len(graph.nodes))))
    edges = graph.expand(nodes, caps)
    return nodes, edges.take(edges.relation <= inverse(edges.relation))


def to_networkx(graph: Graph, similar_users: int = 10) -> nx.MultiDiGraph:
    """Exports the graph to NetworkX.

    A recorded edge of an undirected relation, such as `friend`, runs both ways. A directed relation
    runs only as it was recorded. Deleted users, withdrawn items and the edges to what users have
    seen but not liked are left out.

    Args:
        graph: What `build_graph` or `Recommender.graph` gives.
        similar_users: The most `similar_user` edges to derive for each user. 0 gives none.

    Returns:
        A graph whose nodes are named like `"user:8"`, and have a `type` and a `title`. The title
            of a node without one is its id. An edge's key is its relation. It has a `relation`, a
            `weight` and, if one was recorded, a `time` in milliseconds.
    """
    import networkx as nx

    names = graph.nodes.names
    nodes, edges = _contents(graph, similar_users)
    exported = nx.MultiDiGraph()
    for node in nodes.tolist():
        exported.add_node(
            names[node], type=graph.nodes.type_name(node), title=graph.nodes.label(node)
        )
    for step in steps_of(edges):
        relation = graph.relations[step.relation]
        attributes = {"relation": relation, "weight": step.weight}
        if step.time != NO_TIME:
            attributes["time"] = step.time
        exported.add_edge(names[step.source], names[step.target], relation, **attributes)
    return exported


def to_hetero_data(graph: Graph, similar_users: int = 10) -> HeteroData:
    """Exports the graph to PyTorch Geometric, with the nodes and edges that `to_networkx` gives.

    Args:
        graph: What `build_graph` or `Recommender.graph` gives.
        similar_users: The most `similar_user` edges to derive for each user. 0 gives none.

    Returns:
        Data in which each node type has `num_nodes` and `ids`. Each edge type, such as
            `("user", "interacted", "item")`, has `edge_index`, `edge_weight` and `time`. A time is
            in milliseconds, and is the lowest int64 where none was recorded.
    """
    import torch
    from torch_geometric.data import HeteroData

    data = HeteroData()
    nodes, edges = _contents(graph, similar_users)
    # PyG numbers the nodes of each type from 0.
    within_type = np.empty(len(graph.kinds), np.int64)
    for kind in np.unique(graph.kinds[nodes]):
        members = nodes[graph.kinds[nodes] == kind]
        within_type[members] = np.arange(len(members))
        data[graph.types[kind]].num_nodes = len(members)
        data[graph.types[kind]].ids = [graph.nodes.own_id(node) for node in members.tolist()]

    codes = [graph.kinds[edges.source], edges.relation, graph.kinds[edges.target]]
    triples = np.stack(codes, axis=1)  # [edges, 3]
    edge_types, type_of_edge = np.unique(triples, axis=0, return_inverse=True)
    for number, (source, relation, target) in enumerate(edge_types):
        chosen = edges.take(type_of_edge == number)
        ends = np.stack([chosen.source, chosen.target])  # [2, edges]
        store = data[graph.types[source], graph.relations[relation], graph.types[target]]
        store.edge_index = torch.from_numpy(within_type[ends])
        store.edge_weight = torch.from_numpy(chosen.weight)
        store.time = torch.from_numpy(chosen.time)
    return data
