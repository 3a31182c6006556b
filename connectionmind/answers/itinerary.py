"""A check-in plan with a real venue for each step."""

from __future__ import annotations

from collections import defaultdict
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from connectionmind.answers.listing import PATHS_CITED, Case, to_recommendation, top_entries
from connectionmind.answers.types import Itinerary, Recommendation, Stop
from connectionmind.compiled import Array, strongest
from connectionmind.errors import OptionError
from connectionmind.evidence.pool import Restrictions
from connectionmind.evidence.surveyor import Surveyor
from connectionmind.graphs.graph import ALL_LIKES, Graph
from connectionmind.graphs.paths import shortest_paths
from connectionmind.graphs.schema import UNCAPPED, Kind, Relation, Stat, fan_out
from connectionmind.graphs.visits import History
from connectionmind.planning.days import PARTS_OF_DAY, day_context, part_of_day
from connectionmind.planning.library import Calls, ToolLibrary
from connectionmind.students.inference import Student

if TYPE_CHECKING:
    from connectionmind.planning.planner import Planner

MEMBERS = fan_out({Kind.CATEGORY: {Relation.IN_CATEGORY: UNCAPPED}})
WALK_KM, FEWEST_OFFERED = 1.5, 3
SHARED_BY, SHARED_SHARE = 3, 1 / 3
"""A category is private, as homes are, unless this share of its visited venues have this many users."""


def plan_day(
    planner: Planner,
    surveyor: Surveyor,
    student: Student,
    lock: AbstractContextManager[object],
    user: int,
    history: History,
    time: int,
    near: str | None,
) -> Itinerary:
    """`lock` holds the graph still. It is let go while the planner writes, so that other answers do not wait."""
    graph = surveyor.graph
    with lock:
        here = _starting_place(graph, history, near)
        context = day_context(graph, history, here, time)
    (words,) = planner.write([context])
    with lock:
        venues, parts = open_venues(graph, user), list(PARTS_OF_DAY)
        possible = planner.library.with_values({"category": venues, "time": parts[parts.index(part_of_day(time)) :]})
        calls, repair = planner.guarded(words, possible)
        stops = _fill(surveyor, student, user, here, calls, possible, venues)
    at = str(np.datetime64(time // 1000, "s"))
    return Itinerary(graph.nodes.own_id(user), at, graph.nodes.own_id(here), stops, repair)


def open_venues(graph: Graph, user: int) -> dict[str, Array]:
    """The venues of each category that the user may be sent to: in a private category, only their own."""
    edges = graph.stored_edges(graph.of_kind(Kind.CATEGORY), MEMBERS)
    edges = edges.take(~np.isnan(graph.places[edges.target, 0]) & ~np.isin(edges.target, graph.met_items(user, True)))
    users = graph.stats[edges.target, Stat.DEGREE]
    shared, visited = np.bincount(edges.source, users >= SHARED_BY), np.bincount(edges.source, users > 0)
    is_public = (shared >= SHARED_SHARE * visited)[edges.source]
    edges = edges.take(is_public | np.isin(edges.target, graph.stored_edges(np.array([user]), ALL_LIKES).target))
    venues = defaultdict(list)
    for category, venue in zip(edges.source.tolist(), edges.target.tolist(), strict=True):
        venues[category].append(venue)
    return {graph.nodes.own_id(category): np.array(members) for category, members in venues.items()}


def _starting_place(graph: Graph, history: History, near: str | None) -> int:
    places = history.items if near is None else np.array([graph.nodes.number(f"item:{near}")])
    located = places[~np.isnan(graph.places[places, 0])]
    if not len(located):
        lacking = "the user has no check-in with coordinates" if near is None else f"item {near!r} has no coordinates"
        raise OptionError(f"{lacking}; name a venue to start near")
    return int(located[-1])


def _fill(
    surveyor: Surveyor,
    student: Student,
    user: int,
    here: int,
    calls: Calls,
    library: ToolLibrary,
    venues: dict[str, Array],
) -> list[Stop]:
    """Each step gets the student's choice among the venues within a walk of its origin, or else the nearest few."""
    graph, places, stops = surveyor.graph, [here], []
    for call in calls:
        step, choices = library.references.get(call["origin"], 0), venues[call["category"]]
        assert isinstance(step, int)
        for visited in ([*places[1:], places[-1]], places[-1:]):
            if len(others := choices[~np.isin(choices, visited)]):
                choices = others
                break
        km = graph.kilometres(places[step], choices)
        near = choices[km <= WALK_KM] if (km <= WALK_KM).any() else choices[strongest(-km, FEWEST_OFFERED)]
        venue, recommendation = _best(surveyor, student, user, near)
        distance = round(float(km[choices == venue][0]), 2)
        stops.append(Stop(call["category"], call["time"], call["origin"], distance, recommendation))
        places.append(venue)
    return stops


def _best(surveyor: Surveyor, student: Student, user: int, venues: Array) -> tuple[int, Recommendation]:
    case = Case.of(surveyor, user, Restrictions(repeats=True, only=tuple(venues.tolist())))
    (entry,) = top_entries(case, student.judge(case.scene), student, 1)
    if entry.cited:
        return entry.item, to_recommendation(surveyor.graph, entry)
    paths = shortest_paths(surveyor.graph, user, entry.item, PATHS_CITED)
    found = to_recommendation(surveyor.graph, entry._replace(cited=[(path, 0.0) for path in paths]))
    return entry.item, replace(found, path_shares=[])
