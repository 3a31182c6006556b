"""What the log says of venues, and the routes between them."""

import numpy as np
import polars as pl
import pytest

from connectionmind import Dataset
from connectionmind.datasets.demo import START
from connectionmind.graphs import build_graph
from connectionmind.graphs.visits import DAY, HOUR, History, Visits
from connectionmind.tasks.plans.routes import Day
from connectionmind.tasks.plans.venue_choice import Traveller, VenueChoice
from connectionmind.tasks.plans.venue_use import moments_of

VENUES = {
    "office": ("Office", 0.0),
    "festival": ("Event", 0.4),
    "parade": ("Event", 0.5),
    "far cafe": ("Cafe", 20.0),
    "other far cafe": ("Cafe", 20.2),
    **{f"cafe {number}": ("Cafe", 0.1 + number / 50) for number in range(30)},
}
"""Each one's category, and its kilometres to the north."""
MORNING = int(moments_of(START + 9 * HOUR))
MIDDAY = int(moments_of(START + 12 * HOUR))
NIGHT = int(moments_of(START + 23 * HOUR))


@pytest.fixture(scope="module")
def town():
    """Twelve people work at one office and try a new cafe on most days.

    A festival ended on the third day, and there is a parade on the last.
    """
    random = np.random.default_rng(0)
    cafes = [name for name in VENUES if "cafe" in name]
    rows = []
    for user in range(12):
        for day in range(40):
            stops = [("office", 9), (random.choice(cafes), 12), (random.choice(cafes), 23)]
            stops += [("festival", 18)] * (day < 3)
            stops += [("parade", 18)] * (day == 39)
            rows += [
                (str(user), str(venue), START + day * DAY + hour * HOUR) for venue, hour in stops
            ]
    venues = [(name, category, 40 + km / 111.2, 0.0) for name, (category, km) in VENUES.items()]
    dataset = Dataset.from_frames(
        pl.DataFrame(rows, ["user", "item", "time"], orient="row"),
        items=pl.DataFrame(venues, ["item", "category", "latitude", "longitude"], orient="row"),
    )
    graph = build_graph(dataset)
    return graph, VenueChoice.fit(Visits.of(dataset, graph), graph)


def day_of(town, own, day=39):
    """From "cafe 0", for someone who has been to these venues."""
    graph, choice = town
    history = History(
        np.int32(graph.nodes.known("item", own)), np.full(len(own), START + 39.0 * DAY)
    )
    here = graph.nodes.number("item:cafe 0")
    return Day(choice, graph, Traveller(history), here, START + day * DAY + 9 * HOUR)


@pytest.mark.parametrize(
    ("venue", "own", "moment", "suits"),
    [
        ("cafe 1", ["cafe 0"], MIDDAY, True),
        ("office", ["cafe 0"], MORNING, False),
        ("office", ["office"], MORNING, True),
        ("office", ["office"], NIGHT, False),
        ("festival", ["festival"], int(moments_of(START + 18 * HOUR)), False),
    ],
)
def test_a_venue_must_take_the_user_at_that_hour_and_be_in_use(town, venue, own, moment, suits):
    day = day_of(town, own)
    available = day.available(np.int32(day.graph.nodes.known("item", [venue])))
    assert len(day.open_at(available, moment)) == suits


@pytest.mark.parametrize("own", [["cafe 0"], ["parade"]])
@pytest.mark.parametrize(("day", "suits"), [(39, True), (46, False), (32, False)])
def test_an_event_at_the_end_of_the_log_is_offered_only_on_its_days(town, own, day, suits):
    plan = day_of(town, own, day)
    parade = np.int32(plan.graph.nodes.known("item", ["parade"]))
    evening = int(moments_of(START + 39 * DAY + 18 * HOUR))
    assert len(plan.open_at(plan.available(parade), evening)) == suits


def route(day, *steps):
    legs = day.best([(np.int32(day.graph.nodes.known("item", names)), MIDDAY) for names in steps])
    return [day.graph.nodes.own_id(leg.venue) for leg in legs]


def test_a_day_does_not_go_back_and_forth(town):
    day = day_of(town, ["cafe 0", "office"])
    assert route(day, ["office"], ["cafe 0"], ["office"]) == ["office", "cafe 0"]


def test_a_venue_is_chosen_from_the_stop_before_it_and_with_the_next_in_view(town):
    day = day_of(town, ["office"])
    either = ["other far cafe", "cafe 1"]
    assert route(day, either) == ["cafe 1"]
    assert route(day, ["far cafe"], either) == ["far cafe", "other far cafe"]
    assert route(day, ["far cafe", "cafe 1"], ["office"]) == ["cafe 1", "office"]
