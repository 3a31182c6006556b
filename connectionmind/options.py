"""What a caller asks for, checked once for any number of users."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

import numpy as np

from connectionmind.compiled import Array, among
from connectionmind.datasets.values import as_ids
from connectionmind.errors import OptionError
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.views import Part

T = TypeVar("T")
LONGEST_QUERY, MOST_EXPANSIONS = 500, 512


@dataclass(frozen=True)
class Restrictions:
    """Which items may be offered, as graph numbers."""

    repeats: bool = False
    excluded: tuple[int, ...] = ()
    only: tuple[int, ...] | None = None

    def barred(self, graph: Graph, user: int) -> Array:
        met = graph.met_items(user, only_disliked=self.repeats)
        return np.concatenate([met, np.array(self.excluded, np.int32)])

    def allows(self, graph: Graph, user: int, items: Array) -> Array:
        allowed = graph.has(items) & ~among(items, self.barred(graph, user)) & ~off_limits(graph, user, items)
        return allowed if self.only is None else allowed & among(items, np.array(self.only, np.int32))


@dataclass(frozen=True, kw_only=True)
class Options:
    repeats: bool = False
    """Allows items that the user already likes. With `viewing` they always are."""
    exclude: Collection[str] = ()
    only: Collection[str] | None = None
    without: Collection[Part] = ()
    """Answer as if these nodes ("user:275"), relations ("friend") or edges (source, relation, target) were gone."""
    viewing: str | None = None
    """The item on the user's screen."""
    at: datetime | str | None = None
    """When they are viewing it, on the clock of the log."""
    query: str | None = None
    budget: int | None = None
    """The lists that this request's walk may read, in place of the model's own number."""

    def __post_init__(self) -> None:
        if self.budget is not None and self.budget not in range(1, MOST_EXPANSIONS + 1):
            raise OptionError(f"the budget must be a whole number from 1 to {MOST_EXPANSIONS}, not {self.budget!r}")
        if self.viewing is not None and self.query is not None:
            raise OptionError("give a viewed item or a query, not both")
        if self.at is not None and self.viewing is None:
            raise OptionError("a time applies only to a viewed item")
        if self.task and self.without:
            raise OptionError("parts of the graph cannot be switched off for a viewed item or a query")
        if self.query is not None and not 0 < len(self.query.strip()) <= LONGEST_QUERY:
            raise OptionError(f"a query must have 1 to {LONGEST_QUERY} characters")
        if self.query and any("\ud800" <= character <= "\udfff" for character in self.query):
            raise OptionError("the query is not valid text; send it as UTF-8")

    @property
    def task(self) -> str | None:
        return "viewing" if self.viewing is not None else "query" if self.query is not None else None

    def restrictions(self, graph: Graph) -> Restrictions:
        def numbers(items: Collection[str]) -> tuple[int, ...]:
            return tuple(graph.nodes.known("item", as_ids(as_list(items))))

        only = None if self.only is None else numbers(self.only)
        return Restrictions(self.repeats or self.viewing is not None, numbers(self.exclude), only)


def as_list(ids: Collection[T]) -> list[T]:
    if isinstance(ids, str):
        raise OptionError(f"expected a list, not the single text {ids!r}")
    return list(ids)
