"""What a graph holds: how many nodes of each type, and which relations join which types."""

from typing import NamedTuple

import numpy as np
import polars as pl

from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation, is_reversed


class Link(NamedTuple):
    source: str
    step: str
    """The relation as a pattern writes it, with ~ if it is followed against its record."""
    target: str
    edges: int | None
    """None for similar users, who are found at each request."""


def node_counts(graph: Graph) -> dict[str, int]:
    kinds = graph.kinds[graph.has(np.arange(len(graph.kinds)))]
    counts = np.bincount(kinds, minlength=len(graph.types)).tolist()
    return {node_type: count for node_type, count in zip(graph.types, counts, strict=True) if count}


def links(graph: Graph) -> list[Link]:
    """A list is taken to lead to the type of its first node."""
    nodes = np.flatnonzero(graph.has(np.arange(len(graph.kinds))))
    owners, lists = graph.lists(nodes)
    list_of_head, heads = graph.read(nodes[owners], lists["relation"], np.ones(len(owners)))
    table = pl.DataFrame(
        {
            "source": graph.kinds[heads.source],
            "relation": heads.relation,
            "target": graph.kinds[heads.target],
            "edges": lists["length"][list_of_head],
        }
    )
    table = table.filter(pl.col("relation") != Relation.SEEN.value)
    totals = table.group_by("source", "relation", "target").sum()
    rows = [*totals.rows(), (Kind.USER, Relation.SIMILAR_USER, Kind.USER, None)]
    found = []
    for source, relation, target, edges in sorted(rows, key=lambda row: row[:3]):
        name = graph.relations[relation]
        step = f"~{name}" if is_reversed(relation) else name
        found.append(Link(graph.types[source], step, graph.types[target], edges))
    return found
