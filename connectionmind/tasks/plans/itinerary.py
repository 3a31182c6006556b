"""A check-in plan with a real venue for each step."""

from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from connectionmind.answers.citing import cited
from connectionmind.answers.listing import ranking
from connectionmind.answers.options import Restrictions
from connectionmind.answers.paths import Paths, nearest_support, supports_of
from connectionmind.answers.request import Request
from connectionmind.answers.results import Itinerary, Recommendation, Stop
from connectionmind.datasets.meanings import Meanings
from connectionmind.datasets.values import read_time
from connectionmind.errors import OptionError
from connectionmind.exploration import Walk
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.privacy import REGULAR_VISITS, off_limits
from connectionmind.graphs.schema import Kind, Relation
from connectionmind.graphs.visits import History
from connectionmind.support.arrays import among, strongest
from connectionmind.support.compiled import Array
from connectionmind.tasks.plans.days import PARTS_OF_DAY, day_context, habitual_calls, part_of_day
from connectionmind.tasks.plans.library import Calls, ToolLibrary
from connectionmind.tasks.plans.planner import Planner
from connectionmind.tasks.plans.rules import repaired

WALK_KM, FEWEST_OFFERED = 1.5, 3


def plan_day(planner: Planner, request: Request, when: datetime | str | None, near: str | None) -> Itinerary:
    walk, history = request.walk, request.history()
    graph, user = walk.graph, walk.user
    time = read_time(_now(request.state.model.meanings) if when is None else when)
    parts = list(PARTS_OF_DAY)
    parts = parts[parts.index(part_of_day(time)) :]
    here = _starting_place(graph, user, history, near)
    venues = open_venues(graph, user)
    possible = planner.library.with_values({"category": venues, "time": parts})

    (words,) = planner.write_whole([day_context(graph, history, here, time)], possible)
    habits = habitual_calls(graph, history, parts)
    calls, repair = planner.guarded(words, possible, habits)
    if _is_already_there(graph, user, here, venues[calls[0]["category"]]):
        calls = _without_the_first(calls, possible, [*habits, *planner.common_calls])
    stops = _fill(walk, request.with_repeats(Restrictions(repeats=True)), here, calls, possible, venues)
    at = str(np.datetime64(time // 1000, "s"))
    return Itinerary(graph.nodes.own_id(user), at, graph.nodes.own_id(here), stops, repair)


def _now(meanings: Meanings) -> datetime:
    """On the log's clock: UTC if its times named their zones, and otherwise this machine's."""
    return datetime.now(UTC if meanings.is_utc else None).replace(tzinfo=None)


def open_venues(graph: Graph, user: int) -> dict[str, Array]:
    """The venues of each category that the user may be sent to."""
    edges = graph.follow(graph.of_kind(Kind.CATEGORY), Relation.IN_CATEGORY)[1]
    is_open = Restrictions(repeats=True).allows(graph, user, edges.target)
    edges = edges.take(is_open & ~np.isnan(graph.places[edges.target, 0]))
    venues = defaultdict(list)
    for category, venue in zip(edges.source.tolist(), edges.target.tolist(), strict=True):
        venues[category].append(venue)
    return {graph.nodes.own_id(category): np.array(members) for category, members in venues.items()}


def _starting_place(graph: Graph, user: int, history: History, near: str | None) -> int:
    places = history.items if near is None else np.array([graph.nodes.number(f"item:{near}")])
    located = places[~np.isnan(graph.places[places, 0])]
    if near is not None and off_limits(graph, user, located).any():  # the plan's distances would tell where it is
        raise OptionError(
            f"item {near!r} is a private place that the user does not regularly go to; name another venue"
        )
    located = located[~off_limits(graph, user, located)]
    if not len(located):
        lacking = "the user has no check-in with coordinates" if near is None else f"item {near!r} has no coordinates"
        raise OptionError(f"{lacking}; name a venue to start near")
    return int(located[-1])


def _is_already_there(graph: Graph, user: int, here: int, venues: Array) -> bool:
    """Whether, of these venues, the user could only be sent to the one where they are."""
    return _if_any(venues, among(venues, _regular_venues(graph, user))).tolist() == [here]


def _without_the_first(calls: Calls, library: ToolLibrary, usual: Calls) -> Calls:
    """What was measured from its venue is measured from here, and the `usual` calls top the plan up."""
    earlier = {name: "here" if step == 1 else name for name, step in library.references.items()}
    rest = [call | {"origin": earlier.get(call["origin"], call["origin"])} for call in calls[1:]]
    others = [call for call in usual if call["category"] != calls[0]["category"]]
    # The empty call is dropped, and the later ones' references move up with them.
    return repaired([{}, *rest], library, others) or calls


def _regular_venues(graph: Graph, user: int) -> Array:
    likes = graph.likes(user)
    return likes.target[likes.weight >= REGULAR_VISITS]


def _fill(
    walk: Walk, restrictions: Restrictions, here: int, calls: Calls, library: ToolLibrary, venues: dict[str, Array]
) -> list[Stop]:
    """Each step gets the likeliest of the venues within a walk of its origin, or else of the nearest few.

    Where the user has regular venues of the category, it is one of those, even if the day has been there already:
    their own office, and not the next one.
    """
    graph, places, stops = walk.graph, [here], []
    regular = _regular_venues(graph, walk.user)
    for call in calls:
        step, choices = library.references.get(call["origin"], 0), venues[call["category"]]
        assert isinstance(step, int)
        choices = _if_any(choices, choices != places[-1])
        is_regular = among(choices, regular)
        choices = _if_any(choices, is_regular if is_regular.any() else ~np.isin(choices, places[1:]))
        km = graph.kilometres(places[step], choices)
        near = choices[km <= WALK_KM] if (km <= WALK_KM).any() else choices[strongest(-km, FEWEST_OFFERED)]
        venue, recommendation = _best(walk, replace(restrictions, only=tuple(near.tolist())))
        distance = round(float(km[choices == venue][0]), 2)
        stops.append(Stop(call["category"], call["time"], call["origin"], distance, recommendation))
        places.append(venue)
    return stops


def _if_any(venues: Array, is_better: Array) -> Array:
    return venues[is_better] if is_better.any() else venues


def _best(walk: Walk, restrictions: Restrictions) -> tuple[int, Recommendation]:
    places, scores = ranking(walk, restrictions, 1)
    venue, (support,) = int(walk.items[places[0]]), supports_of(walk, places)
    support = support if support.paths else nearest_support(walk.graph, walk.user, venue)
    return venue, cited(walk, np.array([venue]), scores, Paths.of([support]), "student")[0]
