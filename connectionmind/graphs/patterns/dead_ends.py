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
    """A sentence on why none of the paths goes on by this step.

    With `suggests` it may name tags that are spelt much like one that nobody gave.
    """
    nodes = np.unique(trails.stops[:, -1])
    types = types_of(graph, nodes)
    if end is not None:
        reached = one_step_on(graph, trails, step, tags).stops[:, -1]
        if len(reached):
            return _why_not_at_end(graph, step, reached, end)

    tag = tag_in(step)
    if tag is not None and givings_of(tag, tags).is_empty():
        return _nobody_gave(graph, tag, suggests)
    if not _can_lead_on(graph, step, types):
        usable = ", ".join(_steps(graph, types)) or "none"
        return f"{step!r} does not lead on from {in_words(types)}. These relations do: {usable}."
    if len(nodes) == 1 and not trails.layers:
        return f"{graph.nodes.names[nodes[0]]} has no {step!r} edge."
    return (
        f"No path goes on by {step!r} from the {len(nodes):,} nodes that were reached. "
        "None may pass a node twice."
    )


def _why_not_at_end(graph: Graph, step: str, reached: Array, end: int) -> str:
    name = graph.nodes.names[end]
    types = types_of(graph, reached)
    if graph.nodes.type_name(end) not in types:
        return f"No path can end at {name}, because {step!r} leads to {in_words(types)}."
    return f"None of the {len(reached):,} paths ends at {name}."


def _nobody_gave(graph: Graph, tag: str, suggests: bool) -> str:
    asked = f"tag:{tag}"
    close = graph.nodes.suggestions(asked) if suggests else []
    others = [Suggestion(name.removeprefix("tag:")) for name, _ in close if name != asked]
    ending = did_you_mean(others) or "."
    return f"Nobody gave the tag {tag!r}{ending}"


def _can_lead_on(graph: Graph, step: str, types: list[str]) -> bool:
    """Whether any node of these types could take the step."""
    if tag_in(step) is not None:
        return "user" in types
    if step == "seen":
        return True
    relation = step.removeprefix("~")
    is_directed = len(graph.relation_codes(relation)) > 1
    # An undirected relation is the same with and without ~.
    return (step if is_directed else relation) in _steps(graph, types)


def types_of(graph: Graph, nodes: Array) -> list[str]:
    return [graph.types[kind] for kind in np.unique(graph.kinds[nodes]).tolist()]


def in_words(types: list[str]) -> str:
    return f"nodes of the type {' or '.join(types)}"


def _steps(graph: Graph, types: list[str]) -> list[str]:
    """The steps that lead on from any of these types."""
    return list(dict.fromkeys(link.step for link in links(graph) if link.source in types))
