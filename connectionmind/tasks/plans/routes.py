"""A venue for each step of a plan.

The venues are chosen together, since each stop decides how far away the next one is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from connectionmind.graphs.graph import Graph
from connectionmind.support.arrays import strongest
from connectionmind.support.compiled import Array
from connectionmind.tasks.plans.venue_choice import Traveller, VenueChoice

BEAM_WIDTH = 8
LONGEST_DETOUR_KM = 5.0
"""No stop is this much farther from both its neighbours than they are from each other."""
LONG_LEG_KM = 5.0
COST_OF_A_RETURN = 4.0
COST_OF_A_LONG_LEG = 3.0
"""Both are taken off the utility. Without them, returns and long legs are commoner than in life."""


class Leg(NamedTuple):
    step: int
    """Its place among the plan's calls."""
    venue: int
    chance: float
    """The venue's probability, among those that its step could have had."""


class Route(NamedTuple):
    legs: tuple[Leg, ...]
    utility: float


@dataclass(frozen=True)
class Day:
    """The rest of one user's day."""

    choice: VenueChoice
    graph: Graph
    traveller: Traveller
    here: int
    time: int
    """When the plan begins."""

    def available(self, venues: Array) -> Array:
        """Those that would take this user, and are in use."""
        use = self.choice.use
        is_own = np.isin(venues, self.traveller.venues)
        takes_user = is_own | use.take_strangers(venues)
        # A home falls silent when its only user stops checking in. So a user's own venues are
        # judged as of that user's last visit, and the others as of the end of the log.
        was_in_use = use.are_in_use(venues, self.traveller.latest)
        is_still_in_use = use.are_in_use(venues, use.end)
        is_in_use = np.where(is_own, was_in_use, is_still_in_use)
        is_in_use &= ~use.are_events_of_other_days(venues, self.time)
        return venues[takes_user & is_in_use]

    def open_at(self, venues: Array, moment: int) -> Array:
        """Those that are visited at such a moment."""
        return venues[self.choice.use.are_open(venues, moment)]

    def best(self, steps: Sequence[tuple[Array, int]]) -> tuple[Leg, ...]:
        """The best route by beam search, given each step's venues and moment.

        A step that no route can take sensibly is left out.
        """
        routes = [Route((), 0.0)]
        for number, (venues, moment) in enumerate(steps):
            longer = []
            for route in routes:
                longer += self._extended(route, number, venues, moment)
            if longer:
                routes = sorted(longer, key=lambda route: -route.utility)[:BEAM_WIDTH]
        return routes[0].legs

    def _extended(self, route: Route, step: int, venues: Array, moment: int) -> list[Route]:
        """The best routes that add one of these venues."""
        graph = self.graph
        stops = [self.here, *(leg.venue for leg in route.legs)]
        last_stop = stops[-1]
        venues = self.traveller.shortlist(graph, venues[venues != last_stop], last_stop)
        if not len(venues):
            return []

        utilities = self.choice.utilities(self.traveller, graph, venues, last_stop, moment)
        chances = softmax(utilities)
        leg_km = graph.kilometres(last_stop, venues)
        is_return = np.isin(venues, stops)
        is_long = leg_km > LONG_LEG_KM
        utilities = utilities - COST_OF_A_RETURN * is_return - COST_OF_A_LONG_LEG * is_long

        sensible = np.flatnonzero(self._are_sensible(stops, venues, leg_km))
        best = sensible[strongest(utilities[sensible], BEAM_WIDTH)]
        routes = []
        for place in best.tolist():
            leg = Leg(step, venues.item(place), chances.item(place))
            routes.append(Route((*route.legs, leg), route.utility + utilities[place]))
        return routes

    def _are_sensible(self, stops: list[int], venues: Array, leg_km: Array) -> Array:
        """[venues] whether a person would go there next, after these stops."""
        graph = self.graph
        # Only to a venue of their own does a user come back on the same day, and only once.
        times_there = np.array([stops.count(venue) for venue in venues.tolist()])
        returns_allowed = np.isin(venues, self.traveller.venues).astype(int)
        is_sensible = times_there <= returns_allowed

        # Nobody goes far out and straight back.
        if len(stops) > 1:
            (last_leg_km,) = graph.kilometres(stops[-2], np.array(stops[-1:]))
            direct_km = graph.kilometres(stops[-2], venues)
            detour_km = np.minimum(leg_km, last_leg_km) - direct_km
            is_sensible &= detour_km <= LONGEST_DETOUR_KM

        # Nor does anybody go back and forth between two venues.
        if len(stops) > 2 and stops[-1] == stops[-3]:
            is_sensible &= venues != stops[-2]
        return is_sensible
