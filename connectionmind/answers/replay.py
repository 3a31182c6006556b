"""A policy's episode, hop by hop."""

from dataclasses import dataclass

from connectionmind.evidence.scene import Role
from connectionmind.graphs.graph import Graph
from connectionmind.policies.episode import Episode


@dataclass(frozen=True)
class Decision:
    node: str
    is_item: bool
    """A candidate for the answer, as opposed to a step on the way to one."""
    source: str | None
    """The kept node that offered it most strongly; None for a popular item without one."""
    relation: str | None
    probability: float
    kept: bool
    """A step that was expanded, or an item that made the top k."""


def replay(graph: Graph, episode: Episode, k: int) -> list[list[Decision]]:
    scene, names = episode.scene, graph.nodes.names
    surfaced = episode.ranked_items()[:k]
    return [
        [
            Decision(
                node=names[scene.nodes[row]],
                is_item=bool(scene.roles[row] == Role.ITEM),
                source=names[scene.nodes[scene.edges.source[via]]] if via >= 0 else None,
                relation=graph.relations[scene.edges.relation[via]] if via >= 0 else None,
                probability=round(float(episode.probabilities[row]), 6),
                kept=bool(row in surfaced if scene.roles[row] == Role.ITEM else episode.kept[row]),
            )
            for row, via in zip(offer.rows, offer.via, strict=True)
        ]
        for offer in episode.offers
    ]
