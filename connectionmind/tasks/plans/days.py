"""Users' real days as plan examples, for the check-in tool library."""

import math
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.values import FIRST_DATE
from connectionmind.errors import DataError
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation, fan_out
from connectionmind.graphs.visits import DAY, HOUR, History, Visits, hour_of_day, weekday
from connectionmind.support.compiled import Array
from connectionmind.tasks.plans.examples import Context, PlanExample
from connectionmind.tasks.plans.library import Calls, ToolLibrary

DAY_STARTS = 4 * HOUR
"""A day begins at 04:00, so that a night out belongs to the day on which it began."""
PARTS_OF_DAY = {"morning": 4, "midday": 11, "afternoon": 14, "evening": 17, "night": 21}
"""The hour at which each part begins."""
PART_NAMES = list(PARTS_OF_DAY)
PART_STARTS = list(PARTS_OF_DAY.values())
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
ONE_CATEGORY_EACH = fan_out({Kind.ITEM: {Relation.IN_CATEGORY: 1}})
VISITS_READ = 300
"""A user's habits are taken from this many of their latest visits."""


class _Visit(NamedTuple):
    venue: int
    category: str
    part: str
    day: Array | float


def require_check_ins(dataset: Dataset) -> None:
    located = dataset.items.drop_nulls(["category", "latitude", "longitude"])
    if not dataset.has_times or located.is_empty():
        raise DataError(
            "plans are learned from check-ins: interactions with times, "
            "and items with categories and coordinates"
        )
    times = dataset.interactions["time"].drop_nulls()
    is_only_an_order = (times.abs() < FIRST_DATE).all()
    has_only_dates = (times % DAY).n_unique() == 1
    if is_only_an_order or has_only_dates:
        raise DataError(
            "plans need each check-in's time of day, "
            "and the interactions have only dates or an order"
        )


def part_of_day(time: float) -> str:
    hour = time % DAY / HOUR
    # Before the morning the index is -1, which is the night.
    return PART_NAMES[bisect(PART_STARTS, hour) - 1]


def categories_of(graph: Graph, items: Array) -> dict[int, str]:
    """The category of each item that has one."""
    edges = graph.capped_edges(np.unique(items), ONE_CATEGORY_EACH)
    names = map(graph.nodes.own_id, edges.target.tolist())
    return dict(zip(edges.source.tolist(), names, strict=True))


def day_context(graph: Graph, history: History, here: int, time: float) -> Context:
    """The moment, and the user's habits in the same words that a plan uses."""
    items, times = _latest_timed(history)
    categories = categories_of(graph, np.append(items, here))
    visits = [
        _Visit(item, categories[item], part_of_day(at), _day_number(at))
        for item, at in zip(items.tolist(), times.tolist(), strict=True)
        if item in categories
    ]
    onward = _next_visits(visits, here, categories.get(here), part_of_day(time))

    context: Context = {}
    for part in PARTS_OF_DAY:
        visited = [visit.category for visit in visits if visit.part == part]
        context[f"usually in the {part}"] = _commonest(visited)
    context["day"] = WEEKDAYS[int(weekday(time - DAY_STARTS))]
    context["hour"] = str(int(hour_of_day(time)))
    context["here"] = categories.get(here)
    context["usually next in the"] = _commonest([visit.part for visit in onward])
    context["usually next"] = _commonest([visit.category for visit in onward])
    return context


def _next_visits(
    visits: Sequence[_Visit], here: int, category: str | None, part: str
) -> list[_Visit]:
    """Where the user went next, at the past moments that were most like this one."""
    moves = [
        (start, end)
        for start, end in pairwise(visits)
        if start.day == end.day and start.venue != end.venue
    ]
    return (
        [end for start, end in moves if start.venue == here and start.part == part]
        or [end for start, end in moves if start.venue == here]
        or [end for start, end in moves if start.category == category]
        or [end for start, end in moves if start.part == part]
    )


def habitual_calls(graph: Graph, history: History, parts: Sequence[str]) -> Calls:
    """A visit to the user's commonest category in each of these parts of the day.

    The last part gets two more, so that a plan can still be filled late in the day. No category
    is used twice.
    """
    items, times = _latest_timed(history)
    categories = categories_of(graph, items)
    counts_by_part: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for item, at in zip(items.tolist(), times.tolist(), strict=True):
        if item in categories:
            counts_by_part[part_of_day(at)][categories[item]] += 1

    part_of_category: dict[str, str] = {}
    for part in [*parts, parts[-1], parts[-1]]:
        for category, _ in counts_by_part[part].most_common():
            if category not in part_of_category:
                part_of_category[category] = part
                break
    return [
        {"tool": "visit", "category": category, "time": part, "origin": "here"}
        for category, part in part_of_category.items()
    ]


def day_examples(
    graph: Graph,
    visits: Visits,
    library: ToolLibrary,
    most: int,
    seed: int,
    held_out_from: float = math.inf,
) -> list[PlanExample]:
    """Up to `most` check-ins as contexts, each with the rest of its day as the plan.

    Habits come from earlier days. With `held_out_from`, the contexts lie after that time and the
    habits before it.
    """
    stops, day_ends = _stops_of_days(graph, visits)
    stops_to_come = day_ends - np.arange(len(day_ends)) - 1
    starts = np.flatnonzero(stops_to_come >= library.fewest_steps)
    if not math.isinf(held_out_from):
        starts = starts[stops.times[starts] >= held_out_from]

    examples = []
    for row in np.random.default_rng(seed).permutation(starts)[:most]:
        user = int(stops.users[row])
        time = stops.times[row]
        day_began = _day_number(time) * DAY + DAY_STARTS
        history = visits.history_before(user, min(day_began, held_out_from))
        context = day_context(graph, history, int(stops.items[row]), float(time))

        rest_of_day = slice(row, min(day_ends[row], row + 1 + library.most_steps))
        plan = _calls(graph, stops.items[rest_of_day], stops.times[rest_of_day])
        examples.append(PlanExample(context=context, plan=plan, group=str(user)))
    return examples


def _stops_of_days(graph: Graph, visits: Visits) -> tuple[Visits, Array]:
    """The visits that can be stops of a plan, and for each the row after its day's last."""
    has_category = np.isin(visits.items, list(categories_of(graph, visits.items)))
    is_usable = has_category & graph.are_located(visits.items)
    users = visits.users[is_usable]
    items = visits.items[is_usable]
    times = visits.times[is_usable]

    starts_a_day = np.append(True, (np.diff(users) != 0) | (np.diff(_day_number(times)) != 0))
    # Checking in again at the same venue is no new stop.
    is_stop = starts_a_day | np.append(True, np.diff(items) != 0)
    days = np.cumsum(starts_a_day)[is_stop]
    day_ends = np.searchsorted(days, days, "right")
    return Visits(users[is_stop], items[is_stop], times[is_stop]), day_ends


def _calls(graph: Graph, venues: Array, times: Array) -> Calls:
    """A call for each venue after the first, which is here."""
    categories = categories_of(graph, venues)
    calls = []
    for step in range(1, len(venues)):
        # The origin is the nearest place so far. Searching backwards lets the latest win a tie.
        distances = graph.kilometres(venues[step], venues[:step])
        origin = step - 1 - int(distances[::-1].argmin())
        call = {
            "tool": "visit",
            "category": categories[venues[step]],
            "time": part_of_day(times[step]),
            "origin": f"step {origin}" if origin else "here",
        }
        calls.append(call)
    return calls


def _latest_timed(history: History) -> History:
    is_timed = ~np.isnan(history.times)
    return History(history.items[is_timed][-VISITS_READ:], history.times[is_timed][-VISITS_READ:])


def _day_number(times: Array | float) -> Array | float:
    return (times - DAY_STARTS) // DAY


def _commonest(values: Sequence[str]) -> str | None:
    """The latest wins a tie."""
    if not values:
        return None
    value, _ = Counter(reversed(values)).most_common(1)[0]
    return value
