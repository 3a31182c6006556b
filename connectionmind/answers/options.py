"""What a caller asks for, checked once for any number of users."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import cached_property
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from connectionmind.answers.caps import Caps
from connectionmind.answers.parsing import as_list, boosts_in, caps_in, conditions_in, pins_in
from connectionmind.datasets.values import as_ids
from connectionmind.errors import OptionError
from connectionmind.exploration.rounds import MOST_EXPANSIONS
from connectionmind.graphs.attributes import Attributes, Condition
from connectionmind.graphs.graph import Graph, WhatIfPart
from connectionmind.graphs.privacy import offered_to
from connectionmind.students.repeats import Owned
from connectionmind.support.arrays import among, as_nodes, relabel, strongest
from connectionmind.support.compiled import Array

LONGEST_QUERY = 500
MOST_SKIPPED = 1000
QUALIFYING_RANKED = 200
"""Under a filter or a cap, so many of the most popular items that pass join the candidates."""


@dataclass(frozen=True, eq=False)
class Restrictions:
    """Which items may be offered, as graph numbers."""

    repeats: bool = False
    excluded: tuple[int, ...] = ()
    only: tuple[int, ...] | None = None
    passing: Array | None = None
    """[nodes] whether each passes the filters."""
    caps: Mapping[str, int] = field(default_factory=dict)
    attributes: Attributes | None = None
    owned: Owned | None = None
    """With repeats, the user's own items and the chance that each is chosen again."""

    @property
    def is_narrow(self) -> bool:
        return self.passing is not None or bool(self.caps)

    def allows(self, graph: Graph, user: int, items: Array) -> Array:
        allowed = offered_to(graph.compiled, np.int32(user), as_nodes(items), self.repeats)
        if self.excluded:
            allowed &= ~among(items, np.array(self.excluded))
        if self.passing is not None:
            allowed &= self.passing[items]
        if self.only is not None:
            allowed &= among(items, np.array(self.only))
        return allowed

    def candidates(self, graph: Graph, user: int) -> Array:
        """The items that must be ranked, whatever else was found."""
        if self.only is None and not self.is_narrow:
            return graph.popular[:0]
        items = graph.popular
        if self.only is not None:
            items, _ = relabel(np.array(self.only, np.int32))
        if self.passing is not None:
            items = items[self.passing[items]]
        items = items[self.allows(graph, user, items)]
        return items[:QUALIFYING_RANKED] if self.only is None else items

    def best(self, items: Array, scores: Array, k: int) -> Array:
        """The places of the `k` highest scores, passing over each item that would break a cap."""
        if not self.caps or self.attributes is None:
            return strongest(scores, k)
        caps = Caps(self.caps, self.attributes, items)
        best_first = strongest(scores, len(scores)).tolist()
        fitting = (place for place in best_first if caps.take(items.item(place)))
        return np.array(list(islice(fitting, k)), np.int64)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of a list.

    Give them as keyword arguments to `Recommender.recommend`, as in
    `model.recommend("8", exclude=["52"], diversity=0.25)`. The calls `shelves`, `recommend_many`,
    `recommend_for_history`, `explain` and `replay` take them too.

    A value that is not valid raises `OptionError`. An unknown item in `exclude`, `only`, `pin` or
    `boost` is no error, and is named in the answer's `unknown`.
    """

    repeats: bool = False
    """Whether items that the user already likes may be listed.

    They always may with `viewing`, unless `related` is set, and with a `query` that they match.
    """
    exclude: Collection[str] = ()
    """The ids of items to leave out."""
    only: Collection[str] | None = None
    """The ids of the only items that may be listed."""
    where: Mapping[str, object] | Collection[str] = ()
    """Filters, all of which an item must pass. `Recommender.filters` has the names.

    Each gives a value, a list of values or a range, as in
    `{"brand": ["OPI", "Essie"], "price": {"max": 20}}`. The same may be written as
    `["brand=OPI|Essie", "price=..20"]`.
    """
    cap: Mapping[str, int] | Collection[str] = ()
    """Limits such as `{"brand": 2}` or `["brand=2"]`, for at most two items of each brand."""
    without: Collection[WhatIfPart] = ()
    """Parts of the graph to switch off for this request, for asking "what if?".

    Each is a node such as `"user:275"`, a relation such as `"friend"`, or an edge as a tuple of
    source, relation and target. It cannot be combined with `viewing` or `query`.
    """
    viewing: str | None = None
    """The id of the item on the user's screen. The list is then of what they may choose next.

    Unless `related` is set, it needs the stage `"viewing"`.
    """
    related: bool = False
    """Whether to list new items like the viewed one, rather than what the user may choose next."""
    at: datetime | str | None = None
    """When the user is viewing that item, on the clock of the log."""
    query: str | None = None
    """What the user searches for, in up to 500 characters. Matches come before suggestions.

    It needs the stage `"query"`, and cannot be combined with `viewing`.
    """
    budget: int | None = None
    """How many lists this request's walk may read, in place of the model's own number."""

    offset: int = 0
    """How many items to skip, up to 1,000, because earlier pages have shown them."""
    diversity: float = 0.0
    """How far an item is moved down for being like one above it, from 0 to 1."""
    pin: Collection[str] | Mapping[str, int] = ()
    """The ids of items for the first places, or each id with its place, as in `{"film-9": 2}`.

    Places count from 1. A pin overrides a cap, but nothing else that bars an item.
    """
    boost: Mapping[str, float] | Collection[str] = ()
    """Factors above 0 that multiply items' scores, as in `{"film-9": 2}` or `["film-9=2"]`."""
    new_share: float = 0.0
    """The share of the places, from 0 to 1, that are kept for new items which few have tried."""

    def __post_init__(self) -> None:
        if not isinstance(self.offset, Integral) or not 0 <= self.offset <= MOST_SKIPPED:
            raise OptionError(
                f"the offset must be a whole number from 0 to {MOST_SKIPPED}, not {self.offset!r}"
            )
        for name in ("diversity", "new_share"):
            share = getattr(self, name)
            if not isinstance(share, Real) or not 0 <= float(share) <= 1:
                raise OptionError(f"{name} must be a number from 0 to 1, not {share!r}")
        if self.budget is not None and self.budget not in range(1, MOST_EXPANSIONS + 1):
            raise OptionError(
                f"the budget must be a whole number from 1 to {MOST_EXPANSIONS}, "
                f"not {self.budget!r}"
            )
        if self.viewing is not None and self.query is not None:
            raise OptionError("give a viewed item or a query, not both")
        if (self.at is not None or self.related) and self.viewing is None:
            what = "related" if self.related else "a time"
            raise OptionError(f"{what} applies only to a viewed item")
        if self.context and self.without:
            raise OptionError(
                "parts of the graph cannot be switched off for a viewed item or a query"
            )
        if self.query is not None and not 0 < len(self.query.strip()) <= LONGEST_QUERY:
            raise OptionError(f"a query must have 1 to {LONGEST_QUERY} characters")
        # Bytes that could not be decoded arrive as lone surrogates.
        if any("\ud800" <= character <= "\udfff" for character in self.query or ""):
            raise OptionError("the query is not valid text; send it as UTF-8")

    @property
    def context(self) -> str | None:
        """The route of an answer that the router does not decide."""
        if self.viewing is not None:
            return "related" if self.related else "viewing"
        return "query" if self.query is not None else None

    @cached_property
    def restricts(self) -> bool:
        """Whether it changes which items may be offered."""
        if self.repeats or self.viewing is not None or self.only is not None:
            return True
        # These may be arrays, which have a length but no truth value.
        return bool(len(self.exclude) or len(self.where) or len(self.cap))

    @property
    def is_by_score(self) -> bool:
        """Whether the list is in the order of the walk's own scores."""
        return not self.context and not self.arranges

    @cached_property
    def arranges(self) -> bool:
        """Whether it changes the order that the scores give."""
        return bool(self.diversity or self.new_share or len(self.pin) or len(self.boost))

    @cached_property
    def is_plain(self) -> bool:
        """Whether the list is just the best new items."""
        return not (self.restricts or self.arranges or self.offset or self.query is not None)

    @cached_property
    def excluded_ids(self) -> list[str]:
        return as_ids(as_list(self.exclude))

    @cached_property
    def only_ids(self) -> list[str]:
        return [] if self.only is None else as_ids(as_list(self.only))

    @cached_property
    def pins(self) -> dict[str, int]:
        """Each pinned item's place."""
        return pins_in(self.pin)

    @cached_property
    def boosts(self) -> dict[str, float]:
        """Each boosted item's factor."""
        return boosts_in(self.boost)

    @property
    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults, as JSON can hold them."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        given = to_jsonable_python(values, fallback=_as_plain)
        # An empty `only` is not the default: it allows nothing.
        return {
            name: value
            for name, value in given.items()
            if value or (name == "only" and value is not None)
        }

    @property
    def conditions(self) -> list[Condition]:
        return conditions_in(self.where)

    def restrictions(self, graph: Graph, attributes: Attributes) -> Restrictions:
        if not self.restricts:
            return NO_RESTRICTIONS

        masks = list(map(attributes.passing, self.conditions))
        return Restrictions(
            repeats=bool(self.repeats) or self.context == "viewing",
            excluded=tuple(graph.nodes.known("item", self.excluded_ids)),
            only=None if self.only is None else tuple(graph.nodes.known("item", self.only_ids)),
            passing=np.logical_and.reduce(masks) if masks else None,
            caps=caps_in(self.cap),
            attributes=attributes,
        )


NO_OPTIONS = Options()
NO_RESTRICTIONS = Restrictions()


def _as_plain(value: object) -> object:
    """An array or a series as a list, a NumPy number as Python's, and anything else as text."""
    if isinstance(value, Collection | np.generic):
        return np.asarray(value).tolist()
    return str(value)
