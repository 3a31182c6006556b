"""Choosing a whole plan. The likeliest step, taken each time, is the user's commonest one five times over."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from connectionmind.tasks.plans.library import Calls, ToolLibrary
from connectionmind.tasks.plans.metrics import edit_distance

REPEAT_COST, LENGTH_COST, PROGRESS_COST = 1.0, 0.1, 0.05


def typical(allowed: Sequence[Calls], drawn: Sequence[Calls], library: ToolLibrary) -> Calls:
    """The allowed plan that is closest to all that were drawn, is as long, goes on as far, and repeats no step."""
    length, progress = fmean(map(len, drawn)), fmean(progress_of(plan, library) for plan in drawn)

    def cost(plan: Calls) -> float:
        distance = fmean(
            edit_distance(plan, other, library.tool_key) / max(len(plan), len(other))
            for other in drawn
        )
        return (
            distance
            + REPEAT_COST * repeats_in(plan, library)
            + LENGTH_COST * abs(len(plan) - length)
            + PROGRESS_COST * abs(progress_of(plan, library) - progress)
        )

    return min(allowed, key=cost)


def repeats_in(plan: Calls, library: ToolLibrary) -> int:
    """The steps with the tool and topic of the one before."""
    topics = [(call[library.tool_key], call.get(library.topic or "")) for call in plan]
    return sum(before == after for before, after in pairwise(topics))


def progress_of(plan: Calls, library: ToolLibrary) -> int:
    """How many values of the ordered parameter lie between the first step and the last."""
    key = library.in_order or ""
    places = [
        library.tools[c[library.tool_key]].parameters[key].index(c[key]) for c in plan if key in c
    ]
    return places[-1] - places[0] if places else 0


def shape_of(plans: Sequence[Calls], library: ToolLibrary) -> dict[str, float]:
    followers = sum(len(plan) - 1 for plan in plans)
    return {
        "repeated steps": sum(repeats_in(plan, library) for plan in plans) / max(followers, 1),
        "time moves on": fmean(progress_of(plan, library) > 0 for plan in plans),
        "steps": fmean(map(len, plans)),
    }
