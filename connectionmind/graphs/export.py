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
    """The nodes that are still there, and their edges. A directed relation runs only as it was recorded."""
    caps = uniform_fan_out()
    caps[Kind.USER, Relation.SIMILAR_USER] = similar_users
    nodes = np.flatnonzero(graph.has(np.arange(len(graph.nodes))))
    edges = graph.expand(nodes, caps)
    return nodes, edges.take(edges.relation <= inverse(edges.relation))


def to_networkx(graph: Graph, similar_users: int = 10) -> nx.MultiDiGraph:
    """Nodes are named like "user:8"; an edge's key is its relation. Times are milliseconds."""
    import networkx as nx

    names, (nodes, edges) = graph.nodes.names, _contents(graph, similar_users)
    exported = nx.MultiDiGraph()
    for node in nodes.tolist():
        exported.add_node(
            names[node], type=graph.nodes.type_name(node), title=graph.nodes.label(node)
        )
    for step in steps_of(edges):
        relation = graph.relations[step.relation]
        timed = {} if step.time == NO_TIME else {"time": step.time}
        exported.add_edge(
            names[step.source],
            names[step.target],
            relation,
            relation=relation,
            weight=step.weight,
            **timed,
        )
    return exported


def to_hetero_data(graph: Graph, similar_users: int = 10) -> HeteroData:
    """Each node type has `ids`; each edge type has `edge_index`, `edge_weight` and `time`."""
    import torch
    from torch_geometric.data import HeteroData

    data, (nodes, edges) = HeteroData(), _contents(graph, similar_users)
    within_type = np.empty(len(graph.kinds), np.int64)
    for kind in np.unique(graph.kinds[nodes]):
        members = nodes[graph.kinds[nodes] == kind]
        within_type[members] = np.arange(len(members))
        data[graph.types[kind]].num_nodes = len(members)
        data[graph.types[kind]].ids = [graph.nodes.own_id(node) for node in members.tolist()]
    triples = np.stack(
        [graph.kinds[edges.source], edges.relation, graph.kinds[edges.target]], axis=1
    )
    edge_types, which = np.unique(triples, axis=0, return_inverse=True)
    for code, (source, relation, target) in enumerate(edge_types):
        chosen = edges.take(which == code)
        store = data[graph.types[source], graph.relations[relation], graph.types[target]]
        store.edge_index = torch.from_numpy(within_type[np.stack([chosen.source, chosen.target])])
        store.edge_weight = torch.from_numpy(chosen.weight)
        store.time = torch.from_numpy(chosen.time)
    return data
