"""What the Recommender returns. `to_dict` gives the JSON form."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, overload

from connectionmind.answers.drawing import entries_html
from connectionmind.answers.tables import Tabular, short_repr

if TYPE_CHECKING:
    import polars as pl

STRANGER = "user:?"
CITED = ("paths", "path_shares", "shareable", "titles")
IF_KNOWN = ("matches", "category", "km")
NOTES = (
    "id",
    "fallback",
    "note",
    "unknown",
    "actions",
    "bad_actions",
    "model_version",
    "model_trained",
)


class Hop(NamedTuple):
    source: str
    relation: str
    target: str
    weight: float | None = None
    """Plays, visits, times tagged, things shared, kilometres for `nearby`, or a cosine for `semantic` and `query`."""
    time: str | None = None
    """The latest record, in ISO 8601."""
    reversed: bool = False
    """Whether a directed relation is walked against its record: the table has target, relation, source."""

    def to_dict(self) -> dict[str, Any]:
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


def hop_row(hop: Hop, titles: Mapping[str, str]) -> tuple[Any, ...]:
    return *hop, titles.get(hop.target)


def path_for_end_user(path: list[Hop]) -> list[Hop]:
    """Only the user and a friend whom the path starts with keep their ids.

    Other people's amounts and times go too: they could single a stranger out, and are not the user's to see.
    """
    user = path[0].source
    named = {user, path[0].target} if path[0].relation == "friend" else {user}
    shown = []
    source = user
    for hop in path:
        target = (
            STRANGER if hop.target.startswith("user:") and hop.target not in named else hop.target
        )
        is_their_own = hop.source == user and user.startswith("user:") and target == hop.target
        shown.append(
            hop if is_their_own else Hop(source, hop.relation, target, None, None, hop.reversed)
        )
        source = target
    return shown


@dataclass(frozen=True)
class Recommendation:
    item: str
    title: str | None
    score: float
    reason: str
    """Fit to show the user: it names nobody but their friends, and rests on no single stranger."""
    paths: list[list[Hop]]
    """For the operator, strongest first. Empty where no path supports the item."""
    path_shares: list[float]
    """Each path's share of what the edges into the item add to its score; empty where not measured."""
    ranked_by: str
    """"policy", "student", "viewing", "query" or "likeness"; "traits" or "popularity" beyond what the walk reached.

    "pin" and "new" have a place that the request kept for them, and "plan" is a stop of a day.
    """
    shareable: tuple[bool, ...] = field(default=(), repr=False)
    """For each path, whether the user may see it."""
    named: list[str] = field(default_factory=list, repr=False)
    """The nodes that the reason speaks of, for linking to them."""
    matches: bool | None = None
    """For a query: whether the item matches it, or is only a suggestion."""
    category: str | None = None
    km: float | None = None
    """From the viewed item; for a query, from the user's latest place."""
    titles: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Of the nodes on its paths."""

    @classmethod
    def lazily(cls, fields: dict[str, Any], citations: Callable[[], dict[str, Any]]) -> Self:
        """`citations` gives the CITED fields when one is first read. Naming hops costs as much as the whole walk."""
        entry = object.__new__(cls)
        fields["_citations"] = citations
        object.__setattr__(entry, "__dict__", fields)
        return entry

    def having(self, **fields: Any) -> Self:
        """`replace`, which leaves the paths unread."""
        entry = object.__new__(type(self))
        object.__setattr__(entry, "__dict__", vars(self) | fields)
        return entry

    def _cite(self) -> dict[str, Any]:
        """All of its fields."""
        fields = vars(self)
        if citations := fields.get("_citations"):
            fields.update(citations() | fields)
            fields.pop("_citations", None)
        return fields

    def __getstate__(self) -> dict[str, Any]:
        return self._cite()

    def __repr__(self) -> str:
        return f"<{self.title or self.item}: {self.reason}>"

    def _repr_html_(self) -> str:
        return entries_html("", [self], self.titles)

    def to_frame(self) -> pl.DataFrame:
        """Its row of its answer's frame."""
        return Answer(None, self.ranked_by, [self]).to_frame().drop("user", "rank")

    def for_end_user(self) -> Self:
        paths = shared(self.paths, self.shareable)
        titles = {name: title for name in nodes_on(paths) if (title := self.titles.get(name))}
        shares = list(compress(self.path_shares, self.shareable))
        return self.having(
            paths=paths, path_shares=shares, shareable=(True,) * len(paths), titles=titles
        )

    def to_dict(self) -> dict[str, Any]:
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
        for name in IF_KNOWN:
            if (value := getattr(self, name)) is not None:
                known[name] = value
        return known


class _Cited:
    """Stands in for a field that an entry does not hold yet. One that it holds is found first."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, entry: Recommendation | None, owner: type) -> Any:
        return self if entry is None else entry._cite()[self._name]


for _name in CITED:
    setattr(Recommendation, _name, _Cited(_name))


@dataclass(frozen=True)
class Answer(Sequence[Recommendation]):
    user: str | None
    """None for an anonymous history, and for the items like an item."""
    route: str
    items: list[Recommendation]
    fallback: str | None = None
    """Why the student answered in the policy's place."""
    actions: int = 0
    """That the policy wrote."""
    bad_actions: int = 0
    """Those of them in whose place the student chose."""
    unknown: list[str] = field(default_factory=list)
    """The user or the items of the request that the model does not know, named like "item:52"."""
    note: str | None = None
    """What a reader must know before the list, such as that nothing matches."""
    model_version: str | None = field(default=None, compare=False)
    model_trained: str | None = field(default=None, compare=False)
    """When, in ISO 8601."""
    id: str | None = field(default=None, compare=False)
    """Differs for each answer. Impressions and clicks are posted with it."""

    @property
    def titles(self) -> dict[str, str]:
        """Of the nodes on the paths."""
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
        return (
            replace(self, items=self.items[place])
            if isinstance(place, slice)
            else self.items[place]
        )

    def __repr__(self) -> str:
        return short_repr(self._heading, [entry.title or entry.item for entry in self])

    def _repr_html_(self) -> str:
        return entries_html(". ".join(filter(None, [self._heading, self.note])), self, self.titles)

    @property
    def _heading(self) -> str:
        return f"{len(self)} items{'' if self.user is None else f' for user {self.user}'} ({self.route})"

    def for_end_user(self) -> Answer:
        return replace(self, items=[item.for_end_user() for item in self.items])

    def to_dict(self) -> dict[str, Any]:
        notes = {name: value for name in NOTES if (value := getattr(self, name))}
        return {
            "user": self.user,
            "route": self.route,
            **notes,
            "items": [item.to_dict() for item in self.items],
        }

    def to_frame(self) -> pl.DataFrame:
        """A row for each item. `.to_pandas()` takes it on from there."""
        import polars as pl

        rows = [
            {"user": self.user, "rank": rank, **entry.to_dict()}
            for rank, entry in enumerate(self, 1)
        ]
        paths = [[[hop._asdict() for hop in path] for path in entry.paths] for entry in self]
        hop = pl.Struct(
            dict.fromkeys(Hop._fields, pl.String) | {"weight": pl.Float64, "reversed": pl.Boolean}
        )
        schema = None if rows else ["user", "rank", "item", "title", "score", "reason"]
        frame = pl.DataFrame(
            [row | {"paths": None} for row in rows], schema, infer_schema_length=None
        )
        return frame.with_columns(paths=pl.Series(paths, dtype=pl.List(pl.List(hop))))


class Audience(Tabular, list[Answer]):
    """An answer for each user, which holds one and the same item."""

    _COLUMNS: ClassVar = {"user": str, "score": float, "reason": str}

    @property
    def _heading(self) -> str:
        return f"{len(self)} users"

    def _rows(self) -> list[tuple[Any, ...]]:
        return [(answer.user, answer[0].score, answer[0].reason) for answer in self]

    def _labels(self) -> list[str]:
        return [str(answer.user) for answer in self]


@dataclass(frozen=True)
class Stop:
    category: str
    time: str
    """A part of the day."""
    origin: str
    """The stop before it: "here", or "step 1" for the venue of that step."""
    km: float
    """From the origin."""
    venue: Recommendation
    latitude: float
    longitude: float


@dataclass(frozen=True, repr=False)
class Itinerary(Tabular):
    _COLUMNS: ClassVar = {
        "time": str,
        "category": str,
        "item": str,
        "title": str,
        "km": float,
        "reason": str,
    }

    user: str
    at: str
    here: str
    steps: list[Stop]
    repair: str | None
    """What was wrong with the model's own plan, if the guard had to mend it."""
    latitude: float
    longitude: float
    """Of here."""

    def for_end_user(self) -> Itinerary:
        return replace(
            self, steps=[replace(step, venue=step.venue.for_end_user()) for step in self.steps]
        )

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "steps": [vars(step) | {"venue": step.venue.to_dict()} for step in self.steps]
        }

    @property
    def _heading(self) -> str:
        return f"{len(self.steps)} stops for user {self.user} from {self.at}"

    def _rows(self) -> list[tuple[Any, ...]]:
        return [
            (
                step.time,
                step.category,
                step.venue.item,
                step.venue.title,
                step.km,
                step.venue.reason,
            )
            for step in self.steps
        ]

    def _labels(self) -> list[str]:
        return [step.venue.title or step.venue.item for step in self.steps]


def shared(paths: list[list[Hop]], shareable: tuple[bool, ...]) -> list[list[Hop]]:
    return [path_for_end_user(path) for path in compress(paths, shareable)]


def as_dicts(paths: list[list[Hop]]) -> list[list[dict[str, Any]]]:
    return [list(map(Hop.to_dict, path)) for path in paths]


def nodes_on(paths: Iterable[Sequence[Hop]]) -> set[str]:
    return {name for path in paths for hop in path for name in (hop.source, hop.target)}
