"""How often plans do what a person would find odd, beside the real days that began at the same moments.

python scripts/plan_sense.py MODEL LATER_FILE

The model has the plans stage, and Foursquare's categories. The file has the check-ins after its training data.
"""

import sys
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from connectionmind import Recommender, read_dataset
from connectionmind.graphs.visits import DAY
from connectionmind.tasks.plans.days import DAY_STARTS

DAYS = 400
FAR_KM = 5
IDLE_DAYS = 60
INSTITUTIONS = "Office|School|College|University|Building|Government|Factory|Professional"


def real_days(model: Recommender, later: str) -> list[tuple[str, int, list[str]]]:
    """A user, a time, and the venue then with up to five after it."""
    rows = read_dataset(later).interactions.filter(pl.col("user").is_in(model.users())).sort("time")
    days = rows.group_by("user", day=(pl.col("time") - DAY_STARTS) // DAY, maintain_order=True).agg(
        "item", "time"
    )
    found = []
    for user, _, venues, times in days.rows():
        moves = [
            number
            for number, venue in enumerate(venues)
            if not number or venue != venues[number - 1]
        ]
        for place, start in enumerate(moves[:-2]):
            found.append(
                (user, times[start], [venues[number] for number in moves[place : place + 6]])
            )
    return [found[number] for number in np.random.default_rng(0).permutation(len(found))]


class Judge:
    def __init__(self, model: Recommender) -> None:
        dataset = model.model.dataset
        self._graph = model.graph
        self._categories = dict(dataset.items["item", "category"].rows())
        self._institutions = set(
            dataset.items.filter(pl.col("category").str.contains(INSTITUTIONS))["item"]
        )
        self._visited = set(dataset.interactions["user", "item"].rows())
        last_visits = dataset.interactions.group_by("item").agg(pl.col("time").max())
        self._idle = set(
            last_visits.filter(pl.col("time") < pl.col("time").max() - IDLE_DAYS * DAY)["item"]
        )

    def oddities(self, user: str, day: Sequence[str]) -> dict[str, float]:
        stops = day[1:]
        new = [venue for venue in stops if (user, venue) not in self._visited]
        places = self._graph.places[self._graph.nodes.known("item", list(day))]
        legs = np.linalg.norm(np.diff(places, axis=0), axis=1)
        shortcuts = np.linalg.norm(places[2:] - places[:-2], axis=1)
        return {
            "an office, school or public building that is new to the user": bool(
                self._institutions.intersection(new)
            ),
            "a road or a bridge": any(
                self._categories[venue] in ("Road", "Bridge") for venue in stops
            ),
            "a venue that nobody has visited for 60 days": bool(self._idle.intersection(stops)),
            "back and forth between two venues": any(
                a == b for a, b in zip(pairwise(day), pairwise(day[2:]), strict=False)
            ),
            "a venue twice": len(set(day)) < len(day),
            "over 5 km out and straight back": bool(
                (np.minimum(legs[:-1], legs[1:]) - shortcuts > FAR_KM).any()
            ),
            "a leg over 5 km": bool((legs > FAR_KM).any()),
            "a venue that is new to the user": bool(new),
            "kilometres": float(legs.sum()),
            "stops": len(stops),
        }


def main(folder: str, later: str) -> None:
    model = Recommender.load(folder)
    judge = Judge(model)
    users = [user for user in model.users() if model.neighbours(f"user:{user}", 1)[0].degree >= 3]
    planned, at_any_time, real, first_right, plans = [], [], [], [], 0
    random = np.random.default_rng(0)
    for user, time, day in real_days(model, later):
        if plans < DAYS and not model.explain(user, day[0]).verdict.startswith(
            "No: it is a private place"
        ):
            plan = model.plan(user, str(np.datetime64(time, "ms")), day[0])
            venues = [day[0], *(step.venue.item for step in plan.steps)]
            planned.append(judge.oddities(user, venues))
            real.append(judge.oddities(user, day))
            first_right.append(
                (venues[1] == day[1], len(set(venues[1:]) & set(day[1:])) / len(set(venues[1:])))
            )
            user = random.choice(users)
            other = model.plan(user, str(np.datetime64(time + int(random.integers(7 * DAY)), "ms")))
            at_any_time.append(
                judge.oddities(user, [other.here, *(step.venue.item for step in other.steps)])
            )
            plans += 1
    print(f"{f'Of {plans} days':64}Real    Plans   For any user at any time")
    for name in real[0]:
        means = (np.mean([each[name] for each in days]) for days in (real, planned, at_any_time))
        print(f"{name:64}" + "".join(f"{mean:<8.3f}" for mean in means))
    print(
        "The first venue is right in {:.3f}, and {:.3f} of a plan's venues were visited.".format(
            *np.mean(first_right, axis=0)
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
