"""What a caller asks for, checked once for any number of users."""

import math
import unicodedata
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import cached_property
from itertools import islice
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from pydantic_core import to_jsonable_python

from connectionmind.answers.caps import Caps
from connectionmind.datasets.values import as_id, as_ids
from connectionmind.errors import OptionError
from connectionmind.exploration.rounds import MOST_EXPANSIONS
from connectionmind.graphs.attributes import Attributes, Condition
from connectionmind.graphs.graph import Graph, Part
from connectionmind.graphs.privacy import offered_to
from connectionmind.students.repeats import Owned
from connectionmind.support.arrays import among, as_nodes, relabel, strongest
from connectionmind.support.compiled import Array

T = TypeVar("T")
LONGEST_QUERY = 500
MOST_SKIPPED = 1000
QUALIFYING_RANKED = 200
"""Under a filter, so many of the most popular items that pass it are ranked beside those that the walk reached."""


@dataclass(frozen=True, eq=False)
class Restrictions:
    """Which items may be offered, as graph numbers."""

    repeats: bool = False
    excluded: tuple[int, ...] = ()
    only: tuple[int, ...] | None = None
    passing: Array | None = None
    """[nodes] those that pass the filters."""
    caps: Mapping[str, int] = field(default_factory=dict)
    attributes: Attributes | None = None
    owned: Owned | None = None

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
        items = graph.popular if self.only is None else relabel(np.array(self.only, np.int32))[0]
        items = items if self.passing is None else items[self.passing[items]]
        return items[self.allows(graph, user, items)][
            : QUALIFYING_RANKED if self.only is None else None
        ]

    def best(self, items: Array, scores: Array, k: int) -> Array:
        """The places of the `k` highest scores, passing over each item that would break a cap."""
        if not self.caps or self.attributes is None:
            return strongest(scores, k)
        caps = Caps(self.caps, self.attributes, items)
        fitting = (
            place
            for place in strongest(scores, len(scores)).tolist()
            if caps.take(items.item(place))
        )
        kept = list(islice(fitting, k))
        return np.array(kept, np.int64)


@dataclass(frozen=True, kw_only=True)
class Options:
    repeats: bool = False
    """Allows items that the user already likes. With `viewing` they are, unless it asks for `related` ones."""
    exclude: Collection[str] = ()
    only: Collection[str] | None = None
    where: Mapping[str, Any] | Collection[str] = ()
    """{"brand": ["OPI", "Essie"], "price": {"max": 20}}, or the same as ["brand=OPI|Essie", "price=..20"]."""
    cap: Mapping[str, int] | Collection[str] = ()
    """{"brand": 2} or ["brand=2"]: at most so many items with any one value."""
    without: Collection[Part] = ()
    """Answer as if these nodes ("user:275"), relations ("friend") or edges (source, relation, target) were gone."""
    viewing: str | None = None
    """The item on the user's screen."""
    related: bool = False
    """Asks for new items like the viewed one, and not for where the user goes next."""
    at: datetime | str | None = None
    """When they are viewing it, on the clock of the log."""
    query: str | None = None
    budget: int | None = None
    """The lists that this request's walk may read, in place of the model's own number."""

    offset: int = 0
    """Skip so many items, which earlier pages have shown."""
    diversity: float = 0.0
    """From 0 to 1: how far an item is moved down for being like one above it."""
    pin: Collection[str] | Mapping[str, int] = ()
    """Items for the first places, in order; or each with its place, from 1."""
    boost: Mapping[str, float] | Collection[str] = ()
    """{"film-9": 2} or ["film-9=2"]: what an item's score is multiplied by."""
    new_share: float = 0.0
    """From 0 to 1: the share of the places that go to items which few have tried."""

    def __post_init__(self) -> None:
        if not isinstance(self.offset, Integral) or not 0 <= self.offset <= MOST_SKIPPED:
            raise OptionError(
                f"the offset must be a whole number from 0 to {MOST_SKIPPED}, not {self.offset!r}"
            )
        for name in ("diversity", "new_share"):
            if not isinstance(share := getattr(self, name), Real) or not 0 <= float(share) <= 1:
                raise OptionError(f"{name} must be a number from 0 to 1, not {share!r}")
        if self.budget is not None and self.budget not in range(1, MOST_EXPANSIONS + 1):
            raise OptionError(
                f"the budget must be a whole number from 1 to {MOST_EXPANSIONS}, not {self.budget!r}"
            )
        if self.viewing is not None and self.query is not None:
            raise OptionError("give a viewed item or a query, not both")
        if (self.at is not None or self.related) and self.viewing is None:
            raise OptionError(
                f"{'related' if self.related else 'a time'} applies only to a viewed item"
            )
        if self.context and self.without:
            raise OptionError(
                "parts of the graph cannot be switched off for a viewed item or a query"
            )
        if self.query is not None and not 0 < len(self.query.strip()) <= LONGEST_QUERY:
            raise OptionError(f"a query must have 1 to {LONGEST_QUERY} characters")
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
        lists = self.exclude, self.where, self.cap
        return bool(
            self.repeats
            or self.viewing is not None
            or self.only is not None
            or any(map(len, lists))
        )

    @property
    def is_by_score(self) -> bool:
        """Whether the list is in the order of the walk's own scores."""
        return not self.context and not self.arranges

    @cached_property
    def arranges(self) -> bool:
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
        items = as_ids(as_list(self.pin))
        if not isinstance(self.pin, Mapping):
            return {item: place for place, item in enumerate(dict.fromkeys(items), 1)}
        places = list(self.pin.values())
        if not all(isinstance(place, int | np.integer) and place >= 1 for place in places) or len(
            set(places)
        ) != len(items):
            raise OptionError(
                f"each pinned item needs a place of its own, from 1 up; not {dict(self.pin)}"
            )
        return dict(zip(items, map(int, places), strict=True))

    @cached_property
    def boosts(self) -> dict[str, float]:
        given = self.boost
        pairs = (
            given.items()
            if isinstance(given, Mapping)
            else [str(each).rpartition("=")[::2] for each in as_list(given)]
        )
        return {as_id(item) or "": _factor(item, factor) for item, factor in pairs}

    @property
    def given(self) -> dict[str, Any]:
        """Those that differ from their defaults, as JSON can hold them."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        given = to_jsonable_python(values, fallback=_as_plain)
        return {
            name: value
            for name, value in given.items()
            if value or (name == "only" and value is not None)
        }

    @property
    def conditions(self) -> list[Condition]:
        return [_condition(*each) for each in _named(self.where, "filter", "brand=OPI")]

    def restrictions(self, graph: Graph, attributes: Attributes) -> Restrictions:
        if not self.restricts:
            return NO_RESTRICTIONS

        masks = list(map(attributes.passing, self.conditions))
        return Restrictions(
            repeats=bool(self.repeats) or self.context == "viewing",
            excluded=tuple(graph.nodes.known("item", self.excluded_ids)),
            only=None if self.only is None else tuple(graph.nodes.known("item", self.only_ids)),
            passing=np.logical_and.reduce(masks) if masks else None,
            caps={name: _cap(name, most) for name, most, _ in _named(self.cap, "cap", "brand=2")},
            attributes=attributes,
        )


NO_OPTIONS = Options()
NO_RESTRICTIONS = Restrictions()


def as_list(ids: Collection[T]) -> list[T]:
    if isinstance(ids, str):
        raise OptionError(f"expected a list, not the single text {ids!r}")
    return list(ids)


def _as_plain(value: Any) -> Any:
    """Of an array, a series, or one of their numbers."""
    return np.asarray(value).tolist() if isinstance(value, Collection | np.generic) else str(value)


def _named(
    given: Mapping[str, Any] | Collection[str], what: str, example: str
) -> list[tuple[str, Any, bool]]:
    """Each name, its value, and whether that was written as text."""
    if isinstance(given, Mapping):
        return [(name, value, False) for name, value in given.items()]
    if wrong := [text for text in as_list(given) if not isinstance(text, str) or "=" not in text]:
        raise OptionError(f"a {what} is written like {example}, not {wrong[0]!r}")
    return [
        (name.strip(), value, True) for name, _, value in (text.partition("=") for text in given)
    ]


def _condition(name: str, wanted: Any, is_text: bool) -> Condition:
    if is_text:
        low, dots, high = "".join(
            each for each in wanted if unicodedata.category(each) != "Sc"
        ).partition("..")
        is_range = dots and (low + high).replace(".", "").replace("-", "").strip().isdecimal()
        wanted = {"min": low or None, "max": high or None} if is_range else wanted.split("|")
    if not isinstance(wanted, Mapping):
        values = wanted if isinstance(wanted, list | tuple | set) else [wanted]
        return Condition(
            name, tuple((as_id(value) or "").encode(errors="replace").decode() for value in values)
        )
    try:
        least, most = (wanted.get(end) for end in ("min", "max"))
        bounds = (
            float(-math.inf if least is None else least),
            float(math.inf if most is None else most),
        )
    except (TypeError, ValueError):
        bounds = math.nan, math.nan
    if not bounds[0] <= bounds[1] or wanted.keys() - {"min", "max"}:
        raise OptionError(
            f"the range of {name!r} takes a number as min, a larger one as max, or both; not {wanted}"
        )
    return Condition(name, None, *bounds)


def _factor(item: str, given: Any) -> float:
    with suppress(TypeError, ValueError):
        if item != "" and 0 < (factor := float(given)) < math.inf:
            return factor
    raise OptionError(
        f"a boost is an item and a number above 0, as film-9=2; not {item!r} and {given!r}"
    )


def _cap(name: str, most: Any) -> int:
    if not str(most).strip().isdecimal() or int(most) < 1:
        raise OptionError(f"the cap on {name!r} must be a whole number from 1 up, not {most!r}")
    return int(most)
