"""A check-in plan with a real venue for each step."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import numpy as np

from connectionmind.answers.citing import cited
from connectionmind.answers.options import Restrictions
from connectionmind.answers.paths import Paths, nearest_support, supports_of
from connectionmind.answers.request import Request
from connectionmind.answers.results import Itinerary, Stop
from connectionmind.datasets.meanings import Meanings
from connectionmind.datasets.values import read_time
from connectionmind.errors import OptionError
from connectionmind.exploration import Walk
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.names import degrees_of
from connectionmind.graphs.privacy import REGULAR_VISITS, off_limits
from connectionmind.graphs.schema import Kind, Relation
from connectionmind.graphs.visits import History
from connectionmind.support.arrays import among
from connectionmind.support.compiled import Array
from connectionmind.tasks.plans.days import PARTS_OF_DAY, day_context, habitual_calls, part_of_day
from connectionmind.tasks.plans.library import Call, Calls
from connectionmind.tasks.plans.planner import Planner
from connectionmind.tasks.plans.routes import Day, Leg
from connectionmind.tasks.plans.venue_choice import Traveller, VenueChoice
from connectionmind.tasks.plans.venue_use import moments_of
from connectionmind.training.model import Model

PARTS = list(PARTS_OF_DAY)


def plan_day(
    planner: Planner, request: Request, when: datetime | str | None, near: str | None
) -> Itinerary:
    walk = request.walk
    graph = walk.graph
    history = request.history()
    time = read_time(_now(request.state.model.meanings) if when is None else when)
    here = _starting_place(graph, walk.user, history, near)
    day = Day(venue_choice_of(request.state.model), graph, Traveller(history), here)

    # For each category and each part of the day that is left, the venues that would make sense.
    now = int(moments_of(time))
    moments = {
        part: now + ahead for ahead, part in enumerate(PARTS[PARTS.index(part_of_day(time)) :])
    }
    by_category = open_venues(graph, walk.user)
    venues = {
        (category, part): day.suitable(members, moment)
        for category, members in by_category.items()
        for part, moment in moments.items()
    }
    categories = {category for (category, _), suitable in venues.items() if len(suitable)}
    possible = planner.library.with_values({"category": by_category, "time": list(moments)})
    preferred = planner.library.with_values({"category": sorted(categories), "time": list(moments)})

    (words,) = planner.write_whole([day_context(graph, history, here, time)], preferred)
    habits = habitual_calls(graph, history, list(moments))
    calls, repair = planner.guarded(words, possible, habits)

    def stays_here(call: Call) -> bool:
        return _is_already_there(graph, walk.user, here, by_category[call["category"]])

    if stays_here(calls[0]):
        calls = calls[1:]

    def legs_for(steps: Calls) -> tuple[Leg, ...]:
        return day.best(
            [(venues[call["category"], call["time"]], moments[call["time"]]) for call in steps]
        )

    legs = legs_for(calls)
    for usual in _topping_up([*habits, *planner.common_calls], categories, list(moments)):
        if len(legs) >= possible.fewest_steps:
            break
        kept = [calls[leg.step] for leg in legs]
        longer = sorted([*kept, usual], key=lambda call: PARTS.index(call["time"]))
        if usual["category"] not in [call["category"] for call in calls] and not stays_here(
            longer[0]
        ):
            calls = longer
            legs = legs_for(calls)

    at = str(np.datetime64(time // 1000, "s"))
    own_id = graph.nodes.own_id
    return Itinerary(
        own_id(walk.user),
        at,
        own_id(here),
        _stops(walk, here, calls, legs),
        repair,
        *degrees_of(graph, here),
    )


def venue_choice_of(model: Model) -> VenueChoice:
    """Fitted at a model's first plan, which takes a second or two."""
    if VenueChoice not in model.fitted:
        model.fitted[VenueChoice] = VenueChoice.fit(model.visits, model.environment.graph)
    return model.fitted[VenueChoice]


def _topping_up(usual: Calls, categories: set[str], parts: list[str]) -> Iterator[Call]:
    """Those of the user's habits, and then of everybody's commonest calls, that can still be made."""
    return (call for call in usual if call["category"] in categories and call["time"] in parts)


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
    if (
        near is not None and off_limits(graph, user, located).any()
    ):  # the plan's distances would tell where it is
        raise OptionError(
            f"item {near!r} is a private place that the user does not regularly go to; name another venue"
        )
    located = located[~off_limits(graph, user, located)]
    if not len(located):
        lacking = (
            "the user has no check-in with coordinates"
            if near is None
            else f"item {near!r} has no coordinates"
        )
        raise OptionError(f"{lacking}; name a venue to start near")
    return int(located[-1])


def _is_already_there(graph: Graph, user: int, here: int, venues: Array) -> bool:
    """Whether, of these venues, the user is at their only regular one. They would be sent to the office next door."""
    likes = graph.likes(user)
    return venues[among(venues, likes.target[likes.weight >= REGULAR_VISITS])].tolist() == [here]


def _stops(walk: Walk, here: int, calls: Calls, legs: Sequence[Leg]) -> list[Stop]:
    stops = []
    last_stop = here
    for number, leg in enumerate(legs):
        venue = np.array([leg.venue])
        (support,) = supports_of(walk, walk.reach(venue))
        support = support if support.paths else nearest_support(walk.graph, walk.user, leg.venue)
        (entry,) = cited(walk, venue, np.array([leg.chance]), Paths.of([support]), "plan")
        call = calls[leg.step]
        origin = f"step {number}" if number else "here"
        km = round(walk.graph.kilometres(last_stop, venue).item(), 2)
        stops.append(
            Stop(
                call["category"],
                call["time"],
                origin,
                km,
                entry,
                *degrees_of(walk.graph, leg.venue),
            )
        )
        last_stop = leg.venue
    return stops
