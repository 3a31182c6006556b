"""Users' real days as plan examples, for the check-in tool library."""

import math
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.splits import LEAST_DATE
from connectionmind.errors import DataError
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation, fan_out
from connectionmind.graphs.visits import DAY, HOUR, History, Visits, hour_of_day, weekday
from connectionmind.support.compiled import Array
from connectionmind.tasks.plans.examples import Context, PlanExample
from connectionmind.tasks.plans.library import ToolLibrary

DAY_STARTS = 4 * HOUR
"""A night out belongs to the day on which it began."""
PARTS_OF_DAY = {"morning": 4, "midday": 11, "afternoon": 14, "evening": 17, "night": 21}
"""The hour at which each begins."""
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
CATEGORY = fan_out({Kind.ITEM: {Relation.IN_CATEGORY: 1}})
VISITS_READ = 300


def require_check_ins(dataset: Dataset) -> None:
    located = dataset.items.drop_nulls(["category", "latitude", "longitude"])
    if not dataset.has_times or located.is_empty():
        raise DataError(
            "plans are learned from check-ins: interactions with times, and items with categories and coordinates"
        )
    times = dataset.interactions["time"].drop_nulls()
    if (times.abs() < LEAST_DATE).all() or (times % DAY).n_unique() == 1:
        raise DataError(
            "plans need each check-in's time of day, and the interactions have only dates or an order"
        )


def part_of_day(time: float) -> str:
    return list(PARTS_OF_DAY)[bisect(list(PARTS_OF_DAY.values()), time % DAY / HOUR) - 1]


def categories_of(graph: Graph, items: Array) -> dict[int, str]:
    edges = graph.stored_edges(np.unique(items), CATEGORY)
    return dict(
        zip(edges.source.tolist(), map(graph.nodes.own_id, edges.target.tolist()), strict=True)
    )


def day_context(graph: Graph, history: History, here: int, time: float) -> Context:
    """The moment, and the user's habits in the same words that a plan uses."""
    items, times = (column[~np.isnan(history.times)][-VISITS_READ:] for column in history)
    category = categories_of(graph, np.append(items, here))
    visits = [
        (item, category[item], part_of_day(at), _day(at))
        for item, at in zip(items.tolist(), times.tolist(), strict=True)
        if item in category
    ]
    moves = [(a, b) for a, b in pairwise(visits) if a[3] == b[3] and a[0] != b[0]]
    now = part_of_day(time)
    # The closest likeness to this moment that the user has lived through.
    onward = (
        [b for a, b in moves if a[0] == here and a[2] == now]
        or [b for a, b in moves if a[0] == here]
        or [b for a, b in moves if a[1] == category.get(here)]
        or [b for a, b in moves if a[2] == now]
    )
    return {
        **{
            f"usually in the {part}": _commonest(v[1] for v in visits if v[2] == part)
            for part in PARTS_OF_DAY
        },
        "day": WEEKDAYS[int(weekday(time - DAY_STARTS))],
        "hour": str(int(hour_of_day(time))),
        "here": category.get(here),
        "usually next in the": _commonest(visit[2] for visit in onward),
        "usually next": _commonest(visit[1] for visit in onward),
    }


def habitual_calls(graph: Graph, history: History, parts: Sequence[str]) -> list[dict[str, str]]:
    """The user's commonest category in each of these parts of the day, and then their next commonest in the last."""
    items, times = (column[~np.isnan(history.times)][-VISITS_READ:] for column in history)
    category, usual = categories_of(graph, items), defaultdict[str, Counter[str]](Counter)
    for item, at in zip(items.tolist(), times.tolist(), strict=True):
        usual[part_of_day(at)].update([category[item]] if item in category else [])
    habits: dict[str, str] = {}
    for part in [*parts, parts[-1], parts[-1]]:
        if others := [name for name, _ in usual[part].most_common() if name not in habits]:
            habits[others[0]] = part
    return [
        {"tool": "visit", "category": name, "time": part, "origin": "here"}
        for name, part in habits.items()
    ]


def day_examples(
    graph: Graph,
    visits: Visits,
    library: ToolLibrary,
    most: int,
    seed: int,
    held_out_from: float = math.inf,
) -> list[PlanExample]:
    """Any check-in with enough of its day still to come is a context, and the rest of that day is its plan.

    Habits come from earlier days. With `held_out_from`, the contexts lie after that time and the habits before it.
    """
    usable = np.isin(visits.items, list(categories_of(graph, visits.items))) & ~np.isnan(
        graph.places[visits.items, 0]
    )
    users, items, times = visits.users[usable], visits.items[usable], visits.times[usable]
    new_day = np.append(True, (np.diff(users) != 0) | (np.diff(_day(times)) != 0))
    moved = new_day | np.append(True, np.diff(items) != 0)
    users, items, times, days = users[moved], items[moved], times[moved], np.cumsum(new_day)[moved]
    ends = np.searchsorted(days, days, "right")
    starts = np.flatnonzero(ends - np.arange(len(days)) > library.fewest_steps)
    starts = starts if math.isinf(held_out_from) else starts[times[starts] >= held_out_from]
    examples = []
    for row in np.random.default_rng(seed).permutation(starts)[:most]:
        own = visits.rows_of(users[row])
        known = visits.times[own] < min(_day(times[row]) * DAY + DAY_STARTS, held_out_from)
        history = History(visits.items[own][known], visits.times[own][known].astype(float))
        day = slice(row, min(ends[row], row + 1 + library.most_steps))
        context = day_context(graph, history, int(items[row]), float(times[row]))
        examples.append(
            PlanExample(
                context=context,
                plan=list(_calls(graph, items[day], times[day])),
                group=str(users[row]),
            )
        )
    return examples


def _calls(graph: Graph, venues: Array, times: Array) -> Iterator[dict[str, str]]:
    """`venues` starts with here. A step's origin is the nearest place so far, and the latest among equals."""
    category = categories_of(graph, venues)
    for step in range(1, len(venues)):
        origin = step - 1 - int(graph.kilometres(venues[step], venues[:step])[::-1].argmin())
        yield {
            "tool": "visit",
            "category": category[venues[step]],
            "time": part_of_day(times[step]),
            "origin": f"step {origin}" if origin else "here",
        }


def _day(times: Array | float) -> Array | float:
    return (times - DAY_STARTS) // DAY


def _commonest(values: Iterable[str]) -> str | None:
    """The latest wins a tie."""
    return next((value for value, _ in Counter(reversed(list(values))).most_common(1)), None)
