"""The graph in other libraries' terms."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from connectionmind.graphs.adjacency import Edges
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.paths import step_at
from connectionmind.graphs.schema import NO_TIME, Kind, Relation, uniform_fan_out

if TYPE_CHECKING:
    import networkx as nx
    from torch_geometric.data import HeteroData


def _all_edges(graph: Graph, similar_users: int) -> Edges:
    caps = uniform_fan_out()
    caps[Kind.USER, Relation.SIMILAR_USER] = similar_users
    return graph.expand(np.arange(len(graph.nodes)), caps)


def to_networkx(graph: Graph, similar_users: int = 10) -> nx.MultiDiGraph:
    """Nodes are named like "user:8"; an edge's key is its relation. Times are milliseconds."""
    import networkx as nx

    names, edges = graph.nodes.names, _all_edges(graph, similar_users)
    exported = nx.MultiDiGraph()
    for node, name in enumerate(names):
        exported.add_node(name, type=graph.nodes.type_name(node), title=graph.nodes.label(node))
    for index in range(len(edges.target)):
        step = step_at(edges, index)
        relation = graph.relations[step.relation]
        timed = {} if step.time == NO_TIME else {"time": step.time}
        exported.add_edge(
            names[step.source], names[step.target], relation, relation=relation, weight=step.weight, **timed
        )
    return exported


def to_hetero_data(graph: Graph, similar_users: int = 10) -> HeteroData:
    """Each node type has `ids`; each edge type has `edge_index`, `edge_weight` and `time`."""
    import torch
    from torch_geometric.data import HeteroData

    data = HeteroData()
    type_names, types = np.unique([graph.nodes.type_name(n) for n in range(len(graph.nodes))], return_inverse=True)
    within_type = np.empty(len(types), np.int64)
    for code, name in enumerate(type_names.tolist()):
        members = np.flatnonzero(types == code)
        within_type[members] = np.arange(len(members))
        data[name].num_nodes = len(members)
        data[name].ids = [graph.nodes.own_id(node) for node in members.tolist()]
    edges = _all_edges(graph, similar_users)
    triples = np.stack([types[edges.source], edges.relation, types[edges.target]], axis=1)
    edge_types, which = np.unique(triples, axis=0, return_inverse=True)
    for code, (source, relation, target) in enumerate(edge_types):
        chosen = edges.take(which == code)
        store = data[str(type_names[source]), graph.relations[relation], str(type_names[target])]
        store.edge_index = torch.from_numpy(within_type[np.stack([chosen.source, chosen.target])])
        store.edge_weight = torch.from_numpy(chosen.weight)
        store.time = torch.from_numpy(chosen.time)
    return data
