"""What the Recommender returns. `to_dict` gives the JSON form."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from itertools import compress
from typing import TYPE_CHECKING, Any, ClassVar, Self, overload

from connectionmind.answers.drawing import paths_svg
from connectionmind.answers.hops import (
    Hop,
    as_dicts,
    nodes_on,
    paths_for_end_user,
)
from connectionmind.answers.tables import Row, Tabular, short_repr

if TYPE_CHECKING:
    import polars as pl

LAZY_FIELDS = ("paths", "path_shares", "shareable", "titles")
"""The fields of a Recommendation that are worked out only when one of them is first read."""
# These fields are in the JSON form only if they have a value.
OPTIONAL_ITEM_FIELDS = ("matches", "category", "km")
OPTIONAL_ANSWER_FIELDS = (
    "id",
    "fallback",
    "note",
    "unknown",
    "actions",
    "bad_actions",
    "model_version",
    "model_trained",
)


@dataclass(frozen=True)
class Recommendation:
    """One item of an answer, with its reason and the paths that support it."""

    item: str
    """The item's id."""
    title: str | None
    """The item's title, if it has one."""
    score: float
    """The item's probability among the candidates that were ranked, times any boost.

    It orders one list, and does not compare between users, except in `Recommender.users_for`.
    Among similar or related items it is the item's share of the likeness. It is 0 for an item that
    is pinned, has a place kept for new items, or only fills the list.
    """
    reason: str
    """A sentence or two that are fit to show the user.

    They name nobody but the user's friends, and rest on no single stranger.
    """
    paths: list[list[Hop]]
    """Up to three paths to the item, strongest first. It is empty if no path supports the item.

    They may name strangers, so they are for the operator. `for_end_user` gives the user's view.
    """
    path_shares: list[float]
    """Each path's share of what all paths add to the score, or empty if that was not measured."""
    ranked_by: str
    """What gave the item its place.

    - `"policy"` or `"student"`: that model's walk.
    - `"viewing"` or `"query"`: that optional stage.
    - `"likeness"`: its likeness to another item.
    - `"traits"` or `"popularity"`: it fills a list for which too few items were found.
    - `"pin"` or `"new"`: the request kept a place for it.
    - `"plan"`: it is a stop of a day's plan.
    """
    shareable: tuple[bool, ...] = field(default=(), repr=False)
    """For each path, whether the user may see it once strangers' ids are hidden."""
    named: list[str] = field(default_factory=list, repr=False)
    """The nodes that the reason speaks of, such as `"user:275"`, for linking to them."""
    matches: bool | None = None
    """For a query, whether the item matches it rather than being only a suggestion."""
    category: str | None = None
    """The item's category. It is given only for a viewed item, a query and similar items."""
    km: float | None = None
    """The distance from the viewed or similar item, or for a query from the user's latest place."""
    titles: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The titles of the nodes on its paths, by node name."""

    def having(self, **fields: object) -> Self:
        """Make a copy with some fields changed.

        It is quicker than `dataclasses.replace`, which has to work out the paths.

        Args:
            **fields: The new values, by field name.

        Returns:
            The copy.
        """
        entry = object.__new__(type(self))
        object.__setattr__(entry, "__dict__", vars(self) | fields)
        return entry

    def _all_fields(self) -> dict[str, Any]:
        """Works out the lazy ones, if that is still to do."""
        fields = vars(self)
        if citations := fields.get("_citations"):
            fields.update(citations() | fields)  # a value that `having` has set stays
            fields.pop("_citations", None)
        return fields

    def __getstate__(self) -> dict[str, object]:
        return self._all_fields()

    def __repr__(self) -> str:
        return f"<{self.title or self.item}: {self.reason}>"

    def _repr_html_(self) -> str:
        return _entries_html("", [self], self.titles)

    def to_frame(self) -> pl.DataFrame:
        """Give the item as a polars frame.

        Returns:
            One row, as in `Answer.to_frame` but without `user` and `rank`.
        """
        return Answer(None, self.ranked_by, [self]).to_frame().drop("user", "rank")

    def for_end_user(self) -> Self:
        """Give the view that the user may see.

        Returns:
            A copy with only the shareable paths. In them, strangers are named `"user:?"`, and
                only the user's own edges keep their amounts and times.
        """
        paths = paths_for_end_user(self.paths, self.shareable)
        titles = {name: title for name in nodes_on(paths) if (title := self.titles.get(name))}
        shares = list(compress(self.path_shares, self.shareable))
        return self.having(
            paths=paths, path_shares=shares, shareable=(True,) * len(paths), titles=titles
        )

    def to_dict(self) -> dict[str, Any]:
        """Give the item as JSON can hold it.

        Returns:
            Its fields, without `shareable` and `titles`. The fields `matches`, `category` and
                `km` are there only if they are known.
        """
        known = {
            "item": self.item,
            "title": self.title,
            "score": self.score,
            "reason": self.reason,
            "paths": as_dicts(self.paths),
            "path_shares": self.path_shares,
            "ranked_by": self.ranked_by,
            "named": self.named,
        }
        for name in OPTIONAL_ITEM_FIELDS:
            value = getattr(self, name)
            if value is not None:
                known[name] = value
        return known


def lazy_recommendation(
    fields: dict[str, object], citations: Callable[[], dict[str, object]]
) -> Recommendation:
    """`citations` gives the LAZY_FIELDS when one of them is first read.

    Naming the hops costs as much as the whole walk, and many callers never read them.
    """
    entry = object.__new__(Recommendation)
    fields["_citations"] = citations
    object.__setattr__(entry, "__dict__", fields)
    return entry


class _LazyField:
    """A descriptor for a field that an entry does not hold yet.

    It has no `__set__`, so Python looks in the entry's `__dict__` first, and comes here only once.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, entry: Recommendation | None, owner: type) -> object:
        return self if entry is None else entry._all_fields()[self._name]


# They are set after the class is made, or the dataclass would take them for default values.
for _name in LAZY_FIELDS:
    setattr(Recommendation, _name, _LazyField(_name))


@dataclass(frozen=True)
class Answer(Sequence[Recommendation]):
    """A list of recommendations, and how it came about.

    It is a sequence of its items, and a slice of it is an `Answer` too. It is true even if it is
    empty, so test its `len`. A notebook draws its paths.
    """

    user: str | None
    """The user's id. It is `None` for an anonymous history, and for the items like an item."""
    route: str
    """What answered.

    It is `"policy"` or `"student"` for a usual list, and `"viewing"`, `"related"` or `"query"` for
    one with that context. It is `"similar"` for the items like an item, and `"trending"` for a
    visitor of whom the model knows nothing.
    """
    items: list[Recommendation]
    """The recommendations, in the order in which to show them."""
    fallback: str | None = None
    """Why the student answered in the policy's place, if it did."""
    actions: int = 0
    """How many actions the policy wrote as text. Only an LLM writes any."""
    bad_actions: int = 0
    """How many of those could not be used, so that the lists were chosen in the LLM's place."""
    unknown: list[str] = field(default_factory=list)
    """The user or items of the request that the model does not know, named like `"item:52"`."""
    note: str | None = None
    """What a reader must know before the list, such as that nothing matches the query."""
    model_version: str | None = field(default=None, compare=False)
    """The `model_version` of the model that answered."""
    model_trained: str | None = field(default=None, compare=False)
    """When that model was trained, in ISO 8601."""
    id: str | None = field(default=None, compare=False)
    """An id that differs for each answer. Impressions and clicks are posted with it."""

    @property
    def titles(self) -> dict[str, str]:
        """The titles of the nodes on all the items' paths, by node name."""
        return {name: title for entry in self.items for name, title in entry.titles.items()}

    def __iter__(self) -> Iterator[Recommendation]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __bool__(self) -> bool:
        return True  # an answer without items is still an answer

    @overload
    def __getitem__(self, place: int) -> Recommendation: ...
    @overload
    def __getitem__(self, place: slice) -> Answer: ...
    def __getitem__(self, place: int | slice) -> Recommendation | Answer:
        if isinstance(place, slice):
            return replace(self, items=self.items[place])
        return self.items[place]

    def __repr__(self) -> str:
        return short_repr(self._heading, [entry.title or entry.item for entry in self])

    def _repr_html_(self) -> str:
        heading = ". ".join(filter(None, [self._heading, self.note]))
        return _entries_html(heading, self, self.titles)

    @property
    def _heading(self) -> str:
        for_whom = "" if self.user is None else f" for user {self.user}"
        return f"{len(self)} items{for_whom} ({self.route})"

    def for_end_user(self) -> Answer:
        """Give the view that the user may see.

        Returns:
            A copy in which each item is as `Recommendation.for_end_user` gives it.
        """
        return replace(self, items=[item.for_end_user() for item in self.items])

    def to_dict(self) -> dict[str, Any]:
        """Give the answer as JSON can hold it.

        Returns:
            Its `user`, `route` and `items`, and each other field that is not `None`, 0 or empty.
        """
        optional = {
            name: value for name in OPTIONAL_ANSWER_FIELDS if (value := getattr(self, name))
        }
        return {
            "user": self.user,
            "route": self.route,
            **optional,
            "items": [item.to_dict() for item in self.items],
        }

    def to_frame(self) -> pl.DataFrame:
        """Give the answer as a polars frame, whose `to_pandas()` gives a pandas one.

        Returns:
            A row for each item, with `user`, `rank`, and the fields of `Recommendation.to_dict`.
        """
        import polars as pl

        rows = []
        paths = []
        for rank, entry in enumerate(self, 1):
            rows.append({"user": self.user, "rank": rank, **entry.to_dict(), "paths": None})
            paths.append([list(map(Hop._asdict, path)) for path in entry.paths])
        schema = None if rows else ["user", "rank", "item", "title", "score", "reason"]
        frame = pl.DataFrame(rows, schema, infer_schema_length=None)

        # The type of the paths is given, so that it does not depend on which hops there are.
        texts = dict.fromkeys(Hop._fields, pl.String)
        hop = pl.Struct(texts | {"weight": pl.Float64, "reversed": pl.Boolean})
        return frame.with_columns(paths=pl.Series(paths, dtype=pl.List(pl.List(hop))))


class Audience(Tabular, list[Answer]):
    """The likeliest users for an item, as a list with an `Answer` for each user.

    Each answer holds only that item. The frame has a row for each user, with the score and the
    reason.
    """

    _COLUMNS: ClassVar = {"user": str, "score": float, "reason": str}

    @property
    def _heading(self) -> str:
        return f"{len(self)} users"

    def _rows(self) -> list[Row]:
        return [(answer.user, answer[0].score, answer[0].reason) for answer in self]

    def _labels(self) -> list[str]:
        return [str(answer.user) for answer in self]


@dataclass(frozen=True)
class Stop:
    """One step of a day's plan."""

    category: str
    """The category of venue that the planner chose."""
    time: str
    """The part of the day: `"morning"`, `"midday"`, `"afternoon"`, `"evening"` or `"night"`."""
    origin: str
    """Where the user comes from: `"here"`, or the stop before this one, as in `"step 1"`."""
    km: float
    """The distance from the origin, in a straight line."""
    venue: Recommendation
    """The venue, with its reason and paths."""
    latitude: float
    """The venue's latitude, in degrees."""
    longitude: float
    """The venue's longitude, in degrees."""


@dataclass(frozen=True, repr=False)
class Itinerary(Tabular):
    """A plan for the rest of a user's day. Its frame has a row for each stop."""

    _COLUMNS: ClassVar = {
        "time": str,
        "category": str,
        "item": str,
        "title": str,
        "km": float,
        "reason": str,
    }

    user: str
    """The user's id."""
    at: str
    """When the plan starts, in ISO 8601 on the clock of the log."""
    here: str
    """The id of the venue where it starts."""
    steps: list[Stop]
    """The stops, in order."""
    repair: str | None
    """What was wrong with the plan that the language model wrote, if it had to be mended."""
    latitude: float
    """The latitude of `here`, in degrees."""
    longitude: float
    """The longitude of `here`, in degrees."""

    def for_end_user(self) -> Itinerary:
        """Give the view that the user may see.

        Returns:
            A copy in which each venue is as `Recommendation.for_end_user` gives it.
        """
        steps = [replace(step, venue=step.venue.for_end_user()) for step in self.steps]
        return replace(self, steps=steps)

    def to_dict(self) -> dict[str, Any]:
        """Give the plan as JSON can hold it.

        Returns:
            Its fields, with each stop and its venue as a dictionary.
        """
        steps = [vars(step) | {"venue": step.venue.to_dict()} for step in self.steps]
        return vars(self) | {"steps": steps}

    @property
    def _heading(self) -> str:
        return f"{len(self.steps)} stops for user {self.user} from {self.at}"

    def _rows(self) -> list[Row]:
        rows: list[Row] = []
        for step in self.steps:
            venue = step.venue
            rows.append((step.time, step.category, venue.item, venue.title, step.km, venue.reason))
        return rows

    def _labels(self) -> list[str]:
        return [step.venue.title or step.venue.item for step in self.steps]


def _entries_html(
    heading: str, entries: Iterable[Recommendation], titles: Mapping[str, str]
) -> str:
    items = []
    for entry in entries:
        title = escape(entry.title or entry.item)
        drawing = paths_svg(entry.paths, titles)
        items.append(f"<li><b>{title}</b><br>{escape(entry.reason)}.<br>{drawing}</li>")
    return f"<p>{escape(heading)}</p><ol>{''.join(items)}</ol>"
