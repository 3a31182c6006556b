"""What would bring an item into a list. Each change is tried, and is named only if it works."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from connectionmind.answers.options import Options
from connectionmind.answers.router import Route
from connectionmind.exploration.rounds import MOST_EXPANSIONS

RankWith = Callable[[Options, Route], int | None]
"""Gives the item's rank in another request's list. None if it is not there, or asking is slow."""


class Remedy(NamedTuple):
    words: str
    options: Options
    route: Route


def remedy_in_words(options: Options, route: Route, budget: int, rank_with: RankWith) -> str:
    """The first change that works, if any does."""
    for remedy in _remedies(options, route, budget):
        if rank := rank_with(remedy.options, remedy.route):
            return f" {remedy.words}, it would be number {rank}."
    return ""


def _remedies(options: Options, route: Route, budget: int) -> Iterator[Remedy]:
    if len(options.where):
        yield Remedy("Without the filter", replace(options, where=()), route)
    if len(options.cap):
        yield Remedy("Without the cap", replace(options, cap=()), route)
    if len(options.exclude) or options.only is not None:
        yield Remedy("With no items left out", replace(options, exclude=(), only=None), route)
    if options.without:
        yield Remedy("Without the what-if", replace(options, without=()), route)
    if options.arranges:
        unarranged = replace(options, diversity=0, new_share=0, pin=(), boost=())
        yield Remedy("By score alone", unarranged, route)
    if options.context:
        return
    while budget < MOST_EXPANSIONS:
        budget = min(2 * budget, MOST_EXPANSIONS)
        yield Remedy(f"With a budget of {budget}", replace(options, budget=budget), route)
    other: Route = "student" if route == "policy" else "policy"
    yield Remedy(f"In the {other}'s list", options, other)
