"""Reading filters, caps, pins and boosts, which come as mappings or as texts like "brand=OPI"."""

import math
import unicodedata
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import TypeVar

import numpy as np

from connectionmind.datasets.values import as_id, as_ids
from connectionmind.errors import OptionError
from connectionmind.graphs.attributes import Condition

T = TypeVar("T")
CURRENCY_SIGNS = "Sc"
"""Their category in Unicode."""


def as_list(ids: Collection[T]) -> list[T]:
    """A string is refused, because it would be read as a list of its characters."""
    if isinstance(ids, str):
        raise OptionError(f"expected a list, not the single text {ids!r}")
    return list(ids)


def conditions_in(where: Mapping[str, object] | Collection[str]) -> list[Condition]:
    if isinstance(where, Mapping):
        return [_condition(name, wanted) for name, wanted in where.items()]
    texts = _names_and_values(where, "filter", "brand=OPI")
    return [_condition(name, _range_or_values(text)) for name, text in texts]


def caps_in(cap: Mapping[str, int] | Collection[str]) -> dict[str, int]:
    pairs = cap.items() if isinstance(cap, Mapping) else _names_and_values(cap, "cap", "brand=2")
    caps = {}
    for name, most in pairs:
        if not str(most).strip().isdecimal() or int(most) < 1:
            raise OptionError(f"the cap on {name!r} must be a whole number from 1 up, not {most!r}")
        caps[name] = int(most)
    return caps


def pins_in(pin: Collection[str] | Mapping[str, int]) -> dict[str, int]:
    items = as_ids(as_list(pin))
    if not isinstance(pin, Mapping):
        return {item: place for place, item in enumerate(dict.fromkeys(items), 1)}
    places = list(pin.values())
    are_valid = all(isinstance(place, int | np.integer) and place >= 1 for place in places)
    if not are_valid or len(set(places)) != len(items):
        raise OptionError(f"each pinned item needs a place of its own, from 1 up; not {dict(pin)}")
    return dict(zip(items, map(int, places), strict=True))


def boosts_in(boost: Mapping[str, float] | Collection[str]) -> dict[str, float]:
    if isinstance(boost, Mapping):
        return {as_id(item) or "": _factor(item, factor) for item, factor in boost.items()}
    boosts = {}
    for text in as_list(boost):
        item, _, factor = str(text).rpartition("=")  # an id may hold a "=" of its own
        boosts[as_id(item) or ""] = _factor(item, factor)
    return boosts


def _factor(item: str, given: float | str) -> float:
    with suppress(TypeError, ValueError):
        factor = float(given)
        if item != "" and 0 < factor < math.inf:
            return factor
    raise OptionError(
        f"a boost is an item and a number above 0, as film-9=2; not {item!r} and {given!r}"
    )


def _names_and_values(texts: Collection[str], what: str, example: str) -> list[tuple[str, str]]:
    pairs = []
    for text in as_list(texts):
        if not isinstance(text, str) or "=" not in text:
            raise OptionError(f"a {what} is written like {example}, not {text!r}")
        name, _, value = text.partition("=")
        pairs.append((name.strip(), value))
    return pairs


def _range_or_values(text: str) -> dict[str, str | None] | list[str]:
    """Reads a range such as "5..20" or "..$20", or else values such as "OPI|Essie"."""
    bare = "".join(each for each in text if unicodedata.category(each) != CURRENCY_SIGNS)
    low, dots, high = bare.partition("..")
    digits = (low + high).replace(".", "").replace("-", "").strip()
    if dots and digits.isdecimal():
        return {"min": low or None, "max": high or None}
    return text.split("|")


def _condition(name: str, wanted: object) -> Condition:
    """`wanted` is a range as a mapping, several values, or one value."""
    if isinstance(wanted, Mapping):
        return _range_condition(name, wanted)
    values = wanted if isinstance(wanted, list | tuple | set) else [wanted]
    texts = (as_id(value) or "" for value in values)
    # Encoding replaces any lone surrogate, which no table can hold.
    return Condition(name, tuple(text.encode(errors="replace").decode() for text in texts))


def _range_condition(name: str, wanted: Mapping[str, float | str | None]) -> Condition:
    given_min = wanted.get("min")
    given_max = wanted.get("max")
    try:
        least = -math.inf if given_min is None else float(given_min)
        most = math.inf if given_max is None else float(given_max)
    except (TypeError, ValueError):
        least = most = math.nan  # which fails the comparison below
    if not least <= most or wanted.keys() - {"min", "max"}:
        raise OptionError(
            f"the range of {name!r} takes a number as min, a larger one as max, or both; "
            f"not {wanted}"
        )
    return Condition(name, None, least, most)
