"""A venue for each step of a plan. They are chosen together, since each stop decides how far the next one is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from connectionmind.graphs.graph import Graph
from connectionmind.support.arrays import strongest
from connectionmind.support.compiled import Array
from connectionmind.tasks.plans.venue_choice import Traveller, VenueChoice

BEAM = 8
LONGEST_DETOUR_KM = 5.0
"""No stop is so much farther from both its neighbours than they are from each other."""
LONG_LEG_KM = 5.0
COST_OF_A_RETURN = 4.0
COST_OF_A_LONG_LEG = 3.0
"""In utility. Always taking the likeliest venue would make both commoner than they are in real days."""


class Leg(NamedTuple):
    step: int
    """Its place among the plan's calls."""
    venue: int
    chance: float
    """Among the venues that its step could have had."""


class Route(NamedTuple):
    legs: tuple[Leg, ...]
    utility: float


@dataclass(frozen=True)
class Day:
    """The rest of one user's."""

    choice: VenueChoice
    graph: Graph
    traveller: Traveller
    here: int

    def suitable(self, venues: Array, moment: int) -> Array:
        """Those that are in use, are visited at such a moment, and are the user's own or take first-time visitors."""
        use = self.choice.use
        is_own = np.isin(venues, self.traveller.venues)
        # A home falls silent when its only user stops checking in, so their own are judged as of their last visit.
        is_in_use = np.where(
            is_own, use.are_in_use(venues, self.traveller.latest), use.are_in_use(venues, use.end)
        )
        return venues[
            (is_own | use.take_strangers(venues)) & is_in_use & use.are_open(venues, moment)
        ]

    def best(self, steps: Sequence[tuple[Array, int]]) -> tuple[Leg, ...]:
        """Takes each step's venues and moment. By beam search; a step that no route can take sensibly is left out."""
        routes = [Route((), 0.0)]
        for number, (venues, moment) in enumerate(steps):
            longer = [
                each for route in routes for each in self._extended(route, number, venues, moment)
            ]
            routes = sorted(longer, key=lambda route: -route.utility)[:BEAM] or routes
        return routes[0].legs

    def _extended(self, route: Route, step: int, venues: Array, moment: int) -> list[Route]:
        graph = self.graph
        stops = [self.here, *(leg.venue for leg in route.legs)]
        venues = self.traveller.shortlist(graph, venues[venues != stops[-1]], stops[-1])
        if not len(venues):
            return []
        utilities = self.choice.utilities(self.traveller, graph, venues, stops[-1], moment)
        chances = softmax(utilities)
        legs = graph.kilometres(stops[-1], venues)
        utilities = (
            utilities
            - COST_OF_A_RETURN * np.isin(venues, stops)
            - COST_OF_A_LONG_LEG * (legs > LONG_LEG_KM)
        )

        # Only to a venue of their own does a user come back on the same day, and only once.
        times_there = np.array([stops.count(venue) for venue in venues.tolist()])
        is_sensible = times_there <= np.isin(venues, self.traveller.venues)
        if len(stops) > 1:
            (last_leg,) = graph.kilometres(stops[-2], np.array(stops[-1:]))
            shorter_leg = np.minimum(legs, last_leg)
            is_sensible &= shorter_leg - graph.kilometres(stops[-2], venues) <= LONGEST_DETOUR_KM
        if len(stops) > 2 and stops[-1] == stops[-3]:
            is_sensible &= venues != stops[-2]

        places = np.flatnonzero(is_sensible)
        return [
            Route(
                (*route.legs, Leg(step, venues.item(place), chances.item(place))),
                route.utility + utilities[place],
            )
            for place in places[strongest(utilities[places], BEAM)].tolist()
        ]
