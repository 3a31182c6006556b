"""What the reader of a list must know first: that it lacks what was asked, or why it is short."""

from collections.abc import Sequence

from connectionmind.answers.options import Options
from connectionmind.answers.results import Recommendation
from connectionmind.storage.live import State
from connectionmind.support.plurals import counted

MOST_NAMED = 5


def unknown_items(state: State, options: Options) -> list[str]:
    """The items that the options name and the model does not know."""
    named = [*options.only_ids, *options.pins, *options.boosts, *options.excluded_ids]
    distinct = dict.fromkeys(named)
    return [f"item:{item}" for item in distinct if f"item:{item}" not in state.graph.nodes]


def note_on(
    state: State,
    options: Options,
    listed: Sequence[Recommendation],
    k: int,
    route: str,
    has_barred_matches: bool = False,
) -> str | None:
    """`listed` includes the earlier pages."""
    notes = []
    if route == "trending":
        notes.append("The model knows nothing of this visitor, so these are the trending items.")
    if route == "query" and not any(entry.matches for entry in listed):
        cause = "Nothing matches the search"
        if has_barred_matches:
            cause = "The filters leave out all that matches the search"
        notes.append(f"{cause}; these are only suggestions.")
    is_by_likeness = route in ("related", "similar")
    if is_by_likeness and listed and not any(entry.ranked_by == "likeness" for entry in listed):
        notes.append("Nothing is known to be like it; these are only suggestions.")

    for condition in options.conditions:
        if missing := state.attributes.missing(condition):
            notes.append(f"No item's {condition.name} is {_named(missing, 'or')}.")
    unknown = [item for item in options.only_ids if f"item:{item}" not in state.graph.nodes]
    if unknown:
        notes.append(f"The model does not know {_named(unknown, 'and')}.")

    wanted = options.offset + k
    if len(listed) < wanted and (len(options.where) or len(options.cap)):
        left = counted(len(listed), "item") if listed else "no item"
        notes.append(f"The filters and caps leave {left} to offer.")
    items = {entry.item for entry in listed}
    barred = [item for item, place in options.pins.items() if place <= wanted and item not in items]
    if barred:
        notes.append(f"The pinned {_named(barred, 'and')} cannot be offered here.")
    return " ".join(notes) or None


def _named(values: Sequence[str], conjunction: str) -> str:
    named = list(map(repr, values[:MOST_NAMED]))
    if len(values) > MOST_NAMED:
        named.append(f"{len(values) - MOST_NAMED:,} more")
    return f" {conjunction} ".join(named)
