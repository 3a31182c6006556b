"""Why a pattern, or a part of it, matches nothing."""

import numpy as np

from connectionmind.errors import Suggestion, did_you_mean
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.overview import links
from connectionmind.graphs.patterns.trails import Tags, Trails, givings_of, one_step_on, tag_in
from connectionmind.support.compiled import Array


def why_no_step(
    graph: Graph, trails: Trails, step: str, tags: Tags, end: int | None, suggests: bool
) -> str:
    """For paths of which none goes on by this step."""
    nodes = np.unique(trails.stops[:, -1])
    types = types_of(graph, nodes)
    if end is not None and len(reached := one_step_on(graph, trails, step, tags).stops[:, -1]):
        name = graph.nodes.names[end]
        if graph.nodes.type_name(end) not in types_of(graph, reached):
            return f"No path can end at {name}, because {step!r} leads to {in_words(types_of(graph, reached))}."
        return f"None of the {len(reached):,} paths ends at {name}."

    if (tag := tag_in(step)) is not None:
        if givings_of(tag, tags).is_empty():
            close = graph.nodes.suggestions(f"tag:{tag}") if suggests else []
            others = [
                Suggestion(name.removeprefix("tag:")) for name, _ in close if name != f"tag:{tag}"
            ]
            return f"Nobody gave the tag {tag!r}{did_you_mean(others) or '.'}"
        can_lead_on = "user" in types
    else:
        can_lead_on = step == "seen" or step.removeprefix("~") in {
            each.removeprefix("~") for each in _steps(graph, types)
        }
        is_directed = len(graph.relation_codes(step.removeprefix("~"))) > 1
        can_lead_on &= not is_directed or step in _steps(graph, types)
    if not can_lead_on:
        usable = ", ".join(_steps(graph, types)) or "none"
        return f"{step!r} does not lead on from {in_words(types)}. These relations do: {usable}."

    if len(nodes) == 1 and not trails.layers:
        return f"{graph.nodes.names[nodes[0]]} has no {step!r} edge."
    return f"No path goes on by {step!r} from the {len(nodes):,} nodes that were reached. None may pass a node twice."


def types_of(graph: Graph, nodes: Array) -> list[str]:
    return [graph.types[kind] for kind in np.unique(graph.kinds[nodes]).tolist()]


def in_words(types: list[str]) -> str:
    return f"nodes of the type {' or '.join(types)}"


def _steps(graph: Graph, types: list[str]) -> list[str]:
    return list(dict.fromkeys(link.step for link in links(graph) if link.source in types))
