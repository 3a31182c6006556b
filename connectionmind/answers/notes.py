"""What the reader of a list must know first: that it holds nothing of what was asked for, or why it is short."""

from collections.abc import Sequence

from connectionmind.answers.options import Options
from connectionmind.answers.results import Recommendation
from connectionmind.storage.live import State
from connectionmind.support.plurals import counted

MOST_NAMED = 5


def unknown_items(state: State, options: Options) -> list[str]:
    """Of those that the options name."""
    named = dict.fromkeys(
        [*options.only_ids, *options.pins, *options.boosts, *options.excluded_ids]
    )
    return [f"item:{item}" for item in named if f"item:{item}" not in state.graph.nodes]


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
        cause = (
            "The filters leave out all that matches the search"
            if has_barred_matches
            else "Nothing matches the search"
        )
        notes.append(f"{cause}; these are only suggestions.")
    if (
        route in ("related", "similar")
        and listed
        and not any(entry.ranked_by == "likeness" for entry in listed)
    ):
        notes.append("Nothing is known to be like it; these are only suggestions.")

    for condition in options.conditions:
        if missing := state.attributes.missing(condition):
            notes.append(f"No item's {condition.name} is {_named(missing, 'or')}.")
    if unknown := [item for item in options.only_ids if f"item:{item}" not in state.graph.nodes]:
        notes.append(f"The model does not know {_named(unknown, 'and')}.")
    if len(listed) < options.offset + k and (len(options.where) or len(options.cap)):
        notes.append(
            f"The filters and caps leave {counted(len(listed), 'item') if listed else 'no item'} to offer."
        )
    items = {entry.item for entry in listed}
    if barred := [
        item
        for item, place in options.pins.items()
        if place <= options.offset + k and item not in items
    ]:
        notes.append(f"The pinned {_named(barred, 'and')} cannot be offered here.")
    return " ".join(notes) or None


def _named(values: Sequence[str], conjunction: str) -> str:
    others = [f"{len(values) - MOST_NAMED:,} more"] if len(values) > MOST_NAMED else []
    return f" {conjunction} ".join([*map(repr, values[:MOST_NAMED]), *others])
