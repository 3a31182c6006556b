"""Paths with their nodes named, as results give them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

from connectionmind.answers.tables import Row

STRANGER = "user:?"
"""What an end user sees in the place of another user's name."""


class Hop(NamedTuple):
    """One edge of a path. A path is a list of hops, each of which starts where the last ended."""

    source: str
    """The node that it starts from, named like `"user:8"`."""
    relation: str
    """The name of the relation, such as `"friend"` or `"interacted"`."""
    target: str
    """The node that it leads to."""
    weight: float | None = None
    """The edge's amount, if it has one.

    It counts plays, visits, times tagged or things shared. For `nearby` it is in kilometres, and
    for `semantic` and `query` it is a cosine.
    """
    time: str | None = None
    """The time of the edge's latest record, in ISO 8601, if it has a date."""
    reversed: bool = False
    """Whether it goes against a directed relation, whose record leads from `target` to `source`."""

    def to_dict(self) -> dict[str, Any]:
        """Give the hop as JSON can hold it.

        Returns:
            Its fields, without `weight`, `time` and `reversed` where they have their defaults.
        """
        source, relation, target, weight, time, is_reversed = self
        known: dict[str, Any] = {"source": source, "relation": relation, "target": target}
        if weight is not None:
            known["weight"] = weight
        if time is not None:
            known["time"] = time
        if is_reversed:
            known["reversed"] = True
        return known


HOP_COLUMNS = {
    "source": str,
    "relation": str,
    "target": str,
    "weight": float,
    "time": str,
    "reversed": bool,
    "target_title": str,
}


def hop_row(hop: Hop, titles: Mapping[str, str]) -> Row:
    """The values of HOP_COLUMNS."""
    return *hop, titles.get(hop.target)


def path_for_end_user(path: list[Hop]) -> list[Hop]:
    """Only the user, and a friend whom the path starts with, keep their ids.

    Other people's amounts and times go too: they could single a stranger out, and are not the
    user's to see.
    """
    user = path[0].source
    named = {user, path[0].target} if path[0].relation == "friend" else {user}
    shown = []
    source = user
    for hop in path:
        is_stranger = hop.target.startswith("user:") and hop.target not in named
        target = STRANGER if is_stranger else hop.target
        is_their_own = hop.source == user and user.startswith("user:") and target == hop.target
        if is_their_own:
            shown.append(hop)
        else:
            shown.append(Hop(source, hop.relation, target, None, None, hop.reversed))
        source = target
    return shown


def paths_for_end_user(paths: list[list[Hop]], shareable: tuple[bool, ...]) -> list[list[Hop]]:
    return [path_for_end_user(path) for path in compress(paths, shareable)]


def as_dicts(paths: list[list[Hop]]) -> list[list[dict[str, Any]]]:
    return [list(map(Hop.to_dict, path)) for path in paths]


def nodes_on(paths: Iterable[Sequence[Hop]]) -> set[str]:
    return {name for path in paths for hop in path for name in (hop.source, hop.target)}
