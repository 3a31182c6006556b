"""Choosing a whole plan among drawn ones.

Taking the likeliest step each time tends to give the user's commonest step five times over.
"""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from connectionmind.tasks.plans.library import Calls, ToolLibrary
from connectionmind.tasks.plans.metrics import edit_distance, intent_of

REPEAT_COST = 1.0
LENGTH_COST = 0.1
PROGRESS_COST = 0.05


def typical(allowed: Sequence[Calls], drawn: Sequence[Calls], library: ToolLibrary) -> Calls:
    """The allowed plan that is most like the drawn ones, by minimum Bayes risk decoding.

    A plan's cost is its mean edit distance from them. It also pays for each step that it repeats,
    and for being longer or shorter, or going on more or less far, than they do on average.
    """
    mean_length = fmean(map(len, drawn))
    mean_progress = fmean(progress_of(plan, library) for plan in drawn)

    def cost(plan: Calls) -> float:
        distance = fmean(
            edit_distance(plan, other, library.tool_key) / max(len(plan), len(other))
            for other in drawn
        )
        return (
            distance
            + REPEAT_COST * repeats_in(plan, library)
            + LENGTH_COST * abs(len(plan) - mean_length)
            + PROGRESS_COST * abs(progress_of(plan, library) - mean_progress)
        )

    return min(allowed, key=cost)


def repeats_in(plan: Calls, library: ToolLibrary) -> int:
    """How many steps have the tool and topic of the step before."""
    intents = [intent_of(call, library) for call in plan]
    return sum(before == after for before, after in pairwise(intents))


def progress_of(plan: Calls, library: ToolLibrary) -> int:
    """How far the ordered parameter, such as the part of the day, moves on during the plan."""
    ordered = library.in_order or ""
    places = []
    for call in plan:
        if ordered in call:
            tool = library.tools[call[library.tool_key]]
            places.append(tool.parameters[ordered].index(call[ordered]))
    return places[-1] - places[0] if places else 0


def shape_of(plans: Sequence[Calls], library: ToolLibrary) -> dict[str, float]:
    """Figures by which to compare a planner's plans with real ones."""
    repeats = sum(repeats_in(plan, library) for plan in plans)
    later_steps = sum(len(plan) - 1 for plan in plans)
    return {
        "repeated steps": repeats / max(later_steps, 1),
        "time moves on": fmean(progress_of(plan, library) > 0 for plan in plans),
        "steps": fmean(map(len, plans)),
    }
