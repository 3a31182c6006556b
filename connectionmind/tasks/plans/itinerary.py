"""A check-in plan with a real venue for each step."""

from collections import defaultdict
from collections.abc import Sequence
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
from connectionmind.graphs.names import coordinates_of
from connectionmind.graphs.privacy import REGULAR_VISITS, off_limits
from connectionmind.graphs.schema import Kind, Relation
from connectionmind.graphs.visits import History
from connectionmind.support.arrays import among
from connectionmind.support.compiled import Array
from connectionmind.tasks.plans.days import PART_NAMES, day_context, habitual_calls, part_of_day
from connectionmind.tasks.plans.library import Call, Calls
from connectionmind.tasks.plans.planner import Planner
from connectionmind.tasks.plans.routes import Day, Leg
from connectionmind.tasks.plans.venue_choice import Traveller, VenueChoice
from connectionmind.tasks.plans.venue_use import moments_of
from connectionmind.training.model import Model


def plan_day(
    planner: Planner, request: Request, when: datetime | str | None, near: str | None
) -> Itinerary:
    walk = request.walk
    graph = walk.graph
    model = request.state.model
    history = request.history()
    time = read_time(_now(model.meanings) if when is None else when)
    here = _starting_place(graph, walk.user, history, near)
    day = Day(venue_choice_of(model), graph, Traveller(history), here, time)
    options = _Options(day, walk.user)

    # A plan may name any category with an open venue, but one with a suitable venue is preferred.
    parts = options.parts_left
    library = planner.library
    possible = library.with_values({"category": options.open_by_category, "time": parts})
    preferred = library.with_values({"category": options.suitable_categories, "time": parts})

    context = day_context(graph, history, here, time)
    (words,) = planner.write_whole([context], preferred)
    habits = habitual_calls(graph, history, parts)
    calls, repair = planner.guarded(words, possible, habits)
    if options.is_already_there(calls[0]):
        calls = calls[1:]

    spare_calls = [*habits, *planner.common_calls]
    calls, legs = _routed(options, calls, spare_calls, possible.fewest_steps)

    user_id = graph.nodes.own_id(walk.user)
    at = str(np.datetime64(time // 1000, "s"))
    stops = _stops(walk, here, calls, legs)
    latitude, longitude = coordinates_of(graph, here)
    return Itinerary(user_id, at, graph.nodes.own_id(here), stops, repair, latitude, longitude)


class _Options:
    """The venues that would make sense, for each category and each part of the day that is left."""

    def __init__(self, day: Day, user: int) -> None:
        self._day = day
        self._user = user
        self.parts_left = PART_NAMES[PART_NAMES.index(part_of_day(day.time)) :]
        now = int(moments_of(day.time))
        self._moments = {part: now + ahead for ahead, part in enumerate(self.parts_left)}

        self.open_by_category = open_venues(day.graph, user)
        self.suitable_categories: set[str] = set()
        self._suitable: dict[tuple[str, str], Array] = {}
        every_venue = np.concatenate([np.empty(0, int), *self.open_by_category.values()])
        available = day.available(every_venue)
        for part, moment in self._moments.items():
            is_suitable = np.zeros(len(day.graph.nodes), bool)
            is_suitable[day.open_at(available, moment)] = True
            for category, venues in self.open_by_category.items():
                suitable = venues[is_suitable[venues]]
                self._suitable[category, part] = suitable
                if len(suitable):
                    self.suitable_categories.add(category)

    def can_make(self, call: Call) -> bool:
        return call["category"] in self.suitable_categories and call["time"] in self.parts_left

    def is_already_there(self, call: Call) -> bool:
        """Whether the user is at their only regular venue of the call's category.

        As a first step, such a call would send someone at their office to the office next door.
        """
        venues = self.open_by_category[call["category"]]
        likes = self._day.graph.likes(self._user)
        regular = likes.target[likes.weight >= REGULAR_VISITS]
        return venues[among(venues, regular)].tolist() == [self._day.here]

    def legs_for(self, calls: Calls) -> tuple[Leg, ...]:
        steps = []
        for call in calls:
            part = call["time"]
            steps.append((self._suitable[call["category"], part], self._moments[part]))
        return self._day.best(steps)


def _routed(
    options: _Options, calls: Calls, spare_calls: Calls, fewest_steps: int
) -> tuple[Calls, tuple[Leg, ...]]:
    """The calls with their legs. While too few calls get a venue, spare ones are added."""
    legs = options.legs_for(calls)
    for spare in spare_calls:
        if len(legs) >= fewest_steps:
            break
        if not options.can_make(spare):
            continue
        if any(call["category"] == spare["category"] for call in calls):
            continue
        kept = [calls[leg.step] for leg in legs]
        longer = sorted([*kept, spare], key=lambda call: PART_NAMES.index(call["time"]))
        if not options.is_already_there(longer[0]):
            calls = longer
            legs = options.legs_for(calls)
    return calls, legs


def venue_choice_of(model: Model) -> VenueChoice:
    """It is fitted at a model's first plan, which takes a second or two."""
    if VenueChoice not in model.fitted:
        model.fitted[VenueChoice] = VenueChoice.fit(model.visits, model.environment.graph)
    return model.fitted[VenueChoice]


def _now(meanings: Meanings) -> datetime:
    """On the log's clock, which is UTC if its times named their zones, and otherwise local."""
    zone = UTC if meanings.is_utc else None
    return datetime.now(zone).replace(tzinfo=None)


def open_venues(graph: Graph, user: int) -> dict[str, Array]:
    """The venues of each category that the user may be sent to."""
    _, edges = graph.follow(graph.of_kind(Kind.CATEGORY), Relation.IN_CATEGORY)
    is_allowed = Restrictions(repeats=True).allows(graph, user, edges.target)
    edges = edges.take(is_allowed & graph.are_located(edges.target))
    venues = defaultdict(list)
    for category, venue in zip(edges.source.tolist(), edges.target.tolist(), strict=True):
        venues[category].append(venue)
    return {graph.nodes.own_id(category): np.array(members) for category, members in venues.items()}


def _starting_place(graph: Graph, user: int, history: History, near: str | None) -> int:
    """The venue that was named, or else the user's latest."""
    if near is None:
        located = history.items[graph.are_located(history.items)]
        allowed = located[~off_limits(graph, user, located)]
        if not len(allowed):
            raise OptionError(
                "the user has no check-in with coordinates; name a venue to start near"
            )
        return int(allowed[-1])

    venue = graph.nodes.number(f"item:{near}")
    if not graph.are_located(np.array([venue])).any():
        raise OptionError(f"item {near!r} has no coordinates; name a venue to start near")
    # The plan's distances would give away where a private venue is.
    if off_limits(graph, user, np.array([venue])).any():
        raise OptionError(
            f"item {near!r} is a private place that the user does not regularly go to; "
            "name another venue"
        )
    return int(venue)


def _stops(walk: Walk, here: int, calls: Calls, legs: Sequence[Leg]) -> list[Stop]:
    """Each leg's venue, with its reason and paths."""
    graph = walk.graph
    stops = []
    last_stop = here
    for number, leg in enumerate(legs):
        venue = np.array([leg.venue])
        (support,) = supports_of(walk, walk.reach(venue))
        if not support.paths:
            support = nearest_support(graph, walk.user, leg.venue)
        (entry,) = cited(walk, venue, np.array([leg.chance]), Paths.of([support]), "plan")

        call = calls[leg.step]
        origin = f"step {number}" if number else "here"
        km = round(graph.kilometres(last_stop, venue).item(), 2)
        latitude, longitude = coordinates_of(graph, leg.venue)
        stops.append(Stop(call["category"], call["time"], origin, km, entry, latitude, longitude))
        last_stop = leg.venue
    return stops
