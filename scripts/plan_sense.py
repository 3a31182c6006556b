"""How often plans do what a person would find odd, beside real days that began at the same moments.

python scripts/plan_sense.py MODEL LATER_FILE

The model has the plans stage, and Foursquare's categories. The file has the check-ins after its
training data.
"""

import sys
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from connectionmind import Itinerary, Recommender, read_dataset
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.visits import DAY
from connectionmind.tasks.plans.days import DAY_STARTS

DAYS_COMPARED = 400
MOST_STOPS = 5
FAR_KM = 5
IDLE_DAYS = 60
INSTITUTIONS = "Office|School|College|University|Building|Government|Factory|Professional"


def real_days(model: Recommender, later: str) -> list[tuple[str, int, list[str]]]:
    """In random order: a user, a time, and their venue then with the two to five after it."""
    rows = read_dataset(later).interactions
    rows = rows.filter(pl.col("user").is_in(model.users())).sort("time")
    day_number = (pl.col("time") - DAY_STARTS) // DAY
    days = rows.group_by("user", day=day_number, maintain_order=True).agg("item", "time")

    found = []
    for user, _, venues, times in days.rows():
        # Checking in again at the same venue is no new stop.
        stops = [row for row, venue in enumerate(venues) if row == 0 or venue != venues[row - 1]]
        for place, start in enumerate(stops[:-2]):
            rest_of_day = [venues[row] for row in stops[place : place + 1 + MOST_STOPS]]
            found.append((user, times[start], rest_of_day))
    return [found[number] for number in np.random.default_rng(0).permutation(len(found))]


class Judge:
    def __init__(self, model: Recommender) -> None:
        dataset = model.model.dataset
        self._graph = model.graph
        self._categories = dict(dataset.items["item", "category"].rows())
        institutions = dataset.items.filter(pl.col("category").str.contains(INSTITUTIONS))
        self._institutions = set(institutions["item"])
        self._visited = set(dataset.interactions["user", "item"].rows())
        last_visits = dataset.interactions.group_by("item").agg(pl.col("time").max())
        idle = last_visits.filter(pl.col("time") < pl.col("time").max() - IDLE_DAYS * DAY)
        self._idle = set(idle["item"])

    def oddities(self, user: str, day: Sequence[str]) -> dict[str, float]:
        """`day` is the venue where the user starts, and then their stops."""
        stops = day[1:]
        new = [venue for venue in stops if (user, venue) not in self._visited]
        has_new_institution = bool(self._institutions.intersection(new))
        has_road = any(self._categories[venue] in ("Road", "Bridge") for venue in stops)
        moves_two_apart = zip(pairwise(day), pairwise(day[2:]), strict=False)
        goes_back_and_forth = any(move == later for move, later in moves_two_apart)

        places = self._graph.places[self._graph.nodes.known("item", list(day))]
        leg_km = np.linalg.norm(np.diff(places, axis=0), axis=1)  # [stops]
        direct_km = np.linalg.norm(places[2:] - places[:-2], axis=1)  # [stops - 1] skipping one
        detour_km = np.minimum(leg_km[:-1], leg_km[1:]) - direct_km
        return {
            "an office, school or public building that is new to the user": has_new_institution,
            "a road or a bridge": has_road,
            "a venue that nobody has visited for 60 days": bool(self._idle.intersection(stops)),
            "back and forth between two venues": goes_back_and_forth,
            "a venue twice": len(set(day)) < len(day),
            "over 5 km out and straight back": bool((detour_km > FAR_KM).any()),
            "a leg over 5 km": bool((leg_km > FAR_KM).any()),
            "a venue that is new to the user": bool(new),
            "kilometres": float(leg_km.sum()),
            "stops": len(stops),
        }


def stops_of(plan: Itinerary) -> list[str]:
    return [step.venue.item for step in plan.steps]


def time_text(milliseconds: int) -> str:
    return str(np.datetime64(milliseconds, "ms"))


def main(folder: str, later: str) -> None:
    model = Recommender.load(folder)
    judge = Judge(model)
    users = [user for user in model.users() if model.neighbours(f"user:{user}", 1)[0].degree >= 3]
    random = np.random.default_rng(0)
    real = []
    planned = []
    at_any_time = []
    first_is_right = []
    visited_shares = []
    for user, time, day in real_days(model, later):
        if len(planned) >= DAYS_COMPARED:
            break
        here = day[0]
        nodes = model.graph.nodes
        venue = np.array([nodes.number(f"item:{here}")])
        if off_limits(model.graph, nodes.number(f"user:{user}"), venue).any():
            continue
        stops = stops_of(model.plan(user, time_text(time), here))
        planned.append(judge.oddities(user, [here, *stops]))
        real.append(judge.oddities(user, day))
        first_is_right.append(stops[:1] == day[1:2])
        visited_shares.append(len(set(stops) & set(day[1:])) / max(len(set(stops)), 1))

        any_user = random.choice(users)
        any_time = time + int(random.integers(7 * DAY))
        plan = model.plan(any_user, time_text(any_time))
        at_any_time.append(judge.oddities(any_user, [plan.here, *stops_of(plan)]))

    title = f"Of {len(planned)} days"
    print(f"{title:64}Real    Plans   For any user at any time")
    for name in real[0]:
        line = f"{name:64}"
        for days in (real, planned, at_any_time):
            mean = np.mean([oddities[name] for oddities in days])
            line += f"{mean:<8.3f}"
        print(line)
    print(
        f"The first venue is right in {np.mean(first_is_right):.3f}, "
        f"and {np.mean(visited_shares):.3f} of a plan's venues were visited."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
